"""Times the loader alone."""

import time
from dataclasses import replace
from typing import Any

from nnue_forge.architecture.shapes import choose
from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.data_loader.stream import BatchStream, chunk_order
from nnue_forge.support.cores import usable_cores
from nnue_forge.training.settings import Settings


def time_loader(settings: Settings, seconds: float) -> dict[str, Any]:
    start = time.perf_counter()
    data = DataSet.open(settings.data)
    calibration = data.calibrate(settings)
    workers = settings.num_workers if settings.num_workers > 0 else usable_cores()
    order = chunk_order(data, calibration, 0)
    features = choose(settings.arch, settings.shape_flags).features
    # As for a GPU, which lists the threats itself, unless another backend is named.
    features = replace(features, host_lists=settings.backend in ("cpu", "reference"))
    stream = BatchStream(data, calibration, order, settings.batch_size, workers, features=features)
    next(stream)
    first_batch = time.perf_counter() - start

    # Chunks are decoded a block at a time, so the clock starts and stops where a block begins.
    def run_until(moment: float) -> tuple[float, float, int]:
        batches = 0
        while True:
            block = stream.cursor[0]
            next(stream)
            batches += 1
            if stream.cursor[0] != block and time.perf_counter() >= moment:
                return time.perf_counter(), stream.read, batches * settings.batch_size

    start, read_before, _ = run_until(time.perf_counter() + seconds / 4)
    end, read, kept = run_until(start + seconds)
    stream.close()
    return {
        "num_workers": workers,
        "read_per_second": (read - read_before) / (end - start),
        "kept_per_second": kept / (end - start),
        "kept_share": kept / (read - read_before),
        "first_batch_seconds": first_batch,
    }
