"""The Lightning module. The backend does the whole step, so Lightning sees no optimizer."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from nnue_forge.backends.base import Backend
from nnue_forge.backends.reference import UnroundedSteps
from nnue_forge.backends.step import STANDSTILL
from nnue_forge.data_loader.stream import Cursor
from nnue_forge.features.batch import Batch
from nnue_forge.model import NNUE
from nnue_forge.nets.saturation import prevent_saturation
from nnue_forge.support.errors import InputError
from nnue_forge.training import schedules
from nnue_forge.training.best import FINAL_LAMBDA_LOSS, Score
from nnue_forge.training.loss import Loss
from nnue_forge.training.optimizers import OPTIMIZERS
from nnue_forge.training.ranks import Ranks
from nnue_forge.training.start import Start
from nnue_forge.training.taught_data import AnyStream
from nnue_forge.training.weight_tracker import WeightTracker

SATURATION_PERIOD = 64  # steps; in so few, no weight moves far
MEETING_PERIOD = 64  # steps between the meetings of ranks on GPUs, which wait for the devices
BASELINE_OUTPUT = 0.1  # see Score.baseline; at 0, the curve of the net's score would not show


class DivergedError(InputError):
    """The net has died, or is not finite. Its weights must not be saved."""


def on_host(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}


class _EpochBatches:
    """The batches that are left of an epoch."""

    def __init__(self, stream: AnyStream, count: int) -> None:
        self.stream, self.count = stream, count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[tuple[Batch, Cursor]]:
        for _ in range(self.count):
            yield self.stream.next_batch(), self.stream.cursor


class _ValidationBatches:
    """Another thread collects the validation set. Training waits for it only when it is needed."""

    def __init__(self, module: "NNUEModule") -> None:
        self.module = module

    def __iter__(self) -> Iterator[Batch]:
        yield from self.module.validation.result()


class NNUEModule(pl.LightningModule):
    def __init__(
        self,
        start: Start,
        ranks: Ranks,
        backend: Backend,
        loss: Loss,
        stream: AnyStream,
        validation: Future[Iterable[Batch]],
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model = backend.model
        self.settings, self.counters, self.ranks = start.settings, start.counters, ranks
        self.backend, self.loss, self.stream, self.validation = backend, loss, stream, validation
        self.average = start.average or {}  # the mean of the weights, on the host
        self.stop_requested = False  # of this rank
        # After each step:
        self.epoch_ended = False
        self.settled = True  # the ranks have met, so `counters` is whole and can be saved
        self.stopping = False  # all ranks stop here
        self.learning_rate = 0.0
        self.validation_loss: float | None = None  # of the latest epoch, if that was validated
        self.score: Score | None = None  # of the latest validation
        self._sums: Tensor | None = None  # over the validation under way: one row for each loss
        self._fast_weights: dict[str, Tensor] | None = None  # while the slow ones are validated
        self._loss_total = 0.0  # over this process's steps
        self.tracker: WeightTracker | None = None  # only with users' callbacks
        self.validated_weights: dict[str, Tensor] | None = None  # likewise; those of `score`
        self._change_count = 0  # of weight changes by callbacks
        self._broadcast_count = 0  # _change_count when the other ranks last received the weights

    @property
    def finished(self) -> bool:
        return self.settings.ends_after(self.counters.epoch)

    @property
    def weights_version(self) -> tuple[int, int]:
        """The step, and the number of changes by callbacks."""
        return self.counters.step, self._change_count

    def apply_callback_changes(self) -> None:
        """Refresh the backend's quantized copies of the weights that callbacks have written."""
        if self.tracker and (arrays := self.tracker.pop_changed_arrays()):
            self._change_count += 1
            self.backend.refresh(arrays)

    def _ignore_own_changes(self) -> None:
        if self.tracker:
            self.tracker.pop_changed_arrays()

    def refresh_untracked_changes(self) -> None:
        """Writes through NumPy bypass the tracker, so epoch boundaries refresh every array."""
        if self.tracker:
            self.backend.refresh(self.model.arch.arrays)

    @torch.no_grad()
    def _broadcast_weights(self, requires_grad: list[float]) -> None:
        """Callbacks run only on rank 0, so the other ranks take its weights and their flags."""
        for parameter, flag in zip(self.model.parameters(), requires_grad, strict=True):
            parameter.requires_grad_(bool(flag))
        for weight in (*self.model.tensors().values(), *self.backend.slow.values()):
            weight.copy_(self.ranks.follow_leader(weight.to("cpu", copy=True)))
        self.backend.refresh(self.model.arch.arrays)
        self._broadcast_count = self._change_count

    @property
    def net_is_slow(self) -> bool:
        """Whether Lookahead's slow weights are the ones to validate, average and export."""
        return OPTIMIZERS[self.settings.optimizer_name].net_is_slow

    def net_on_host(self) -> dict[str, Tensor]:
        """A copy of the weights to validate, average and export."""
        if not self.net_is_slow:
            return on_host(self.model.tensors())
        slow = NNUE(self.model.arch, on_host(self.backend.slow))
        slow.clip_all()  # they took in a step before it was clipped
        return slow.tensors()

    @torch.no_grad()
    def _put_in_model(self, weights: dict[str, Tensor]) -> None:
        for name, weight in self.model.tensors().items():
            weight.copy_(weights[name])
        self.backend.refresh(self.model.arch.arrays)
        self._ignore_own_changes()

    def _add_up_loss(self) -> float:
        self._loss_total += self.backend.take_loss()
        return self._loss_total

    def _require_finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise DivergedError(f"the loss is not finite at step {self.counters.step:,}")
        return loss

    def loss_total(self) -> float:
        """The sum of all steps' losses. It waits for the device, so it is asked for rarely."""
        return self._require_finite(self._add_up_loss())

    def steps_left(self) -> int:
        positions = self.settings.epoch_size - self.counters.epoch_positions
        return max(1, -(-positions // self.settings.batch_size))

    def publish(self, metrics: dict[str, float], step: int) -> None:
        """Give numbers that are on the host already to all callbacks and loggers."""
        self.trainer.callback_metrics.update({name: torch.tensor(x) for name, x in metrics.items()})
        for logger in self.trainer.loggers:
            logger.log_metrics(metrics, step)
            logger.save()

    def _set_global_step(self) -> None:
        """Lightning counts the steps of optimizers, and sees none here."""
        steps = self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        steps.total.completed = self.counters.step

    def setup(self, stage: str) -> None:
        self._set_global_step()
        counters = self.counters
        if counters.stage_step == 0:
            if counters.stage or self.settings.resume_from_model:
                self._validate()
        elif self.finished and not self.average:  # so that the run can still name its best net
            self._validate()

    def configure_optimizers(self) -> None:
        return None

    def train_dataloader(self) -> _EpochBatches:
        return _EpochBatches(self.stream, self.steps_left())

    def val_dataloader(self) -> _ValidationBatches:
        return _ValidationBatches(self)

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return batch  # the backend uploads it, beside the steps before it

    def training_step(self, item: tuple[Batch, Cursor]) -> None:
        (batch, cursor), counters, settings = item, self.counters, self.settings
        self.settled = False
        self.apply_callback_changes()
        unrounded = counters.stage_step < settings.fake_quant_warmup_steps
        backend = UnroundedSteps(self.backend) if unrounded else self.backend
        backend.step(batch, schedules.next_step(settings, counters, self.ranks.rank))
        self.learning_rate = schedules.learning_rate(settings, counters)
        counters.step += 1
        self._set_global_step()
        counters.epoch_positions += settings.batch_size
        if counters.step % SATURATION_PERIOD == 0:
            self.backend.refresh(prevent_saturation(self.model))
        self.epoch_ended = counters.epoch_positions >= settings.epoch_size
        if self.epoch_ended:
            if 0 <= settings.swa_start_epoch <= counters.epoch:
                self._join_average()
            counters.epoch, counters.epoch_positions = counters.epoch + 1, 0
            self.validation_loss = None
        self._meet(cursor)
        self._ignore_own_changes()

    def on_train_epoch_start(self) -> None:
        self.validated_weights = None
        self.refresh_untracked_changes()
        if self.settings.ends_after(self.counters.epoch + 1):  # the last epoch always validates
            self.trainer.check_val_every_n_epoch = 1

    def on_train_batch_end(self, *_: Any) -> None:
        """Lightning calls this after all callbacks, any of which may have asked for a stop."""
        trainer = self.trainer
        if self.stopping or (trainer.should_stop and self.ranks.count == 1):
            trainer.should_stop, trainer.fit_loop.min_epochs = True, 0
            if not self.epoch_ended:
                trainer.limit_val_batches = 0

    def _meet(self, cursor: Cursor) -> None:
        """The ranks tell each other their place in the data, and whether to stop."""
        alone, on_cpu = self.ranks.count == 1, self.ranks.device.type == "cpu"
        due = self.epoch_ended or self.counters.step % MEETING_PERIOD == 0
        if alone or on_cpu or due:
            loss = 0 if alone else self._add_up_loss()
            weights_differ = not alone and self._broadcast_count != self._change_count
            flags = [] if alone else [weight.requires_grad for weight in self.model.parameters()]
            rows = self.ranks.gather(*cursor, self.stop_requested, loss, weights_differ, *flags)
            if rows[0][4] or any(row[5:] != rows[0][5:] for row in rows):
                self._broadcast_weights(requires_grad=rows[0][5:])
            self.counters.cursors = tuple((int(row[0]), int(row[1])) for row in rows)
            self.settled = True  # only now: a failed gather leaves the cursors out of date
            self.stopping = any(row[2] for row in rows)
            self._require_finite(sum(row[3] for row in rows))

    def _join_average(self) -> None:
        self.counters.averaged += 1
        share = 1 / self.counters.averaged
        # New tensors, since a writer may be reading the old ones.
        self.average = {
            name: self.average.get(name, weight).lerp(weight, share)
            for name, weight in self.net_on_host().items()
        }

    def on_validation_epoch_start(self) -> None:
        self.refresh_untracked_changes()
        if self.net_is_slow:
            self._fast_weights = on_host(self.model.tensors())
            self._put_in_model(self.net_on_host())

    def take_back_fast_weights(self) -> None:
        if self._fast_weights:
            self._put_in_model(self._fast_weights)
            self._fast_weights = None

    def validation_step(self, batch: Batch) -> None:
        """One forward pass gives val_loss, and both numbers of the net's Score."""
        device = self.backend.device
        self.apply_callback_changes()
        if self._sums is None:
            if self.tracker:  # a callback may change the weights before Saver copies them
                self.validated_weights = on_host(self.model.tensors())
            now = schedules.steady_lambda(self.settings, self.counters)
            lambdas = dict.fromkeys([now, schedules.final_lambda(self.settings)])
            self._steps = [STANDSTILL._replace(lambda_=x).tensor(device) for x in lambdas]
        batch = batch.to(device)
        value = self.backend.forward(batch).value
        targets = [self.loss.target(batch, step) for step in self._steps]
        losses = [self.loss.sums(value, target) for target in targets]
        if not self.score:  # the baseline stays the same, so it is measured once
            losses.append(self.loss.sums(torch.full_like(value, BASELINE_OUTPUT), targets[-1]))
        sums = torch.stack(losses).to(torch.float32 if device.type == "mps" else torch.float64)
        self._sums = sums if self._sums is None else self._sums + sums

    def on_validation_epoch_end(self) -> None:
        self.take_back_fast_weights()
        if self._sums is None:
            return
        losses = [errors / weights for errors, weights in self._sums.tolist()]
        self._sums = None
        baseline = self.score.baseline if self.score else losses.pop()
        self.validation_loss = self._require_finite(losses[0])
        self.score = Score(self.counters.step, losses[-1], baseline)
        for name, value in self.get_validation_metrics().items():
            self.trainer.callback_metrics[name] = torch.tensor(value)

    def get_validation_metrics(self) -> dict[str, float]:
        """Return the latest epoch's validation losses; none if that epoch was not validated."""
        if self.validation_loss is None or self.score is None:
            return {}
        metrics = {"val_loss": self.validation_loss}
        if schedules.has_lambda_schedule(self.settings):
            metrics[FINAL_LAMBDA_LOSS] = self.score.loss
        return metrics

    def format_validation_losses(self) -> str:
        """Return an empty string if the latest epoch was not validated."""
        metrics = self.get_validation_metrics()
        text = f"val_loss {metrics['val_loss']:.6f}" if metrics else ""
        if FINAL_LAMBDA_LOSS in metrics:
            lambda_ = schedules.final_lambda(self.settings)
            text += f" ({metrics[FINAL_LAMBDA_LOSS]:.6f} at lambda {lambda_:g} selects best.nnue)"
        return text

    @torch.no_grad()
    def _validate(self, weights: dict[str, Tensor] | None = None) -> None:
        """Outside Lightning's loop, where its callbacks would take it for the end of an epoch."""
        if weights:
            self._put_in_model(weights)
        else:
            self.on_validation_epoch_start()
        for batch in self.validation.result():
            self.validation_step(batch)
        self.on_validation_epoch_end()

    def take_average(self) -> None:
        """Once the stage is over and saved, put the mean in the model's place, and validate it."""
        self._validate(self.average)

    def final_model(self) -> NNUE:
        """The net that a finished stage hands on."""
        return NNUE(self.model.arch, self.average or self.net_on_host())
