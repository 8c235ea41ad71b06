"""The settings that say what a run reads."""

from dataclasses import dataclass
from typing import Annotated

from nnue_forge.native import LARGEST_BATCH
from nnue_forge.support.flags import HUGE
from nnue_forge.support.validation import Within


@dataclass(frozen=True)
class DataSettings:
    """Data"""

    data: Annotated[
        tuple[str, ...],
        "files, folders or quoted globs; of exactly two, the second is the validation data",
    ] = ()
    validation_data: Annotated[
        tuple[str, ...], "validation data; all positional paths are then training data"
    ] = ()
    data_weights: Annotated[
        tuple[float, ...], "one share for each training path; unset, by size", Within(1e-6, 1e6)
    ] = ()
    batch_size: Annotated[int, "positions a step, over all ranks", Within(1, LARGEST_BATCH)] = 16384
    epoch_size: Annotated[int, "positions an epoch", Within(1, HUGE)] = 100_000_000
    validation_size: Annotated[int, "the most positions to validate on", Within(-1, HUGE)] = (
        1_000_000
    )
    seed: Annotated[
        int | None, "for weights and data order; unset, drawn", Within(0, 2**63 - 1)
    ] = None

    @property
    def training_paths(self) -> tuple[str, ...]:
        return self.data[:1] if self.second_path_validates else self.data

    @property
    def validation_paths(self) -> tuple[str, ...]:
        return self.data[1:] if self.second_path_validates else self.validation_data

    @property
    def second_path_validates(self) -> bool:
        """As in nnue-pytorch's guide: `train.py TRAINING VALIDATION`."""
        return len(self.data) == 2 and not self.validation_data and len(self.data_weights) != 2
