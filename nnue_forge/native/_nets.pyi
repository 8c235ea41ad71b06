# Features, batches and the kernels.
import enum
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Bytes: TypeAlias = NDArray[np.uint8]
_Array: TypeAlias = NDArray[Any]

LARGEST_BATCH: int
MEAN_LISTED: int
MOST_OUTPUTS: int
MOST_STACKS: int

def encode_leb128(values: _Array) -> _Bytes: ...
def decode_leb128(payload: _Bytes, values: _Array) -> None: ...
def mirrored_rows(name: str, /) -> _Bytes: ...
def pair_rows(name: str, /) -> _Bytes: ...
def stack_keys(samples: _Bytes, /) -> _Bytes: ...

class Activation(enum.Enum):
    crelu = 0
    square = 1
    screlu = 2

class Features:
    def __init__(
        self,
        planes: int,
        groups: int,
        black_flip: int,
        mirror: Sequence[int],
        group: Sequence[Sequence[int]],
        stacks: int,
        stack_of_key: Sequence[int],
        listed: Sequence[str],
        queenside: bool,
        host_lists: bool,
    ) -> None: ...
    def live(self) -> _Bytes: ...
    def layout(self, size: int, roomy: bool, /) -> tuple[int, dict[str, tuple[int, int, str]]]: ...
    def fill(self, samples: _Bytes, buffer: _Bytes, places: NDArray[np.int32]) -> None: ...
    def used_bytes(self, buffer: _Bytes, size: int, /) -> int: ...

class WideLayers:
    def __init__(
        self,
        features: Features,
        width: int,
        outputs: int,
        ceiling: int,
        shift: int,
        squared: bool,
        /,
    ) -> None: ...
    def forward(
        self, batch: _Bytes, y: _Array, difference: _Array, threads: int, **weights: _Array
    ) -> None: ...
    def accumulators(self, perspectives: _Array, out: _Bytes, /) -> None: ...
    def backward(
        self, batch: _Bytes, dy: _Array, d_difference: _Array, **gradients: _Array
    ) -> None: ...

class SmallLayers:
    def __init__(
        self,
        stages: Sequence[dict[str, Any]],
        rounded: bool,
        sums: _Array,
        stack_offsets: _Array,
        threads: int,
    ) -> None: ...
    def forward(self, output: _Array) -> None: ...
    def backward(self, d_output: _Array, d_sums: _Array, gradients: Sequence[_Array]) -> None: ...

def head(
    stages: Sequence[dict[str, Any]], sums: _Array, stack_offsets: _Array, out: _Array, threads: int
) -> None: ...
def group_neurons(zeros: _Array, rounds: int, threads: int, /) -> list[int]: ...
def add_up_groups(
    gradient: _Array, unshared: _Array, scale: float, out: _Array, threads: int
) -> None: ...
def update_table(
    table: _Array,
    gradient: _Array,
    real: dict[str, Any],
    shared: dict[str, Any],
    scale: float,
    limit: float,
    threads: int,
    unshared: _Array | None = None,
    by_king: _Array | None = None,
    live: _Array | None = None,
) -> None: ...
