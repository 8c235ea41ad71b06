"""How long a run with a teacher can be, so that it ends within a given time."""

import time
from typing import Any

import numpy as np

from nnue_forge.bench.step import STEP, ready_backend, seconds_per_call
from nnue_forge.features.batch import Batch
from nnue_forge.training.ranks import Ranks
from nnue_forge.training.taught_data import TaughtData

EPOCHS = 10
# Of the time, for validation, saving and an uneven machine; and the seconds to start and end.
MARGIN, FIXED_SECONDS = 0.12, 10


def length_within(flags: dict[str, Any], deadline: float) -> dict[str, int]:
    """Time some steps and positions, and return the settings. `deadline` is a time.monotonic()."""
    fresh = {"validation_size": 0, "resume_from_checkpoint": None}
    settings, backend, _ = ready_backend(flags | fresh)
    positions = TaughtData(settings, Ranks(backend.device)).positions
    start = time.perf_counter()
    block = positions.validation_block()
    making = (time.perf_counter() - start) * settings.batch_size / len(block)
    samples = np.resize(block, settings.batch_size)

    def take_a_step() -> None:
        backend.step(Batch.of(samples, backend.features_for(backend.model.arch)), STEP)

    step = seconds_per_call(take_a_step, backend.device, 1)
    seconds = (deadline - time.monotonic() - FIXED_SECONDS) * (1 - MARGIN)
    if not settings.epoch_size:
        steps = max(1, int(seconds / (making + step) / EPOCHS))
        return {"max_epochs": EPOCHS, "epoch_size": steps * settings.batch_size}
    # MARGIN covers only EPOCHS validations, and a given epoch_size may lead to many more.
    validation_size = min(len(block), max(0, flags.get("validation_size", len(block))))
    validation_steps = validation_size / settings.batch_size / settings.check_val_every_n_epoch
    epoch_seconds = settings.steps_per_epoch * (making + step) + validation_steps * step
    return {"max_epochs": max(1, int(seconds / epoch_seconds))}
