"""Finds the architecture of a .nnue from its hashes, and from where its fields lie."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nnue_forge.architecture.description import WIDEST, Architecture
from nnue_forge.architecture.shapes import DESIGNS, changed, design_of, scales_of
from nnue_forge.architecture.tables import presets, stockfish_presets
from nnue_forge.features.pieces import PIECE_SETS
from nnue_forge.features.sets import LISTED_SETS, Features, Part
from nnue_forge.formats.net import LEB128_MARKER, Net, Reader
from nnue_forge.formats.nnue_layout import ROW_BYTES, TABLE_HASH, Hashes, fields, stack_hash
from nnue_forge.native import MOST_OUTPUTS
from nnue_forge.support.errors import InputError


def all_sums() -> Iterator[Features]:
    """Of the sets that a .nnue with eight stacks or one may have."""
    halves = [pieces for name, pieces in PIECE_SETS.items() if name.startswith("Half")]
    choices: list[tuple[Part, ...]] = [(), *((pieces,) for pieces in halves)]
    for pieces in choices:
        for count in range(0 if pieces else 1, len(LISTED_SETS) + 1):
            for listed in itertools.combinations(LISTED_SETS.values(), count):
                yield from map(Features, itertools.permutations(listed + pieces))


class Body:
    """What follows a .nnue's description."""

    def __init__(self, version: int, file_hash: int, data: NDArray[np.uint8]) -> None:
        reader = Reader(data)
        self.data, self.owners, table = data, tuple[int, ...](), 0
        if (transformer := reader.word()) == TABLE_HASH:
            table, keys, _ = TABLE_HASH, reader.word(), reader.word()
            self.owners = tuple(reader.take(2 * min(keys, 1 << 16)).view("<u2").tolist())
            transformer = reader.word()
        self.hashes = Hashes(version, transformer, file_hash ^ transformer ^ table, table)
        self.leb128 = reader.take(len(LEB128_MARKER)).tobytes() == LEB128_MARKER

    def with_table(self, arch: Architecture) -> Architecture:
        if not self.owners or not arch.file.stack_table:
            return arch
        try:
            return replace(arch, stacks=replace(arch.stacks, owners=self.owners))
        except InputError as error:
            raise InputError(f"its stack table is damaged: {error}") from error

    def fits(self, arch: Architecture) -> bool:
        if (
            arch.file.format != "nnue"
            or Hashes.of(arch) != self.hashes
            or arch.file.leb128 != self.leb128
        ):
            return False
        reader, net = Reader(self.data), Net.blank(self.with_table(arch))
        with contextlib.suppress(InputError):
            reader.read(fields(net), fill=False)
            return not reader.left
        return False

    def recognise(self) -> Architecture | None:
        stock = [arch for arch in reversed(stockfish_presets()) if Hashes.of(arch) == self.hashes]
        for arch in itertools.chain(stock, self._custom_shapes()):
            if self.fits(arch):
                if design_of(arch) == "squared" and self._lacks_squares(arch):
                    return changed(arch, layers="pairwise")
                return self.with_table(arch)
        # Reading it will show where it is damaged.
        return self.with_table(max(stock, key=lambda arch: arch.psqt)) if stock else None

    def _lacks_squares(self, arch: Architecture) -> bool:
        """Stockfish 15 has the hashes and the size of 15.1, but only half of its fc1."""
        sizes = [
            outputs * (4 + inputs + -inputs % ROW_BYTES)
            for outputs, inputs in arch.dense_shapes.values()
        ]
        stacks = self.data[-arch.stacks.count * (4 + sum(sizes)) :].reshape(arch.stacks.count, -1)
        outputs, inputs = arch.dense_shapes["fc1"]
        if inputs > ROW_BYTES:
            return False
        fc1 = stacks[:, 4 + sizes[0] + 4 * outputs : 4 + sizes[0] + sizes[1]].reshape(-1, ROW_BYTES)
        return bool(fc1.any() and not fc1[:, inputs // 2 : inputs].any())

    def _custom_shapes(self) -> Iterator[Architecture]:
        """All that have these hashes. The stack's hash mixes two sizes, so there are several."""
        alike = [
            arch
            for arch in reversed(stockfish_presets())
            if arch.file.version == self.hashes.version
        ]
        released = [arch for arch in alike if arch.engine.name == "Stockfish"]
        bases = [(features, released) for features in all_sums()]
        bases += [(arch.features, [arch]) for arch in alike if arch not in released]
        for features, candidates in bases:
            width, odd = divmod(features.hash ^ self.hashes.transformer, 2)
            if odd or not 0 < width <= WIDEST or not candidates:
                continue
            sizes = np.arange(1, MOST_OUTPUTS + 1)
            matches = stack_hash(width, sizes[:, None], sizes) == self.hashes.stack
            for outputs, l3 in (np.argwhere(matches) + 1).tolist():
                for design, preset in DESIGNS.items():
                    l2 = outputs - (presets()[preset].head.skip == "extra")
                    with contextlib.suppress(InputError):
                        yield changed(
                            _likeliest_base(candidates, features, design),
                            features=features.name(),
                            layers=design,
                            l1=width,
                            l2=l2,
                            l3=l3,
                            compression="leb128" if self.leb128 else "none",
                        )


def _likeliest_base(
    candidates: list[Architecture], features: Features, design: str
) -> Architecture:
    """The preset whose scales the net is taken to have: the newest with its kind of inputs."""
    alike = [
        arch for arch in candidates if bool(arch.listed.sets) == bool(features.listed)
    ] or candidates
    base = next((arch for arch in alike if design_of(arch) == design), alike[0])
    if design == "plain" and scales_of(base) == "255":
        return next(arch for arch in candidates if design_of(arch) == "plain")
    return base
