"""The loss of finished nets, outside a run."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch

from nnue_forge.architecture.description import Architecture
from nnue_forge.backends.base import Backend
from nnue_forge.backends.cpu import CpuBackend
from nnue_forge.backends.step import STANDSTILL
from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.data_loader.validation import calibrate_for_validation, collect
from nnue_forge.features.batch import Batch
from nnue_forge.nets.files import load
from nnue_forge.support.errors import InputError
from nnue_forge.training.data import in_batches
from nnue_forge.training.loss import Loss
from nnue_forge.training.result_only import resolve_result_only_filters
from nnue_forge.training.settings import Settings


@torch.no_grad()
def mean_loss(backend: Backend, loss: Loss, batches: Iterable[Batch], lambda_: float) -> float:
    """NaN without any batch."""
    step = STANDSTILL._replace(lambda_=lambda_).tensor(backend.device)
    sums = torch.zeros(2, dtype=torch.float64)
    for batch in batches:
        sums += loss.sums(backend.forward(batch).value, loss.target(batch, step)).cpu()
    return (sums[0] / sums[1]).item()


def losses_of(
    paths: Sequence[Path], settings: Settings, given: Architecture | None = None
) -> Iterator[tuple[float, int]]:
    """Each net's loss, all on the same positions of `settings.data`, and how many those are."""
    data = DataSet.open(settings.data)
    settings = resolve_result_only_filters(data, settings)
    samples = collect(data, calibrate_for_validation(data, settings), settings.validation_size)
    if not len(samples):
        raise InputError(f"{data.describe()}: no position passes the filters")
    loss = Loss(settings, torch.device("cpu"))
    for path in paths:
        backend = CpuBackend(load(path, given).model, loss)
        batches = in_batches(samples, settings, backend)
        yield mean_loss(backend, loss, batches, settings.lambda_), len(samples)
