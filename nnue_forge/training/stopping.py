"""Signals, --max-time and users' callbacks end a run after the step under way."""

import contextlib
import os
import signal
import threading
import time
from types import FrameType
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Timer

from nnue_forge.training.ranks import is_leader

SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
CALLBACK_REASON = "a callback"  # the only reason that finishes a run; the others interrupt it


def _has_expired_timer(trainer: pl.Trainer) -> bool:
    timers = (callback for callback in trainer.callbacks if isinstance(callback, Timer))  # type: ignore[attr-defined]
    return any((left := timer.time_remaining()) is not None and left <= 0 for timer in timers)


def _leave_closed_terminal() -> None:
    """Send what is still to be printed to nowhere, so that printing does not fail."""
    for descriptor in 1, 2:
        try:
            os.write(descriptor, b"")
        except OSError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), descriptor)


class Stopper(pl.Callback):
    def __init__(self, deadline: float) -> None:
        self.deadline = deadline  # on time.monotonic()
        self.reason: str | None = None
        self._interrupted = False
        self._handlers_found: dict[int, Any] = {}

    def listen(self) -> None:
        """Take over the signals. Python gives them only to the main thread."""
        if threading.current_thread() is not threading.main_thread():
            return
        for number in SIGNALS:
            found = signal.getsignal(number)
            under_nohup = number == signal.SIGHUP and found == signal.SIG_IGN
            if found is not None and not under_nohup:  # None: a handler that Python cannot put back
                self._handlers_found.setdefault(number, found)
                signal.signal(number, self._on_signal)

    def restore_handlers(self) -> None:
        for number, handler in self._handlers_found.items():
            signal.signal(number, handler)

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        if number == signal.SIGHUP:
            _leave_closed_terminal()
        if number != signal.SIGINT:
            self.reason = signal.Signals(number).name
            return
        if self._interrupted:
            os._exit(130)  # files are replaced whole, so this is safe at any moment
        self.reason, self._interrupted = "Ctrl-C", True
        if is_leader():
            with contextlib.suppress(OSError):
                os.write(2, b"\nSaving; a second Ctrl-C leaves at once\n")

    def _notice_callbacks(self, trainer: pl.Trainer, module: Any) -> None:
        # The module sets should_stop too, when another rank has requested the stop.
        if trainer.should_stop and not self.reason and not module.stopping:
            self.reason = "a Timer" if _has_expired_timer(trainer) else CALLBACK_REASON

    def on_train_start(self, *_: Any) -> None:
        self.listen()  # Lightning has just put in its own SIGTERM handler

    def on_train_batch_start(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        self._notice_callbacks(trainer, module)
        if not self.reason and time.monotonic() >= self.deadline:
            self.reason = "--max-time"
        module.stop_requested = bool(self.reason)

    def on_train_batch_end(self, _: pl.Trainer, module: Any, *__: Any) -> None:
        if module.ranks.count == 1 and self.reason:  # one rank has nobody to agree with
            module.stopping = True

    def on_train_epoch_end(self, _: pl.Trainer, module: Any) -> None:
        # Lightning also calls this hook for an epoch that a stop has cut short. This ends its loop
        # first: EarlyStopping and its like would look for a val_loss that does not exist.
        if not module.epoch_ended:
            raise StopIteration

    def on_fit_end(self, trainer: pl.Trainer, module: Any) -> None:
        """Unlike on_train_end, this is also called after a stop that precedes the first step."""
        self._notice_callbacks(trainer, module)
        if module.ranks.count == 1 and self.reason:
            module.stopping = True
