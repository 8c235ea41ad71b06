"""Fixed sets of positions, for validation and for checking a net."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nnue_forge.data_loader.dataset import Calibration, DataSet
from nnue_forge.data_loader.files import BUNDLED_SAMPLE
from nnue_forge.data_loader.filters import Filters
from nnue_forge.data_loader.stream import BatchStream, chunk_order
from nnue_forge.features.batch import SAMPLE, Batch, Samples
from nnue_forge.features.sets import Features
from nnue_forge.native import Side
from nnue_forge.support.cores import usable_cores

MOST_IN_MEMORY = 1 << 21  # a larger validation set is read afresh each time
MOST_COLLECTED_CHUNKS = 4096


def calibrate_for_validation(data: DataSet, filters: Filters) -> Calibration:
    """Random skipping would only make the set smaller. Search-tree samples keep their share."""
    accept = min(1.0, filters.tree_sample_accept * (filters.random_fen_skipping + 1))
    return data.calibrate(replace(filters, random_fen_skipping=0, tree_sample_accept=accept))


def expected_positions(data: DataSet, calibration: Calibration) -> float:
    """About how many of the set's positions the filters keep, not counting copies of chunks."""
    kept = calibration.kept_per_chunk * len(data.distinct_chunks())
    held_out = data.selection.side == Side.held_out_games
    return kept * data.selection.held_out_fraction if held_out else kept


def collect(data: DataSet, calibration: Calibration, size: int) -> Samples:
    """Up to `size` different positions, drawn evenly from many chunks."""
    chunks = data.distinct_chunks()
    wanted = 1.25 * size  # some will be repeats
    needed = math.ceil(len(chunks) * wanted / expected_positions(data, calibration))
    chunks = chunks[: max(16, min(needed, MOST_COLLECTED_CHUNKS))]
    parts = data.sift(chunks, calibration.filter, most=math.ceil(2 * wanted / len(chunks)))
    if not parts:
        return np.empty(0, SAMPLE)
    place_in_chunk = np.concatenate([np.arange(len(part)) for part in parts])
    samples = np.concatenate(parts)[np.argsort(place_in_chunk, kind="stable")]

    key = samples["black"].astype(np.uint64)
    for board in samples["boards"].T:
        key = (key ^ board) * np.uint64(0x9E3779B97F4A7C15)
        key ^= key >> np.uint64(29)
    return samples[np.sort(np.unique(key, return_index=True)[1])[:size]]


@dataclass(frozen=True)
class StreamedValidation:
    """The same whole batches each time: up to `size` positions, from at most one pass."""

    data: DataSet
    calibration: Calibration
    size: int
    batch_size: int
    features: Features

    def __iter__(self) -> Iterator[Batch]:
        data = self.data.deduplicate()
        blocks_a_pass = max(1, len(data.chunks) // self.calibration.pool.chunks)
        order = chunk_order(data, self.calibration, seed=0)
        stream = BatchStream(
            data, self.calibration, order, self.batch_size, usable_cores(), features=self.features
        )
        with contextlib.closing(stream):
            for number in range(max(1, self.size // self.batch_size)):
                batch = stream.next_own_batch()
                if number and stream.cursor[0] >= blocks_a_pass:
                    return
                yield batch


def sample_positions(size: int, filters: Filters | None = None) -> Samples:
    """Positions from real games, for checking a net."""
    data = DataSet.open([BUNDLED_SAMPLE])
    return collect(data, data.calibrate((filters or Filters()).as_on_large_data()), size)
