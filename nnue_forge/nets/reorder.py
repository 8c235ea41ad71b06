"""Reorders a net's neurons so that more groups of four are zero. No evaluation changes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from nnue_forge import native
from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.data_loader.filters import Filters
from nnue_forge.data_loader.validation import collect, sample_positions
from nnue_forge.features.batch import Samples
from nnue_forge.formats.net import Net
from nnue_forge.model import NNUE
from nnue_forge.nets.evaluate import accumulators, evaluate
from nnue_forge.nets.quantise import to_net
from nnue_forge.support.cores import usable_cores
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import first_bytes

log = logging.getLogger("nnue")

POSITIONS = 100_000
POSITION_LIMITS = (100, 10_000_000)
JUDGING_POSITIONS = 20_000  # the search does not see them
ROUNDS = 2000
SKIPS_ZEROS_SINCE = "2023-06-30"  # Stockfish 16
# Engines evaluate no position in check, and any other.
QUIET = Filters(wld_fen_skipping=False, soft_early_fen_skipping=0, piece_count_skipping=False)


@dataclass(frozen=True)
class Reordering:
    """The flags that begin with --ft."""

    optimize: bool = False
    data: Sequence[str] = ()
    count: int | None = None
    permutation: Path | None = None
    filters: Filters = QUIET

    def __bool__(self) -> bool:
        return self.optimize or self.permutation is not None

    def check(self) -> None:
        least, most = POSITION_LIMITS
        if self.optimize != bool(self.data) or (self.count is not None and not self.optimize):
            raise InputError("--ft-optimize and --ft-optimize-data DATA go together")
        if self.count is not None and not least <= self.count <= most:
            raise InputError(f"--ft-optimize-count: {self.count} is not within {least} to {most:,}")


def zero_bits(net: Net, samples: Samples) -> NDArray[np.uint64]:
    """For each input of fc0 from one side, a bit for each perspective that has it 0."""
    parts, shift = [], net.arch.head.product_shift
    for a in accumulators(net, samples[: len(samples) // 32 * 32], usable_cores()):
        low, high = np.split(a, 2, axis=1)
        zeros = np.multiply(low, high, dtype=np.uint16) < 1 << shift if shift else a == 0
        parts.append(np.packbits(zeros, axis=0).T)
    return np.ascontiguousarray(np.hstack(parts)).view(np.uint64)


def zero_share(zeros: NDArray[np.uint64]) -> float:
    """Of the groups of four."""
    groups = np.bitwise_and.reduce(zeros.reshape(-1, 4, zeros.shape[1]), axis=1)
    return float(np.unpackbits(groups.view(np.uint8)).mean())


def _read_permutation(path: Path, size: int) -> NDArray[np.int64]:
    first_bytes(path)
    try:
        order = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise InputError(f"{path}: not a NumPy .npy file of integers") from error
    if order.shape != (size,) or order.dtype.kind not in "iu" or set(order) != set(range(size)):
        raise InputError(f"{path}: this net needs each of the integers 0 to {size - 1} once")
    return np.array(order, np.int64)


def _positions(job: Reordering) -> tuple[Samples, Samples]:
    """Some to search on, and others to judge by."""
    data, count = DataSet.open(job.data), job.count or POSITIONS
    samples = collect(data, data.calibrate(job.filters), count + JUDGING_POSITIONS)
    if len(samples) < POSITION_LIMITS[0] + 32:
        raise InputError(f"{data.describe()}: {len(samples)} quiet positions are too few")
    judging = min(max(32, len(samples) // 6, len(samples) - count), JUDGING_POSITIONS)
    return samples[:-judging], samples[-judging:]


def reordered(model: NNUE, job: Reordering) -> NNUE:
    arch, before = model.arch, to_net(model, "")
    order = np.arange(arch.neurons)
    if job.permutation:
        order = _read_permutation(job.permutation, arch.neurons)
    searching, judging = _positions(job) if job.optimize else (None, sample_positions(4096, QUIET))
    judged = zero_bits(before, judging)
    if searching is not None:
        log.info(f"Searching for a better order of neurons, on {len(searching):,} positions")
        zeros = zero_bits(before, searching)[order]
        found = order[native.group_neurons(zeros, ROUNDS, usable_cores())]
        order = max(order, found, key=lambda candidate: zero_share(judged[candidate]))

    result = model.with_neurons(torch.from_numpy(order))
    old, new = (evaluate(net, judging, usable_cores()) for net in (before, to_net(result, "")))
    if not (np.array_equal(old.psqt, new.psqt) and np.array_equal(old.positional, new.positional)):
        raise InputError("reordering the neurons changed an evaluation, so nothing is written")
    log.info(
        f"Groups of four zeros: {zero_share(judged):.2%} before, {zero_share(judged[order]):.2%}"
        f" after, on {len(judging):,} other positions; no evaluation of those changed"
    )
    if arch.engines and arch.engine.since < SKIPS_ZEROS_SINCE:
        log.info(f"{arch.loaded_by} does not skip zeros, so it will be no faster")
    return result
