"""Lightning's Trainer, set up for one stage on one rank."""

import contextlib
import logging
import warnings
from collections.abc import Iterator

import pytorch_lightning as pl
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.strategies.single_device import SingleDeviceStrategy

from nnue_forge.support.flags import HUGE
from nnue_forge.training.module import NNUEModule


class _StayOnDevice(SingleDeviceStrategy):
    def teardown(self) -> None:
        """Leave the model on its device, where the backend holds on to it."""


@contextlib.contextmanager
def quiet_lightning() -> Iterator[None]:
    """Lightning's notes are about optimizers, loaders and devices, which are ours to manage."""
    logs = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    with warnings.catch_warnings(), contextlib.ExitStack() as restore:
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        for log in logs:
            restore.callback(log.setLevel, log.level)
            log.setLevel(logging.ERROR)
        yield


def fit(module: NNUEModule, callbacks: list[pl.Callback], loggers: list[Logger]) -> None:
    device, settings, counters = module.backend.device, module.settings, module.counters
    # Each rank has a Trainer of its own: one that knew of the others would wait for the device
    # after every step, and its reducer could not see the fused update.
    trainer = pl.Trainer(
        accelerator=device.type,
        devices=[device.index] if device.type == "cuda" else 1,
        strategy=_StayOnDevice(device),
        plugins=[LightningEnvironment()],  # or Lightning would take over SLURM's signals
        max_epochs=-1 if settings.max_epochs is None else settings.max_epochs,
        # No rank may leave on its own should_stop. The module lifts this once all have agreed.
        min_epochs=HUGE if module.ranks.count > 1 else 0,
        check_val_every_n_epoch=settings.check_val_every_n_epoch,
        callbacks=callbacks,
        logger=loggers or False,
        reload_dataloaders_every_n_epochs=1,
        num_sanity_val_steps=0,
        inference_mode=False,
        enable_checkpointing=False,
        enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
        enable_model_summary=False,
        enable_autolog_hparams=False,  # that would be once a stage, which MLflow refuses
    )
    # Lightning has read no checkpoint of its own, so it is told where the run stands.
    epochs = trainer.fit_loop.epoch_progress
    for count in epochs.current, epochs.total:
        count.load_state_dict(dict.fromkeys(count.state_dict(), counters.epoch))
    trainer.fit_loop.epoch_loop._batches_that_stepped = counters.step  # the step of self.log
    try:
        trainer.fit(module)
    finally:
        # Lightning binds these methods of the module to each callback, which outlives the stage.
        for callback in callbacks:
            for name in "log", "log_dict":
                vars(callback).pop(name, None)
