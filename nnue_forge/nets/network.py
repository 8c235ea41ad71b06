"""A net as a Python program gets it from nnue_forge.load."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, overload

import chess
import numpy as np

from nnue_forge import native
from nnue_forge.architecture.description import Architecture
from nnue_forge.architecture.shapes import named
from nnue_forge.features.batch import SAMPLE, Samples
from nnue_forge.formats.files import holds_floats, read_net
from nnue_forge.formats.net import Net
from nnue_forge.nets.evaluate import evaluate
from nnue_forge.support.cores import usable_cores
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import AnyPath, naming

if TYPE_CHECKING:  # evaluating an engine's file needs no torch, which takes a second to import
    from nnue_forge.model import NNUE
    from nnue_forge.nets.files import Stored

Position = str | chess.Board


def _samples(positions: Iterable[Position]) -> Samples:
    parts = []
    for index, position in enumerate(positions):
        if not isinstance(position, Position):
            raise InputError(
                f"position {index}: {position!r:.60} is neither a FEN nor a chess.Board"
            )
        with naming(f"position {index}"):
            fen = position if isinstance(position, str) else position.fen(shredder=True)
            parts.append(native.parse_fen(fen))
    return np.frombuffer(b"".join(parts), SAMPLE)


class Network:
    def __init__(self, path: Path, given: Architecture | None = None) -> None:
        self.path = path
        self._integers: Net | None = None
        self._stored: Stored | None = None
        self._module_is_exposed = False  # its weights may then change at any time
        if holds_floats(path):
            from nnue_forge.nets import files

            self._stored = replace(files.load(path, given), training=None)
            self.arch, self.description = self._stored.model.arch, self._stored.description
        else:
            self._integers = read_net(path, given)
            self.arch, self.description = self._integers.arch, self._integers.description

    def _floats(self) -> "Stored":
        from nnue_forge.nets.files import Stored
        from nnue_forge.nets.quantise import from_net

        if self._stored is None:
            with naming(self.path):
                self._stored = Stored(from_net(self.quantised()), self.description)
        return replace(self._stored, description=self.description)

    @property
    def module(self) -> "NNUE":
        """The torch.nn.Module. Changes to its weights show in `evaluate` and `save`."""
        model = self._floats().model
        self._module_is_exposed = True
        return model

    def quantised(self) -> Net:
        """The integers that an engine gets."""
        if self._integers is None or self._module_is_exposed:
            from nnue_forge.nets.quantise import to_net

            with naming(self.path):
                self._integers = to_net(self._floats().model, self.description)
        return self._integers

    @overload
    def evaluate(self, positions: Position) -> int: ...  # type: ignore[overload-overlap]

    @overload
    def evaluate(self, positions: Iterable[Position]) -> list[int]: ...

    def evaluate(self, positions: Position | Iterable[Position]) -> int | list[int]:
        """As the engine would: in its internal units, for the side to move, in the order given."""
        if isinstance(positions, Position):
            return self.evaluate([positions])[0]
        return (
            evaluate(self.quantised(), _samples(positions), usable_cores())
            .value(self.arch)
            .tolist()
        )

    def save(self, path: AnyPath, force: bool = False) -> Path:
        """As a .pt, a .ckpt of weights alone, or the engine's file, by the name's ending."""
        from nnue_forge.model import NNUE
        from nnue_forge.nets.files import refuse_losing, save

        target, stored = Path(path).expanduser(), self._floats()
        refuse_losing(target, force, self.arch)
        on_host = {name: weight.cpu() for name, weight in stored.model.tensors().items()}
        return save(replace(stored, model=NNUE(self.arch, on_host)), target)

    def __repr__(self) -> str:
        return f"<Network {self.arch.name}, from {self.path}>"


def load(path: AnyPath, arch: AnyPath | None = None) -> Network:
    """Read any net or checkpoint. `arch` is needed for a raw net: a preset, or a .toml file."""
    return Network(Path(path).expanduser(), named(os.fspath(arch)) if arch else None)
