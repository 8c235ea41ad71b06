"""Selects the run of a root directory that `--resume-from-checkpoint auto` continues."""

from dataclasses import dataclass, field
from pathlib import Path

from nnue_forge.nets.files import load
from nnue_forge.support.errors import InputError
from nnue_forge.training import optimizers
from nnue_forge.training.folder import (
    CHECKPOINTS,
    LAST_CHECKPOINT,
    SETTINGS,
    STATUS,
    has_finished,
    read_parent_name,
    run_folders,
)
from nnue_forge.training.recipes import Stage, read_recipe
from nnue_forge.training.state import TrainingState
from nnue_forge.training.stored_run import (
    StoredRun,
    find_changed_values,
    has_data_source,
    has_teacher,
)


@dataclass(frozen=True)
class RunSelection:
    directory: Path | None = None  # None: the command starts a new run
    # The settings that differ from `directory`'s or, for a new run, from the newest run's.
    differences: set[str] = field(default_factory=set)


def _list_resumable_runs(root: Path) -> list[Path]:
    """Return the runs that have a checkpoint and that no other continues, newest first."""
    runs = [run for run in run_folders(root) if (run / CHECKPOINTS / LAST_CHECKPOINT).exists()]
    parent_names = set(map(read_parent_name, runs))
    return [run for run in reversed(runs) if run.name not in parent_names]


def _read_first_stage(run: Path) -> Stage:
    return read_recipe(run / SETTINGS)[0] if (run / SETTINGS).exists() else {}


def _load_run(run: Path) -> StoredRun:
    checkpoint = run / CHECKPOINTS / LAST_CHECKPOINT
    stored = load(checkpoint, whole_run=True)
    if not (state := TrainingState.of(stored, checkpoint)):
        raise InputError(f"{checkpoint}: it has only weights; give it to --resume-from-model")
    return StoredRun(stored, state)


def _has_initial_model(run: Path, model: str) -> bool:
    origin = _read_first_stage(run).get("resume_from_model")
    if origin is None and not (run / STATUS).exists():
        raise InputError(
            f"{run}: this run does not record which net it began from; to go on with it, leave out"
            " --resume-from-model, and for a new run, choose another --default-root-dir"
        )
    if origin and "?" in origin:  # settings.toml has this character for bytes that are not UTF-8
        origin = _load_run(run).state.settings.resume_from_model
    return origin is not None and Path(origin).resolve() == Path(model).expanduser().resolve()


def _compare_with_run(run: Path, given: list[Stage]) -> tuple[set[str], set[str]]:
    """Return the settings that rule `run` out, and those that the command would inherit from it."""
    first_stage = _read_first_stage(run)
    if first_stage and (changed := find_changed_values(given[0], first_stage)):
        return changed, set()  # without reading the checkpoint, which may have gigabytes
    stored_run = _load_run(run)
    if (changed := stored_run.find_changed_settings(given)) or not has_data_source(given):
        return changed, set()
    omitted = stored_run.find_omitted_settings(given)
    # With a length of its own and no step left to take, a command that omits settings of the run
    # can only ask for a run without them. `nnue distill` derives its length from max_time.
    has_length = "max_epochs" in given[-1] or (has_teacher(given[0]) and "max_time" in given[0])
    if omitted and has_length and stored_run.has_no_steps_left(given):
        return omitted, set()
    return set(), omitted


def select_run(root: Path, given: list[Stage]) -> RunSelection:
    """Prefer a run whose settings are all given, then an unfinished one, then the newest.

    Nothing is locked or written, so all ranks can call this.
    """
    given = [stage | optimizers.implied_by(stage) for stage in given]
    runs = _list_resumable_runs(root)
    if model := given[0].get("resume_from_model"):
        runs = [run for run in runs if _has_initial_model(run, model)]
    differences, partial_matches = {}, []
    for run in sorted(runs, key=has_finished):
        differences[run], omitted = _compare_with_run(run, given)
        if omitted:
            partial_matches.append(run)
        elif not differences[run]:
            return RunSelection(run)
    if partial_matches:
        return RunSelection(partial_matches[0])
    if not runs:
        return RunSelection()
    # A command without data cannot start a run, so its settings override those of the newest.
    return RunSelection(None if has_data_source(given) else runs[0], differences[runs[0]])
