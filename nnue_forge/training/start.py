"""From the given settings, and any file to resume from, to the settings and model of a stage."""

import logging
import secrets
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from nnue_forge.architecture.shapes import named
from nnue_forge.data_loader.holdout_history import HoldoutHistory
from nnue_forge.model import NNUE
from nnue_forge.nets.files import load
from nnue_forge.support.errors import InputError
from nnue_forge.support.flags import flag_of
from nnue_forge.training import optimizers
from nnue_forge.training.auto_resume import select_run
from nnue_forge.training.data import get_holdout_history
from nnue_forge.training.folder import (
    CHECKPOINTS,
    LAST_CHECKPOINT,
    STATUS,
    RunFolder,
    has_finished,
    root_of,
)
from nnue_forge.training.machine import MachineError, choose_devices
from nnue_forge.training.network import carried_model, continued_model, new_model
from nnue_forge.training.recipes import OF_THE_RUN, Stage, absolute, overridden
from nnue_forge.training.schedules import default_rate
from nnue_forge.training.settings import Settings
from nnue_forge.training.state import RunCounters, TrainingState
from nnue_forge.training.stored_run import StoredRun

log = logging.getLogger("nnue")

# These belong to one command, not to the run.
_NOT_INHERITED = ("resume_from_checkpoint", "max_time", "engine", "default_root_dir")
_DEVICE = ("accelerator", "gpus", "devices", "backend")
_CHECKED_BY_THE_MODEL = ("arch", "features", "l1", "l2", "l3")

LONGEST_DEFAULT_EPOCH = 100_000_000  # positions, as in nnue-pytorch
SHORTEST_DEFAULT_EPOCH = 16  # steps


@dataclass
class Start:
    """What a stage begins with."""

    settings: Settings
    stages: list[Stage]
    model: NNUE
    counters: RunCounters
    state: TrainingState | None = None  # of the stage that is continued
    average: dict[str, Tensor] | None = None  # and its mean of the weights so far
    folder: RunFolder | None = None  # if the run goes on where it was written
    continued: Path | None = None  # the checkpoint
    uncarried: NNUE | None = None  # the net that `model` has only a part of
    ended_by_callback: bool = False  # `auto` has selected a run that a callback finished early
    holdout_history: HoldoutHistory | None = None  # None until the run has opened its data

    @property
    def is_last_stage(self) -> bool:
        return self.counters.stage == len(self.stages) - 1

    def settings_of(self, stage: int) -> Settings:
        if stage == self.counters.stage:
            return self.settings
        shared = {name: getattr(self.settings, name) for name in OF_THE_RUN}
        return _completed(Settings(**self.stages[stage] | shared))

    def fit_epoch_to(self, positions_a_pass: float) -> None:
        """Settle an epoch size that was not given. It is stored as if it had been, and so stays.

        An epoch is never less than one pass, so --gamma takes many passes to lower the rate.
        """
        settings, given = self.settings, self.stages[self.counters.stage]
        if settings.epoch_size:
            return
        positions_a_pass = min(positions_a_pass, LONGEST_DEFAULT_EPOCH)
        steps = max(SHORTEST_DEFAULT_EPOCH, round(positions_a_pass / settings.batch_size))
        size = min(steps * settings.batch_size, LONGEST_DEFAULT_EPOCH)
        # Validation and snapshots go by epochs, and must not take over when those are short.
        fitted: dict[str, Any] = {
            "validation_size": min(settings.validation_size, max(size // 4, 50_000)),
            "network_save_period": max(settings.network_save_period, LONGEST_DEFAULT_EPOCH // size),
        }
        fitted = {name: value for name, value in fitted.items() if name not in given}
        given |= fitted | {"epoch_size": size}
        self.settings = replace(settings, epoch_size=size, **fitted)

    def next_stage(self, model: NNUE) -> "Start":
        """The weights go on; the optimizer, schedules and data start afresh."""
        step, stage = self.counters.step, self.counters.stage + 1
        counters = RunCounters(step, stage, stage_start=step)
        start = Start(self.settings_of(stage), self.stages, model, counters, folder=self.folder)
        return replace(start, holdout_history=self.holdout_history)


def prepare(stages: list[Stage], leader: bool = True) -> Start:
    """`stages` has what this command gives for each stage; one, if it has no recipe."""
    settings = Settings(**stages[0])
    folder, checkpoint = None, settings.resume_from_checkpoint
    is_auto = str(checkpoint).lower() == "auto"
    is_same_run = False
    if is_auto:
        folder, checkpoint, is_same_run = _resolve_auto(stages, leader)

    source = checkpoint or settings.resume_from_model
    given = named(settings.arch) if settings.arch else None
    stored = load(Path(source).expanduser(), given, whole_run=bool(checkpoint)) if source else None
    state = TrainingState.of(stored, Path(checkpoint)) if stored and checkpoint else None
    if checkpoint and not is_auto and (model_path := settings.resume_from_model):
        # A recipe that is given again still names the net that its run began from.
        origin = state.settings.resume_from_model if state else None
        if origin != str(Path(model_path).expanduser().absolute()):
            raise InputError("give --resume-from-checkpoint or --resume-from-model, not both")
    if stored and state and checkpoint:
        log.info(f"Continuing {checkpoint} at step {state.place.step:,}")
        command_stages = stages
        settings, stages = _resumed(state, stages, Path(checkpoint))
    else:
        stages = [stage | optimizers.implied_by(stage) for stage in stages]
        settings = Settings(**stages[0])
        if source:
            log.info(f"Starting from the weights of {source}, with a fresh optimizer")
    if settings.seed is None:
        settings = replace(settings, seed=secrets.randbelow(2**31))
    settings = _completed(settings)

    uncarried = None
    if not stored:
        model = new_model(settings)
    elif state:
        model = continued_model(settings, stored, str(source))
        if not is_same_run:
            _validate_overrides(StoredRun(stored, state), command_stages, str(source))
    else:
        model, uncarried = carried_model(settings, stored, str(source))
    arch = model.arch
    sizes: dict[str, Any] = {"l1": arch.width, "l2": arch.l2, "l3": arch.l3}
    settings = replace(settings, arch=arch.name, features=model.feature_name, **sizes)
    stages = [absolute(stage) for stage in stages]
    start = Start(settings, stages, model, RunCounters(), folder=folder, uncarried=uncarried)
    if state:
        start.model = NNUE(model.arch, state.weights)
        start.counters, start.state = state.place, state
        start.holdout_history = get_holdout_history(state, settings)
        start.continued = Path(str(checkpoint))
        start.ended_by_callback = is_same_run and _was_ended_by_callback(start, state)
        start.average = model.tensors() if state.place.averaged else None
    for stage in range(start.counters.stage, len(stages)):
        if start.settings_of(stage).max_epochs is None and stage < len(stages) - 1:
            raise InputError(f"stage {stage + 1} needs max_epochs, or the next would never begin")
    return start


def _format_flags(names: set[str]) -> str:
    return ", ".join(map(flag_of, sorted(names)))


def _resolve_auto(stages: list[Stage], leader: bool) -> tuple[RunFolder | None, str | None, bool]:
    """Return the directory to continue in, the checkpoint, and whether the settings are its own."""
    root = Path(Settings(**stages[0]).default_root_dir).expanduser()
    selection = select_run(root, stages)
    run, folder = selection.directory, None
    if leader:
        RunFolder.refuse_if_starting(root)
        folder = RunFolder(run) if run else None
    if folder and selection.differences:  # its settings.toml has to remain true of its steps
        folder.close()
        folder = None
    if not run and selection.differences:
        flags = _format_flags(selection.differences)
        log.info(f"Starting a new run: the newest run in {root} differs in {flags}")
    checkpoint = str(run / CHECKPOINTS / LAST_CHECKPOINT) if run else None
    return folder, checkpoint, not selection.differences


def _validate_overrides(run: StoredRun, given: list[Stage], checkpoint: str) -> None:
    """A trained net must not be saved under training settings that no step has used."""
    if not (run.state.place.step and run.has_no_steps_left(given)):
        return
    if changed := run.find_changed_settings(given) - {"validation_data", "validation_size"}:
        raise InputError(
            f"{checkpoint}: the run has completed its epochs, so no step would use the new"
            f" {_format_flags(changed)}; raise --max-epochs above {run.state.place.epoch}, or use"
            " --resume-from-model"
        )


def _was_ended_by_callback(start: Start, state: TrainingState) -> bool:
    """Return whether the run is finished short of a length that this command leaves unchanged."""
    run, stored = Path(str(start.continued)).parents[1], state.settings
    reached_end = state.place.stage == len(state.stages) - 1 and stored.ends_after(
        state.place.epoch
    )
    same_length = start.settings.max_epochs == stored.max_epochs
    return same_length and not reached_end and (run / STATUS).exists() and has_finished(run)


def _completed(settings: Settings) -> Settings:
    settings.check()
    return replace(settings, lr=default_rate(settings)) if settings.lr is None else settings


def _defaults(*names: str) -> dict[str, Any]:
    return {name: getattr(Settings, name) for name in names}


def _given_before(state: TrainingState) -> list[Stage]:
    """For a run of version 0.2.0, with the defaults that its later stages would have had."""
    if state.fitted_defaults:
        return state.stages
    stages: list[Stage] = [{"epoch_size": LONGEST_DEFAULT_EPOCH} | stage for stage in state.stages]
    if state.settings.resume_from_model:
        for stage in stages[state.place.stage + 1 :]:
            stage.setdefault("lr", default_rate(replace(Settings(**stage), resume_from_model=None)))
    return stages


def _resumed(
    state: TrainingState, given: list[Stage], checkpoint: Path
) -> tuple[Settings, list[Stage]]:
    before, stage = state.settings, state.place.stage
    if not state.fitted_defaults:  # version 0.2.0 evened out the piece counts of any data
        before = replace(
            before, piece_count_skipping=before.as_on_large_data().piece_count_skipping
        )
    if len(given) == 1:
        given = given * len(state.stages)
    if len(given) <= stage:
        raise InputError(f"{checkpoint}: it is in stage {stage + 1}, which the recipe lacks")
    earlier = _given_before(state) + [{}] * len(given)
    stages = [overridden(old, new) for old, new in zip(earlier, given, strict=False)]

    reset = _defaults(*_NOT_INHERITED, *_CHECKED_BY_THE_MODEL)
    if "gpus" in given[stage]:
        reset |= _defaults("accelerator")
    if root := root_of(checkpoint):
        reset["default_root_dir"] = str(root)
    settings = Settings(**overridden(vars(before) | reset, given[stage]))
    if "lr" not in stages[stage] and settings.batch_size != before.batch_size:
        growth = default_rate(settings) / default_rate(before)
        settings = replace(settings, lr=float(f"{(before.lr or 0) * growth:.3g}"))
    try:
        choose_devices(settings)
    except MachineError:  # the checkpoint has moved to another machine
        dropped = _defaults(*(name for name in _DEVICE if name not in given[stage]))
        settings, stages = replace(settings, **dropped), [stage | dropped for stage in stages]

    for name in "seed", "optimizer_name", "pnm_active":
        if getattr(settings, name) != getattr(before, name):
            raise InputError(
                f"{checkpoint}: the run's {flag_of(name)} is {getattr(before, name)} and cannot"
                " change; for a new run from its weights, use --resume-from-model"
            )
    for name, now in absolute(vars(settings)).items():
        unreported = (*_NOT_INHERITED, *_CHECKED_BY_THE_MODEL, "resume_from_model")
        if name not in unreported and now != getattr(before, name):
            log.info(f"Changed {flag_of(name)} from {getattr(before, name)} to {now}")
    return settings, stages
