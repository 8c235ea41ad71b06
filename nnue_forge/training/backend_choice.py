"""Starts the fastest backend that passes its check on this machine."""

import contextlib
import logging

import torch

from nnue_forge.backends.base import Backend, Loss
from nnue_forge.backends.check import MismatchError, check
from nnue_forge.backends.cpu import CpuBackend
from nnue_forge.backends.reference import ReferenceBackend
from nnue_forge.backends.step import Extras
from nnue_forge.data_loader.validation import sample_positions
from nnue_forge.features.batch import Batch
from nnue_forge.model import NNUE
from nnue_forge.training.machine import (
    MachineError,
    describe,
    describe_missing_build_tools,
    obstacle_to,
)

log = logging.getLogger("nnue")

CHECKED_POSITIONS = 500  # in each batch
CHECKED_BATCHES = 3  # a graph is captured on the first, and has to follow the others


def variants_of(name: str, device: torch.device) -> list[type[Backend]]:
    """The fastest first."""
    if name != "triton":
        return [CpuBackend if name == "cpu" else ReferenceBackend]
    from nnue_forge.backends.triton.backend import TritonBackend, TritonWithoutGraphs

    return (
        [TritonBackend, TritonWithoutGraphs]
        if TritonBackend.capture_on(device)
        else [TritonBackend]
    )


def self_check(backend: Backend) -> None:
    torch.cuda.empty_cache()  # on a small card, what validation has left cached makes room
    samples = sample_positions(CHECKED_BATCHES * CHECKED_POSITIONS).reshape(CHECKED_BATCHES, -1)
    check(backend, [Batch.of(part, backend.model.arch.features) for part in samples])
    torch.cuda.empty_cache()


def summary(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[-1 if 'Compilation' in type(error).__name__ else 0]}"


def describe_start_failure(backend_name: str, error: Exception) -> str:
    """A missing build tool explains any failure of Triton but a wrong result."""
    is_build_failure = backend_name == "triton" and not isinstance(error, MismatchError)
    return (is_build_failure and describe_missing_build_tools()) or summary(error)


def start_backend(wanted: str, model: NNUE, loss: Loss, extras: Extras | None = None) -> Backend:
    """Return the wanted backend once it has passed its check; for "auto", else `reference`."""
    device = model.device
    name = wanted if wanted != "auto" else "cpu" if device.type == "cpu" else "triton"
    problem = obstacle_to(name, device)
    if not problem:
        if name == "triton":
            log.info("Building and checking the GPU kernels; the first time takes half a minute")
        for variant in variants_of(name, device):
            try:
                with contextlib.ExitStack() as on_failure:
                    backend = variant(model, loss, extras)
                    on_failure.callback(backend.close)
                    self_check(backend)
                    on_failure.pop_all()
                if problem:
                    log.warning(f"the step fails as a CUDA graph: {problem}; it runs without one")
                return backend
            except (torch.OutOfMemoryError, MemoryError):
                raise
            except Exception as error:
                problem = describe_start_failure(name, error)
    message = f"the {name} backend does not work on {describe(device)}: {problem}"
    if wanted != "auto":
        raise MachineError(message)
    log.warning(f"{message}; going on with the much slower reference backend")
    fallback = ReferenceBackend(model, loss, extras)
    fallback.is_fallback = True
    return fallback
