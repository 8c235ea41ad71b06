"""The progress bar, or plain lines when the output is no terminal, and the logs' entries."""

import logging
import shutil
import sys
import time
from typing import Any, NamedTuple

import pytorch_lightning as pl
from tqdm import tqdm

from nnue_forge.support.cores import usable_cores
from nnue_forge.training.module import NNUEModule

log = logging.getLogger("nnue")

READING_SECONDS = 0.5  # reading the loss waits for the device
LOG_SECONDS = 5
LINE_SECONDS = 30
STARVED = 0.15  # from this share of time spent waiting for data, the loader is the limit
LEAST_STEPS_TO_JUDGE = 4  # the loader, not counting the steps in which it starts up


class _Reading(NamedTuple):
    time: float
    step: int
    loss_total: float
    waited: float


class _Rates(NamedTuple):
    train_loss: float
    positions_per_second: float
    data_wait: float


class Progress(pl.Callback):
    def __init__(self, module: NNUEModule, workers: int, deadline: float) -> None:
        self.module, self.workers, self.deadline = module, workers, deadline
        self.warm: _Reading | None = None  # the first reading after a step
        self.advised = False
        self.bar: tqdm[Any] = tqdm(disable=True)

    def _read(self) -> _Reading:
        total = self.module.loss_total()
        return _Reading(
            time.monotonic(), self.module.counters.step, total, self.module.stream.waited
        )

    def _since(self, start: _Reading) -> _Rates:
        seconds, steps, loss, waited = (b - a for a, b in zip(start, self.latest, strict=True))
        return _Rates(
            loss / steps, steps * self.module.settings.batch_size / seconds, waited / seconds
        )

    def _format_rates(self, rates: _Rates, time_left: str) -> str:
        speed = f"loss {rates.train_loss:.6f}, {rates.positions_per_second:,.0f} positions/s"
        return ", ".join(filter(None, (speed, time_left, f"data wait {rates.data_wait:.0%}")))

    def _format_epoch_label(self) -> str:
        """The label precedes the rates, so that a narrow terminal does not cut off the fallback."""
        suffix = " (slow reference backend)" if self.module.backend.is_fallback else ""
        return f"Epoch {self.epoch}{suffix}"

    def on_fit_start(self, *_: Any) -> None:
        module = self.module
        if module.counters.stage_step == 0 and (metrics := module.get_validation_metrics()):
            module.publish({"epoch": 0, **metrics}, module.counters.step)
            log.info(f"Before the first step: {module.format_validation_losses()}")

    def on_train_start(self, *_: Any) -> None:
        self.first = self.logged = self.printed = self.shown = self.latest = self._read()

    def on_train_epoch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        module = self.module
        # Steps between updates. A user's own progress bar takes the place of ours.
        self.every = (
            0 if trainer.progress_bar_callback else module.settings.progress_bar_refresh_rate
        )
        self.epoch, self.epoch_start = module.counters.epoch, self._read()
        columns, rows = shutil.get_terminal_size()  # tqdm hides on a terminal that has no size
        self.bar = tqdm(
            desc=self._format_epoch_label(),
            total=module.settings.steps_per_epoch,
            initial=max(0, module.settings.steps_per_epoch - module.steps_left()),
            bar_format="{desc} {percentage:3.0f}%|{bar}|{postfix}",
            file=sys.stdout,
            leave=False,
            ncols=columns - 1,
            nrows=rows,
            disable=None if self.every else True,
        )

    def on_train_batch_end(self, *_: Any) -> None:
        module = self.module
        due = module.settled and time.monotonic() - self.latest.time >= READING_SECONDS
        if not due and not module.epoch_ended:
            return
        now = self.latest = self._read()
        self.warm = self.warm or now
        if now.time - self.logged.time >= LOG_SECONDS or module.epoch_ended:
            rates = self._since(self.logged)
            metrics = {"epoch": self.epoch, "lr": module.learning_rate, **rates._asdict()}
            module.publish(metrics, now.step)
            self.logged = now
            self._advise(rates, self.warm)
        if module.epoch_ended or not self.every or now.step - self.shown.step < self.every:
            return
        if not self.bar.disable:
            postfix = self._format_rates(self._since(self.shown), self._time_left())
            self.bar.set_postfix_str(postfix, refresh=False)
            self.bar.update(now.step - max(self.shown.step, self.epoch_start.step))
        elif now.time - self.printed.time >= LINE_SECONDS or self.printed is self.first:
            done = module.counters.epoch_positions / module.settings.epoch_size
            log.info(
                f"{self._format_epoch_label()} {done:.0%}: "
                + self._format_rates(self._since(self.printed), self._time_left())
            )
            self.printed = now
        self.shown = now

    def on_train_epoch_end(self, *_: Any) -> None:
        module = self.module
        self.bar.close()
        rates = self._since(self.epoch_start)
        values = {"epoch": self.epoch, "train_loss_epoch": rates.train_loss}
        module.publish(values | module.get_validation_metrics(), module.counters.step)
        left = "" if module.finished else self._time_left()
        parts = module.format_validation_losses(), self._format_rates(rates, left)
        log.info(f"{self._format_epoch_label()}: {', '.join(filter(None, parts))}")
        self.printed = self.latest

    def on_train_end(self, *_: Any) -> None:
        self.bar.close()

    def on_exception(self, *_: Any) -> None:
        self.bar.close()

    def _time_left(self) -> str:
        settings, module = self.module.settings, self.module
        later = (settings.max_epochs or module.counters.epoch + 1) - module.counters.epoch - 1
        positions = (module.steps_left() + later * settings.steps_per_epoch) * settings.batch_size
        seconds = positions / self._since(self.first).positions_per_second
        limit = max(0, self.deadline - time.monotonic())
        if settings.max_epochs is None and limit == float("inf"):
            return f"{tqdm.format_interval(seconds)} left of epoch"
        return f"{tqdm.format_interval(min(seconds, limit) if settings.max_epochs else limit)} left"

    def _advise(self, rates: _Rates, warm: _Reading) -> None:
        """Say once that the loader is the limit. The first step always waits, and is left out."""
        seconds, steps = self.latest.time - warm.time, self.latest.step - warm.step
        if self.advised or seconds < LOG_SECONDS or steps < LEAST_STEPS_TO_JUDGE:
            return
        if min(rates.data_wait, self._since(warm).data_wait) < STARVED:
            return
        self.advised = True
        if self.workers < usable_cores() - 1:
            remedy = f"raise --num-workers from {self.workers} to {usable_cores() - 1}"
        elif self.module.settings.random_fen_skipping:
            remedy = "--random-fen-skipping 0 would help, and batches are well mixed without it"
        else:
            remedy = "more cores or a faster disk would help, or --no-piece-count-skipping"
        log.warning(
            f"the loader is the limit, with {rates.data_wait:.0%} of the time lost; {remedy}"
        )
