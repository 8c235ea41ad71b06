# The filters and the stream of batches.
import enum
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nnue_forge.native._data import DataFile, _Bytes, _ChunkSpan
from nnue_forge.native._nets import Features

_Column = NDArray[np.uint64]

class Side(enum.Enum):
    all = 0
    training = 1
    held_out_games = 2

class PositionSet:
    def __init__(self, words: int, /) -> None: ...
    def insert(self, keys: _Bytes, /) -> None: ...

class Selection:
    def __init__(
        self,
        side: Side,
        excluded: PositionSet | None = None,
        held_out_fraction: float = 0.0,
        legacy_rule: bool = False,
    ) -> None: ...
    @property
    def side(self) -> Side: ...
    @property
    def held_out_fraction(self) -> float: ...

def survey_games(
    file: DataFile, span: _ChunkSpan, legacy_rule: bool, /
) -> tuple[_Bytes, int, int, int, int]: ...

class Filter:
    def __init__(
        self,
        skip_unscored: bool,
        skip_placeholders: bool,
        skip_tactical: bool,
        skip_unlikely: bool,
        least_imbalance: int,
        largest_score: int,
        skipped_moves: int,
        keep_by_ply: Sequence[float],
        keep_by_pieces: Sequence[float],
        tree_sample_copies: float,
    ) -> None: ...

def expected_counts(
    file: DataFile, offset: int, length: int, filter: Filter, /
) -> tuple[int, list[float], float]: ...
def sift(
    file: DataFile, place: _ChunkSpan, filter: Filter, selection: Selection, seed: int, /
) -> _Bytes: ...
def position_keys(
    file: DataFile, place: _ChunkSpan, filter: Filter, selection: Selection, /
) -> _Bytes: ...
def find_copied_game_keys(
    file: DataFile, span: _ChunkSpan, filter: Filter, selection: Selection, /
) -> _Bytes: ...
def choose(
    file: DataFile, place: _ChunkSpan, filter: Filter, seed: int, number: int, /
) -> _Bytes: ...

class Order:
    def __init__(
        self,
        sources: Sequence[tuple[_Column, _Column, _Column, float]],
        seed: int,
        rank: int,
        ranks: int,
        /,
    ) -> None: ...
    def block(self, index: int, /) -> list[tuple[int, int]]: ...

class Stream:
    def __init__(
        self,
        files: Sequence[DataFile],
        order: Order,
        filter: Filter,
        features: Features,
        batch_size: int,
        start: tuple[int, int],
        workers: int,
        selection: Selection,
        /,
    ) -> None: ...
    def submit(self, buffer: _Bytes) -> None: ...
    def take(self, seconds: float, /) -> tuple[tuple[int, int], float] | None: ...
    def take_damage(self) -> tuple[list[str], int]: ...
    def close(self) -> None: ...
