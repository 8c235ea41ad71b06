"""Games that are encoded for an output file already, and can still be put in any order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnue_forge import native

Indices = NDArray[np.int64]
Label = tuple[int, int]  # a ply and a result

_GATHERED_BYTES = 4 << 20


@dataclass(frozen=True)
class Games:
    data: NDArray[np.uint8]  # the games' bytes, back to back
    ends: Indices  # the offset just past each game

    def __len__(self) -> int:
        return len(self.ends)

    @staticmethod
    def joined(parts: Sequence["Games"]) -> "Games":
        starts = np.cumsum([0, *(len(part.data) for part in parts)])
        ends = [part.ends + start for part, start in zip(parts, starts, strict=False)]
        return Games(np.concatenate([part.data for part in parts]), np.concatenate(ends))

    def take(self, order: Indices) -> "Games":
        sizes = self.ends[order] - np.where(order > 0, self.ends[order - 1], 0)
        return Games(native.gather(self.data, self.ends, order), np.cumsum(sizes))

    def in_order(self, order: Indices) -> Iterator["Games"]:
        """Like `take`, a few megabytes at a time."""
        return map(self.take, np.array_split(order, len(self.data) // _GATHERED_BYTES + 1))

    def without_last(self) -> tuple["Games", "Games"]:
        """All games but the last, and a copy of that."""
        last = self.take(np.array([len(self) - 1]))
        return Games(self.data[: -len(last.data)], self.ends[:-1]), last

    def continued_by(self, rest: "Games") -> "Games":
        """The last of these and the first of `rest` become one game."""
        both = Games.joined([self, rest])
        return Games(both.data, np.delete(both.ends, len(self) - 1))


class Packed(NamedTuple):
    """The struct Packed of cpp/tools/pack.h: games, and the labels of their outermost records."""

    games: Games
    positions: int
    first: Label
    last: Label

    @staticmethod
    def of(native: tuple[bytes, NDArray[np.uint8], int, Label, Label]) -> "Packed":
        data, ends, positions, first, last = native
        games = Games(np.frombuffer(data, np.uint8), ends.view(np.int64))
        return Packed(games, positions, first, last)


def batched(parts: Iterable[Games], memory: int) -> Iterator[tuple[Games, bool]]:
    """Join parts into batches that can be reordered in `memory` bytes; True marks the last."""
    held: list[Games] = []
    size = 0
    for part in filter(len, parts):
        # The parts and their join, and a few numbers for each game.
        cost = 2 * len(part.data) + 48 * len(part)
        if held and size + cost > memory:
            yield _join_and_clear(held), False
            size = 0
        held.append(part)
        size += cost
    if held:
        yield _join_and_clear(held), True


def _join_and_clear(parts: list[Games]) -> Games:
    whole = Games.joined(parts)
    parts.clear()
    return whole
