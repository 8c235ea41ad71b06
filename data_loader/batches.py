"""Training batches for a loop of one's own."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

from nnue_forge.architecture.shapes import ShapeFlags, choose
from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.data_loader.filters import Filters
from nnue_forge.data_loader.settings import DataSettings
from nnue_forge.data_loader.stream import BatchStream, chunk_order
from nnue_forge.features.batch import Batch
from nnue_forge.support.cores import usable_cores
from nnue_forge.support.errors import InputError
from nnue_forge.support.flags import declared
from nnue_forge.support.sniff import AnyPath


def batches(
    data: AnyPath | Sequence[AnyPath],
    arch: str | None = None,
    batch_size: int = DataSettings.batch_size,
    seed: int = 0,
    **filters: Any,
) -> Iterator[Batch]:
    """Endless shuffled batches from files, folders or globs. Each batch owns its memory.

    `arch` decides the input features. `filters` are training's filter flags, with underscores.
    No games are held out.
    """
    paths = [data] if isinstance(data, str | os.PathLike) else list(data)
    if not paths:
        raise InputError("no data is given")
    chosen = Filters(**filters)
    for settings in chosen, DataSettings(batch_size=batch_size, seed=seed):
        for setting in declared(type(settings)):
            setting.check(getattr(settings, setting.name))
    features = choose(arch, ShapeFlags()).features
    dataset = DataSet.open(paths)
    calibration = dataset.calibrate(chosen)
    order = chunk_order(dataset, calibration, seed)
    return _copies(
        BatchStream(dataset, calibration, order, batch_size, usable_cores(), features=features)
    )


def _copies(stream: BatchStream) -> Iterator[Batch]:
    with contextlib.closing(stream):
        while True:
            yield stream.next_own_batch()
