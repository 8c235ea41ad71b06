"""Checkpoints and nets, written by the clock and in the background."""

import contextlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from nnue_forge.data_loader.holdout_history import HoldoutHistory
from nnue_forge.model import NNUE
from nnue_forge.nets.files import Stored, save
from nnue_forge.nets.health import health
from nnue_forge.support.atomic import duplicate
from nnue_forge.support.errors import InputError
from nnue_forge.training import best
from nnue_forge.training.backend_choice import self_check, summary
from nnue_forge.training.folder import STAGE, RunFolder
from nnue_forge.training.machine import MachineError, describe
from nnue_forge.training.module import DivergedError, NNUEModule, on_host
from nnue_forge.training.recipes import Stage, absolute
from nnue_forge.training.settings import Settings
from nnue_forge.training.state import TrainingState

log = logging.getLogger("nnue")

DESCRIPTION = "Trained with nnue-forge"
# With a smaller share of non-zero inputs to its first dense layer a net is dead: it hardly sees
# the position, and no gradient reaches the feature transformer to bring it back.
LEAST_NONZERO_INPUTS = 1e-4


def _snapshot_due(module: NNUEModule) -> bool:
    period = module.settings.network_save_period
    return period > 0 and module.counters.epoch % period == 0


def _require_finite(module: NNUEModule) -> None:
    module.loss_total()
    sums = [tensor.sum() for state in module.backend.states().values() for tensor in state.values()]
    if not torch.stack(sums).isfinite().all():
        raise DivergedError(f"the weights are not finite at step {module.counters.step:,}")


class SelfCheck(pl.Callback):
    """Repeats the backend's self-check before each snapshot, on every rank."""

    def on_train_epoch_end(self, _: pl.Trainer, module: Any) -> None:
        if not _snapshot_due(module):
            return
        backend = module.backend
        module.refresh_untracked_changes()
        _require_finite(module)
        try:
            self_check(backend)
        except torch.OutOfMemoryError:
            log.warning("too little device memory for the self-check; lower --batch-size")
        except Exception as error:
            raise MachineError(
                f"the {backend.name} backend has begun to miscompute on {describe(backend.device)}:"
                f" {summary(error)}"
            ) from error


@dataclass(frozen=True)
class _BestNet:
    score: best.Score
    weights: dict[str, Tensor]


class Saver(pl.Callback):
    """The training thread only copies tensors to the host. A second thread does the rest."""

    def __init__(
        self,
        module: NNUEModule,
        folder: RunFolder,
        stages: list[Stage],
        data_identity: str,
        holdout_history: HoldoutHistory | None,
    ) -> None:
        self.module, self.folder, self.stages = module, folder, stages
        self.data_identity, self.holdout_history = data_identity, holdout_history
        self.net_is_current = False  # last.nnue has the weights of the latest save
        self.export_error = f"{folder.last_net}: not written"  # the cause, if it is not current
        self.best_score = best.recorded(folder.checkpoints)
        self._unwritten_best: _BestNet | None = None  # it goes out with the next save
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[dict[str, float]] | None = None  # gives the net's health figures
        # The module's weights_version in the last.ckpt that this process wrote.
        self._saved_version: tuple[int, int] | None = None
        self._writing_step = 0
        self._due = time.monotonic() + module.settings.checkpoint_interval

    def on_fit_start(self, *_: Any) -> None:
        self._keep_if_best()  # training may never beat the net that it starts from

    def on_train_batch_end(self, *_: Any) -> None:
        if self.module.settled and not self.module.epoch_ended:  # an epoch is validated first
            self._save_if_due()

    def on_train_epoch_end(self, *_: Any) -> None:
        counters = self.module.counters
        self._keep_if_best()
        if _snapshot_due(self.module):
            self._start(self.folder.snapshot(counters.epoch - 1, counters.step))
        elif counters.epoch == 1:
            self._start()
        else:
            self._save_if_due()
        if counters.epoch == 1:  # it is on disk before it is reported
            self._wait_for_writer()

    def on_train_end(self, *_: Any) -> None:
        self._save_now()

    def on_fit_end(self, *_: Any) -> None:
        module = self.module
        self._save_now()  # a stage that had no step left gets no on_train_end
        if module.finished and module.average:
            module.take_average()
            self._keep_if_best(module.average)
        if net := self._unwritten_best:
            self._write_best(net)

    def on_exception(self, trainer: pl.Trainer, _: Any, exception: BaseException) -> None:
        """Keep what is sound: between steps, it is the data, a callback or a logger that failed."""
        unsound = isinstance(exception, DivergedError | MachineError)
        with contextlib.suppress(InputError, RuntimeError):
            self._wait_for_writer()
            self.module.take_back_fast_weights()
            if not unsound and self.module.settled and self.module.counters.step:
                self._save_now()
        if net := self._unwritten_best:
            self._write_best(net)

    def keep_stage(self) -> None:
        """Keep a finished stage's files under its number."""
        paths = [self.folder.last_checkpoint]
        if self.net_is_current:
            paths.append(self.folder.last_net)
        for path in paths:
            duplicate(path, path.with_stem(STAGE.format(self.module.counters.stage + 1)))

    def close(self) -> None:
        self._writer.shutdown()

    def _keep_if_best(self, weights: dict[str, Tensor] | None = None) -> None:
        score = self.module.score
        if score and score.replaces(self.best_score):
            self._unwritten_best = None  # its memory is free before the new copy is made
            self.best_score = score
            weights = weights or self.module.validated_weights or self.module.net_on_host()
            self._unwritten_best = _BestNet(score, weights)

    def _save_if_due(self) -> None:
        """Never waits for the writer."""
        if self._writing and self._writing.done():
            self._wait_for_writer()
        if not self._writing and time.monotonic() >= self._due:
            self._start()

    def _save_now(self) -> None:
        """Bring last.ckpt and last.nnue up to date, and wait for them."""
        self._wait_for_writer()
        self.module.apply_callback_changes()
        if self._saved_version != self.module.weights_version:
            self._start()
            self._wait_for_writer()
        if self._saved_version != self.module.weights_version:
            raise InputError(f"{self.folder.last_checkpoint}: the run's latest steps are not saved")

    def _wait_for_writer(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            figures = {f"health/{name}": value for name, value in writing.result().items()}
            self.module.publish(figures, self._writing_step)

    def _start(self, snapshot: Path | None = None) -> None:
        module = self.module
        self._wait_for_writer()  # one copy of the state at a time
        module.apply_callback_changes()
        _require_finite(module)
        states = {name: on_host(tensors) for name, tensors in module.backend.states().items()}
        settings, counters = Settings(**absolute(vars(module.settings))), replace(module.counters)
        training = TrainingState(
            settings,
            self.stages,
            counters,
            self.data_identity,
            fitted_defaults=True,
            holdout_history=self.holdout_history,
            **states,
        )
        net = module.average or (module.net_on_host() if module.net_is_slow else states["weights"])
        exported = NNUE(module.model.arch, net)
        stored = Stored(exported, DESCRIPTION, training.to_dict())
        best_net, self._unwritten_best = self._unwritten_best, None
        self._writing_step, version = counters.step, module.weights_version
        self._writing = self._writer.submit(self._write, stored, snapshot, version, best_net)
        self._due = time.monotonic() + settings.checkpoint_interval

    def _write(
        self,
        stored: Stored,
        snapshot: Path | None,
        version: tuple[int, int],
        best_net: _BestNet | None,
    ) -> dict[str, float]:
        """A failure is reported, and the run goes on: the disk may have room again next time."""
        folder, figures = self.folder, health(stored.model).figures()
        dead = figures["nonzero_inputs"] < LEAST_NONZERO_INPUTS
        step, weights = version[0], stored.model.tensors()
        # At the same step, the weights still differ if they are a mean or a callback changed them.
        is_best = (
            best_net is not None
            and best_net.score.step == step
            and all(torch.equal(weights[name], best_net.weights[name]) for name in weights)
        )
        # The best net comes first: once last.ckpt has passed it, no resumed run could make it.
        if best_net and not (dead and is_best):
            is_best &= self._write_best(best_net)
        if dead:
            raise DivergedError(
                f"the net has died by step {step:,}: the inputs of its first dense layer are zero"
                " in every position; lower --lr"
            )

        checkpoint = snapshot or folder.last_checkpoint
        net = checkpoint.with_suffix(".nnue")
        saved = _attempt(save, stored, checkpoint)
        if stored.training:
            stored.training.clear()  # frees the optimizer's copy, before the export takes memory
        if is_best:
            self._export(duplicate, folder.best_net, net)
        else:
            self._export(save, stored, net)
        # A snapshot is complete before last.ckpt passes it, so a kill cannot make a run skip one.
        if snapshot:
            if self.net_is_current:
                self._export(duplicate, net, folder.last_net)
            saved = saved and _attempt(duplicate, snapshot, folder.last_checkpoint)
            if saved:
                folder.prune(self.module.settings.save_top_k)
        if saved:
            self._saved_version = version
        return figures

    def _export(self, write: Callable[..., object], *arguments: object) -> None:
        """Write the current net, and record whether that succeeded and why not."""
        error = _try_write(write, *arguments)
        self.net_is_current, self.export_error = error is None, error or self.export_error

    def _write_best(self, net: _BestNet) -> bool:
        stored = Stored(NNUE(self.module.model.arch, net.weights), DESCRIPTION)
        return (
            _attempt(best.set_aside_unless_comparable, net.score, self.folder)
            and _attempt(save, stored, self.folder.best_net)
            and _attempt(best.record, net.score, self.folder)
        )


def _try_write(write: Callable[..., object], *arguments: object) -> str | None:
    """Log a failure as a warning, and return its message."""
    try:
        write(*arguments)
    except InputError as error:
        log.warning(str(error))
        return str(error)
    return None


def _attempt(write: Callable[..., object], *arguments: object) -> bool:
    return _try_write(write, *arguments) is None
