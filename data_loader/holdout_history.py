"""What a run has trained on, so that no resume or later stage validates on it."""

import hashlib
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.data_loader.files import IndexedFile
from nnue_forge.support.validation import Within

# The fractions of the games that can be held out. Each one's games include the smaller ones'.
HELD_OUT_FRACTIONS = 0.01, 0.02, 0.05, 0.1, 0.2


def _compute_file_digest(file: IndexedFile) -> str:
    return hashlib.sha256(file.chunks["fingerprint"].tobytes()).hexdigest()[:16]


@dataclass(frozen=True)
class HoldoutHistory:
    """Stored in checkpoints. The default is that of a new run."""

    # The smallest fraction held out so far. Games beyond it may have been trained on.
    max_fraction: Annotated[float, Within(0, HELD_OUT_FRACTIONS[-1])] = HELD_OUT_FRACTIONS[-1]
    fully_trained_files: tuple[str, ...] = ()  # digests of files trained on without a hold-out
    legacy_rule: bool = False  # version 0.4.0 or earlier started the run, so its split applies

    def add_fully_trained(self, data: DataSet) -> "HoldoutHistory":
        digests = {*self.fully_trained_files, *map(_compute_file_digest, data.files)}
        return replace(self, fully_trained_files=tuple(sorted(digests)))

    def get_eligible_files(self, data: DataSet) -> NDArray[np.bool_]:
        """A mask over `data.files` of those that may supply validation games."""
        return ~np.isin(list(map(_compute_file_digest, data.files)), self.fully_trained_files)
