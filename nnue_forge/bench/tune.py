"""Times training with a live loader under several settings, changing one at a time."""

import functools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from nnue_forge.backends.base import Backend
from nnue_forge.bench.step import STEP, ready_backend
from nnue_forge.data_loader.dataset import Calibration, DataSet
from nnue_forge.data_loader.stream import BatchStream, chunk_order
from nnue_forge.support.cores import usable_cores
from nnue_forge.training import machine

NOISE = 1.05  # a smaller gain is not worth advice


class Row(NamedTuple):
    batch_size: int
    threads: int
    num_workers: int
    positions_per_second: float
    data_wait: float


def _measure(
    backend: Backend,
    data: DataSet,
    calibration: Calibration,
    size: int,
    workers: int,
    seconds: float,
) -> tuple[float, float]:
    allocate = functools.partial(machine.host_buffer, backend.device)
    features = backend.features_for(backend.model.arch)
    order, hold = chunk_order(data, calibration, 0), backend.steps_in_flight + 2
    stream = BatchStream(
        data, calibration, order, size, workers, hold=hold, allocate=allocate, features=features
    )
    stream.device_busy = backend.busy
    for duration in seconds / 2, seconds:  # the first round uses up what the loader has in stock
        start, steps, stream.waited = time.perf_counter(), 0, 0
        while steps < 2 or time.perf_counter() - start < duration:
            backend.step(stream.next_batch(), STEP)
            steps += 1
        backend.loss_sum.item()
    elapsed = time.perf_counter() - start
    stream.close()
    return steps * size / elapsed, stream.waited / elapsed


def tune(flags: dict[str, Any], seconds: float) -> Iterator[Row]:
    """The first row has the given or default settings."""
    settings, backend, workers = ready_backend(flags)
    data = DataSet.open(settings.data)
    calibration = data.calibrate(settings)
    size, threads, cores = settings.batch_size, torch.get_num_threads(), usable_cores()
    counts = sorted({max(1, cores // share) for share in (8, 4, 2, 1)})
    cases = [(size, threads, workers), *((size, threads, count) for count in counts)]
    cases += [(size, count, workers) for count in counts if backend.device.type == "cpu"]
    cases += [(other, threads, workers) for other in (4096, 16384, 65536)]
    for size, threads, workers in dict.fromkeys(cases):
        torch.set_num_threads(threads)
        yield Row(
            size, threads, workers, *_measure(backend, data, calibration, size, workers, seconds)
        )


def advice(rows: list[Row]) -> str:
    def fastest(candidates: list[Row]) -> Row:
        return max(candidates, key=lambda row: row.positions_per_second)

    first = rows[0]
    best = fastest([row for row in rows if row.batch_size == first.batch_size])
    if best.positions_per_second < NOISE * first.positions_per_second:
        best = first
    text = f"Advice: use --threads {best.threads} --num-workers {best.num_workers}."
    if (gain := fastest(rows).positions_per_second / best.positions_per_second) >= NOISE:
        text += (
            f" --batch-size {fastest(rows).batch_size} is {gain:.2f} times as fast, but the batch"
            " size also changes how the net learns."
        )
    return text
