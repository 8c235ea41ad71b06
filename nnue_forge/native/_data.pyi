# Reading and writing records.
import enum
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Bytes: TypeAlias = NDArray[np.uint8]
_ChunkSpan: TypeAlias = tuple[int, int]  # a chunk's offset and length
_Label: TypeAlias = tuple[int, int]  # a ply and a result
_Packed: TypeAlias = tuple[bytes, _Bytes, int, _Label, _Label]

FULL_CHUNK: int
NO_SCORE: int
NO_RESULT_PLY: int

class Format(enum.Enum):
    binpack = 0
    bin = 1
    plain = 2
    bulletformat = 3
    viriformat = 4
    marlinformat = 5
    bullet_text = 6
    c_chess_csv = 7
    bracket_result_epd = 8
    bracket_epd = 9
    result_epd = 10
    evaluation_csv = 11
    lichess_jsonl = 12
    @property
    def has_scores(self) -> bool: ...
    @property
    def has_centipawns(self) -> bool: ...
    @property
    def has_moves(self) -> bool: ...
    @property
    def has_plies(self) -> bool: ...
    @property
    def is_text(self) -> bool: ...
    @property
    def writable(self) -> bool: ...

class DataFile:
    def __init__(self, path: Path, format: Format, /) -> None: ...
    def index(self) -> _Bytes: ...
    def chunk_at(self, offset: int, /) -> _ChunkSpan: ...
    def chunk_near(self, offset: int, /) -> _ChunkSpan: ...

class DataWriter:
    def __init__(self, format: Format, /) -> None: ...
    def convert(
        self,
        file: DataFile,
        offset: int,
        length: int,
        sink: Callable[[bytes], object],
        most: int,
        /,
    ) -> int: ...
    def finish(self) -> bytes: ...

class TextConverter:
    def __init__(
        self,
        source: Format,
        target: Format,
        skip_damaged: bool,
        get_scale: Callable[[str], float] | None,
    ) -> None: ...
    def convert_lines(self, text: str, /) -> bytes: ...
    def finish(self) -> bytes: ...
    @property
    def position_count(self) -> int: ...
    @property
    def damaged_count(self) -> int: ...

def detect_text_format(head: str, /) -> Format | None: ...
def parse_fen(fen: str, /) -> bytes: ...
def count_records(file: DataFile, place: _ChunkSpan, /) -> int: ...
def all_samples(file: DataFile, place: _ChunkSpan, /) -> _Bytes: ...
def chunk_statistics(
    file: DataFile, place: _ChunkSpan, least_imbalance: int, /
) -> tuple[dict[str, _Bytes], dict[str, float], _Label, _Label]: ...
def same_game(last: _Label, next: _Label, /) -> bool: ...
def pack_chunk(
    file: DataFile,
    place: _ChunkSpan,
    target: Format,
    kept: _Bytes | None = None,
    scores: NDArray[np.int16] | None = None,
    mark: bool = False,
    apart: bool = False,
) -> _Packed: ...
def pack_game(
    target: Format, fen: str, moves: Sequence[str], scores: Sequence[int], result_for_white: int, /
) -> _Packed: ...
def pack_samples(target: Format, samples: _Bytes, /) -> _Packed: ...
def gather(data: _Bytes, ends: NDArray[np.int64], order: NDArray[np.int64], /) -> _Bytes: ...

class Walks:
    def __init__(
        self, starts: _Bytes, games: int, first_plies: int, later_plies: int, seed: int, /
    ) -> None: ...
    @property
    def offers(self) -> int: ...
    def offer(self, samples: _Bytes, usable: NDArray[np.bool_], threads: int) -> None: ...
    def advance(self, scores: NDArray[np.int16], /) -> None: ...
