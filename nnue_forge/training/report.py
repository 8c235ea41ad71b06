"""The losses and the summary that a run logs around each stage."""

import logging
import math
from pathlib import Path

from nnue_forge.backends.cpu import CpuBackend
from nnue_forge.model import NNUE
from nnue_forge.support.errors import InputError
from nnue_forge.training import best
from nnue_forge.training.loss import Loss
from nnue_forge.training.module import NNUEModule
from nnue_forge.training.net_loss import mean_loss
from nnue_forge.training.resume_command import format_resume_command
from nnue_forge.training.saving import Saver
from nnue_forge.training.schedules import steady_lambda
from nnue_forge.training.settings import Settings
from nnue_forge.training.state import RunCounters
from nnue_forge.training.stopping import CALLBACK_REASON
from nnue_forge.training.taught_data import AnyData

log = logging.getLogger("nnue")


def loss_before_carrying(whole: NNUE, data: AnyData, settings: Settings) -> None:
    """On the host, and on the validation set, as the loss before the first step is."""
    loss = Loss(settings, whole.device)
    backend, lambda_ = CpuBackend(whole, loss), steady_lambda(settings, RunCounters())
    if math.isfinite(mean := mean_loss(backend, loss, data.validation_batches(backend), lambda_)):
        log.info(f"Before it was carried, the net had val_loss {mean:.6f}")


def _select_net(module: NNUEModule, saver: Saver) -> Path | None:
    """Return the net to recommend: best.nnue if it is better, or else an up-to-date last.nnue."""
    folder = saver.folder
    latest, lowest = module.score, best.recorded(folder.checkpoints)
    if latest and lowest and latest.compares_with(lowest) and lowest.loss < latest.loss:
        return folder.best_net
    return folder.last_net if saver.net_is_current else None


def log_run_summary(
    module: NNUEModule,
    saver: Saver,
    reason: str | None,
    last_stage: bool,
    recipe_arguments: list[str],
) -> bool:
    """Return whether the run is finished. Raise InputError if it has ended without a net."""
    folder, counters, arch = saver.folder, module.counters, module.model.arch
    if module.finished and module.average and module.validation_loss is not None:
        log.info(f"The mean of {counters.averaged} epochs has {module.format_validation_losses()}")
    if damaged := module.stream.damaged_chunks:
        log.warning(f"{damaged:,} damaged chunks were skipped; `nnue data check` lists them")
    if module.finished and not last_stage and not module.stopping:
        return False
    reached_end = module.finished and last_stage
    finished = reached_end or (module.stopping and reason == CALLBACK_REASON)
    net = _select_net(module, saver)
    if finished and not net:
        raise InputError(
            f"{saver.export_error}; the run has no final net, and its weights are in"
            f" {folder.last_checkpoint}"
        )
    ending = "Finished" if reached_end else f"Stopped by {reason or 'another rank'}"
    log.info(f"{ending} after {counters.epoch:,} epochs and {counters.step:,} steps in all")
    if module.backend.is_fallback:
        log.info("This run fell back to the slow reference backend; `nnue doctor` names the cause")
    if net == folder.best_net and module.score and (lowest := best.recorded(folder.checkpoints)):
        log.info(
            f"{folder.best_net.name}, of step {lowest.step:,}, is better than the last net: its"
            f" loss is {lowest.loss:.6f} against {module.score.loss:.6f}"
        )
    if net:
        log.info(
            f"To use the net in {arch.loaded_by}:\n"
            f"  setoption name {arch.option} value {net.absolute()}"
        )
    if not reached_end:
        log.info(f"To go on:\n  {format_resume_command(folder.last_checkpoint, recipe_arguments)}")
    return finished
