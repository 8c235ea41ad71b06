"""Every setting of a run, declared once: Annotated[type, help, Within(least, most)].

Flags, the checkpoint and the flag reference all come from here. Each class is a group of flags.
"""

from dataclasses import dataclass, fields
from typing import Annotated

from nnue_forge.data_loader.filters import Filters
from nnue_forge.data_loader.settings import DataSettings
from nnue_forge.support.errors import InputError
from nnue_forge.support.flags import HUGE
from nnue_forge.support.validation import Within
from nnue_forge.training.settings.loss import LossSettings
from nnue_forge.training.settings.machine import MachineSettings
from nnue_forge.training.settings.network import NetworkSettings
from nnue_forge.training.settings.optimizer import OptimizerSettings


@dataclass(frozen=True)
class _DataSettings(DataSettings):
    """Data"""

    epoch_size: Annotated[
        int, "positions an epoch; 0 is one pass over the data, up to 100 million", Within(0, HUGE)
    ] = 0
    teacher: Annotated[
        str | None, "a net that makes and labels the positions; DATA then only starts its games"
    ] = None
    teacher_arch: Annotated[str | None, "the teacher's description, if it is a raw net"] = None
    teacher_engine: Annotated[str | None, "a Stockfish binary whose own net is the teacher"] = None

    @property
    def has_teacher(self) -> bool:
        return bool(self.teacher or self.teacher_engine)


@dataclass(frozen=True)
class RunSettings:
    """Run"""

    default_root_dir: Annotated[str, "where runs are written"] = "logs"
    resume_from_checkpoint: Annotated[
        str | None, "continue this .ckpt; 'auto' continues this command's run, or starts it"
    ] = None
    max_epochs: Annotated[int | None, "epochs in all; unset, until stopped", Within(0, HUGE)] = None
    max_time: Annotated[str | None, "save and stop after [[[DD:]HH:]MM:]SS of this command"] = None
    check_val_every_n_epoch: Annotated[int, "epochs between validations", Within(1, HUGE)] = 1
    network_save_period: Annotated[int, "epochs between snapshots; 0 is none", Within(-1, HUGE)] = (
        20
    )
    save_top_k: Annotated[
        int, "the newest snapshots that keep their .ckpt; -1 is all", Within(-1, HUGE)
    ] = 3
    checkpoint_interval: Annotated[
        float, "the most seconds between writes of last.ckpt", Within(0.01, 1e9)
    ] = 120.0
    progress_bar_refresh_rate: Annotated[
        int, "the fewest steps between progress updates; 0 shows only epochs", Within(0, HUGE)
    ] = 1


# The machine, the length and the saving of a run, as opposed to what it learns.
OPERATIONAL = {field.name for group in (MachineSettings, RunSettings) for field in fields(group)}


@dataclass(frozen=True)
class Settings(
    MachineSettings,
    RunSettings,
    OptimizerSettings,
    LossSettings,
    Filters,
    NetworkSettings,
    _DataSettings,
):
    def check(self) -> None:
        """Refuse settings that are each in range but make no sense together."""
        ramp, endless = self.start_lambda is not None, self.max_epochs is None
        weights = len(self.data_weights)
        for wrong, message in (
            (not self.data and not self.has_teacher, "no training data is given; see --help"),
            (self.teacher and self.teacher_engine, "give --teacher or --teacher-engine, not both"),
            (
                self.has_teacher and (self.validation_data or self.data_weights),
                "with a teacher, there is no --validation-data and no --data-weights",
            ),
            (
                weights not in (0, len(self.training_paths)),
                "--data-weights needs one number for each training path",
            ),
            (
                ramp != (self.end_lambda is not None),
                "give both --start-lambda and --end-lambda, or neither",
            ),
            (
                self.lambda_schedule_steps == 0,
                "--lambda-schedule-steps: 0 is no length; -1 is the whole run",
            ),
            (
                ramp and endless and self.lambda_schedule_steps < 0,
                "--start-lambda needs --max-epochs or --lambda-schedule-steps",
            ),
            (
                self.lambda_cycle_delta and self.lambda_schedule_steps < 0,
                "--lambda-cycle-delta needs --lambda-schedule-steps",
            ),
            (self.anneal and endless, "--anneal needs --max-epochs"),
            (
                self.lr_schedule != "step" and (endless or not self.final_lr),
                f"--lr-schedule {self.lr_schedule} needs --max-epochs, and a --final-lr above 0",
            ),
            (
                self.lr_schedule == "step" and self.final_lr is not None,
                "--final-lr needs --lr-schedule cosine, linear or exponential",
            ),
        ):
            if wrong:
                raise InputError(message)

    def ends_after(self, epochs: int) -> bool:
        return self.max_epochs is not None and epochs >= self.max_epochs

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.epoch_size // self.batch_size)
