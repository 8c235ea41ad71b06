"""The endless stream of training batches: a pure function of data, filters, seed and cursor."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from nnue_forge import native
from nnue_forge.data_loader.dataset import Calibration, DataSet
from nnue_forge.features.batch import Batch, stream_bytes
from nnue_forge.features.sets import HALFKA_V2_HM, Features
from nnue_forge.support.errors import InputError

Cursor = tuple[int, int]  # a block, and an offset in it
Buffer = NDArray[np.uint8]
Column = NDArray[np.uint64]


def _group_by_path(
    data: DataSet, weights: Sequence[float]
) -> tuple[list[NDArray[np.void]], list[float]]:
    """Return each distinct path's chunks, and the sum of the weights of its repetitions.

    A file that several different paths name belongs to the first of them.
    """
    totals: dict[frozenset[int], float] = {}
    for indices, weight in zip(data.path_files, weights, strict=True):
        totals[indices] = totals.get(indices, 0) + weight
    sources, assigned = [], set[int]()
    for indices in totals:
        sources.append(data.chunks[np.isin(data.chunks["file"], list(indices - assigned))])
        assigned |= indices
    return sources, list(totals.values())


def chunk_order(
    data: DataSet,
    calibration: Calibration,
    seed: int,
    weights: Sequence[float] = (),
    rank: int = 0,
    ranks: int = 1,
) -> native.Order:
    """Without `weights`, files are mixed by size times the number of paths that name them.

    Otherwise there is one weight for each path that the data set was opened with.
    """

    def source(chunks: NDArray[np.void], per_block: float) -> tuple[Column, Column, Column, float]:
        return chunks["file"].copy(), chunks["offset"].copy(), chunks["length"].copy(), per_block

    if not weights:
        chunks = data.repeat_chunks()
        per_block = min(calibration.pool.chunks, math.ceil(len(chunks) / ranks))
        return native.Order([source(chunks, per_block)], seed, rank, ranks)
    sources, weights = _group_by_path(data, weights)
    if not all(map(len, sources)):
        raise InputError("--data-weights: one of the paths adds no training data of its own")
    # A weight is a share of the bytes, and chunks of small files are short.
    rates = np.array(weights) / [chunks["length"].mean() for chunks in sources]
    rates *= calibration.pool.chunks / rates.sum()
    return native.Order(list(map(source, sources, rates.tolist())), seed, rank, ranks)


class BatchStream:
    """Yields the buffers of batches. Each stays intact until `hold` more have been taken."""

    def __init__(
        self,
        data: DataSet,
        calibration: Calibration,
        order: native.Order,
        batch_size: int,
        workers: int,
        cursor: Cursor = (0, 0),
        hold: int = 1,
        allocate: Callable[[int], Buffer] = lambda size: np.zeros(size, np.uint8),
        features: Features = HALFKA_V2_HM,
    ) -> None:
        self.batch_size, self.features = batch_size, features
        self.data, self.cursor, self.hold = data, cursor, hold
        self.read = 0.0  # positions decoded for the batches taken so far
        self.waited = 0.0  # seconds in which the device stood still for want of a batch
        self.device_busy: Callable[[], bool] = lambda: False
        readers = [file.reader for file in data.files]
        self._native = native.Stream(
            readers,
            order,
            calibration.pool_filter,
            features.native,
            batch_size,
            cursor,
            workers,
            data.selection,
        )
        self._filling: deque[Buffer] = deque()
        self._held: deque[Buffer] = deque()
        # A worker that decodes a chunk is away for many steps of a GPU.
        ahead = max(3, min(4 * workers, (1 << 19) // batch_size))
        for _ in range(ahead + hold):
            self._submit(allocate(stream_bytes(features, batch_size)))

    def _submit(self, buffer: Buffer) -> None:
        self._filling.append(buffer)
        self._native.submit(buffer)

    def __iter__(self) -> "BatchStream":
        return self

    def __next__(self) -> Buffer:
        if len(self._held) == self.hold:
            self._submit(self._held.popleft())
        try:
            taken = self._native.take(0)
            while taken is None:
                busy, start = self.device_busy(), time.perf_counter()
                taken = self._native.take(0.0002 if busy else 0.1)
                self.waited += 0 if busy else time.perf_counter() - start
        finally:  # damage is the better explanation of any failure
            messages, tried = self._native.take_damage()
            if messages:
                self.data.damage.add(messages, tried, len(self.data.chunks))
        self.cursor = taken[0]
        self.read += taken[1]
        self._held.append(self._filling.popleft())
        return self._held[-1][: self.features.native.used_bytes(self._held[-1], self.batch_size)]

    @property
    def damaged_chunks(self) -> int:
        return len(self.data.damage.messages)

    def next_batch(self) -> Batch:
        return Batch.over(next(self), self.batch_size, self.features)

    def next_own_batch(self) -> Batch:
        """A copy, which stays valid however many more are taken."""
        return Batch.over(next(self).copy(), self.batch_size, self.features)

    def close(self) -> None:
        self._native.close()

    def __del__(self) -> None:
        if hasattr(self, "_native"):  # the workers have to stop before their buffers go
            self.close()
