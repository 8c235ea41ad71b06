"""What has to be unchanged for a self-play run to resume."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from nnue_forge.datatools.selfplay.settings import SelfPlay
from nnue_forge.support.sniff import digest_of
from nnue_forge.uci.option_files import OptionFile, is_any_newer
from nnue_forge.uci.process import Engine
from nnue_forge.uci.units import Units


def compute_recipe(engine: Engine, settings: SelfPlay, units: Units) -> str:
    """Progress files store this digest, so the `repr` of its parts must never change."""
    deciding = replace(settings, positions=1, seed=None, workers=None, timeout=1)
    return hashlib.sha256(ascii((engine.name, deciding, units)).encode()).hexdigest()


@dataclass(frozen=True)
class InputFiles:
    """The files that the games depend on. The engine counts, since it may embed its net."""

    paths: Collection[Path]
    option_files: Collection[OptionFile]
    sha256: str

    @staticmethod
    def from_paths(paths: Collection[Path], option_files: Collection[OptionFile]) -> "InputFiles":
        digests = [*map(digest_of, paths), *(file.sha256 for file in option_files)]
        return InputFiles(
            [*paths, *(file.path for file in option_files)],
            option_files,
            hashlib.sha256(" ".join(digests).encode()).hexdigest(),
        )

    def has_changed(self, stored_sha256: str, progress_path: Path) -> bool:
        if not stored_sha256:  # written by version 0.4.0
            return is_any_newer(self.option_files, progress_path)
        return stored_sha256 != self.sha256
