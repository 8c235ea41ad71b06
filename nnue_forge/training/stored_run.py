"""Compares a command with the run that a checkpoint belongs to."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from nnue_forge.nets.files import Stored
from nnue_forge.support.errors import InputError
from nnue_forge.training.data import get_holdout_history
from nnue_forge.training.network import continued_model
from nnue_forge.training.ranks import Ranks
from nnue_forge.training.recipes import Stage, absolute, overridden
from nnue_forge.training.settings import OPERATIONAL, Settings
from nnue_forge.training.settings.distillation import DISTILL_DEFAULTS, FINITE_DISTILL_DEFAULTS
from nnue_forge.training.state import TrainingState
from nnue_forge.training.taught_data import open_data

_SHAPE = {"arch", "engine", "features", "l1", "l2", "l3"}
_DATA = {"data", "validation_data"}
_TEACHER = {"teacher", "teacher_engine", "teacher_arch"}
_PATHS = _DATA | _TEACHER | {"resume_from_model", "ls_remap_data"}
# A checkpoint stores these as if the command had given them, also where the run derived them.
_DERIVED = {"seed", "epoch_size", "validation_size"}


def has_teacher(given: Stage) -> bool:
    return bool(given.get("teacher") or given.get("teacher_engine"))


def has_data_source(given: list[Stage]) -> bool:
    """Return whether the command names data or a teacher, and so can start a run."""
    return any(stage.get("data") or has_teacher(stage) for stage in given)


def find_changed_values(given: Stage, stored: Stage) -> set[str]:
    """Return the settings that differ, of those that can be compared without opening a file."""
    return {
        name
        for name in given.keys() - OPERATIONAL - _SHAPE - _PATHS
        if given[name] != stored.get(name, getattr(Settings, name))
        and (name, given[name]) not in (("seed", None), ("lr", None), ("epoch_size", 0))
    }


def _resolve_paths(value: tuple[str, ...] | str | None) -> list[str]:
    return [os.path.realpath(path) for path in ([value] if isinstance(value, str) else value or ())]


def _have_same_names(paths: tuple[str, ...], others: tuple[str, ...]) -> bool:
    return [Path(path).name for path in paths] == [Path(path).name for path in others]


@dataclass(frozen=True)
class StoredRun:
    stored: Stored
    state: TrainingState

    def _pair_stages(self, given: list[Stage]) -> list[tuple[Stage, Stage]]:
        """Return the command's and the run's given settings for each stage that has begun."""
        begun = self.state.stages[: self.state.place.stage + 1]
        given = given * len(begun) if len(given) == 1 else given
        return [(absolute(new), absolute(old)) for new, old in zip(given, begun, strict=False)]

    def find_changed_settings(self, given: list[Stage]) -> set[str]:
        """Return the settings that the command gives, and for which the run has other values."""
        pairs = self._pair_stages(given)
        current, stored = pairs[-1][0], pairs[-1][1] | absolute(vars(self.state.settings))
        changed: set[str] = set()
        moved: set[str] = set()  # other paths with the same file names
        for new, old in [*pairs[:-1], (current, stored)]:
            changed |= find_changed_values(new, old)
            for name in new.keys() & (_DATA | {"ls_remap_data"}):
                if _resolve_paths(new[name]) != _resolve_paths(old.get(name)):
                    is_moved = name in _DATA and _have_same_names(new[name], old.get(name, ()))
                    (moved if is_moved else changed).add(name)
        if has_data_source([current]) and has_teacher(current) != has_teacher(stored):
            changed.add("teacher")
        changed = changed or self._find_changed_shape(current, pairs[-1][1])
        if not changed and (moved or has_teacher(current)) and not self._has_same_data(current):
            changed = moved or {"teacher"}
        return changed

    def _find_changed_shape(self, given: Stage, stored: Stage) -> set[str]:
        names = {name for name in given.keys() & _SHAPE if given[name] != stored.get(name)}
        if ".toml" in str(given.get("arch")).lower():  # the file may have been edited
            names.add("arch")
        if names:
            try:
                continued_model(Settings(**given), self.stored, "")
            except InputError:
                return names
        return set()

    def _has_same_data(self, given: Stage) -> bool:
        """Compare by content: data may be copied elsewhere, and a teacher may be overwritten."""
        stored = vars(self.state.settings)
        if has_teacher(given):
            stored = stored | {"teacher": None, "teacher_engine": None}
        settings = Settings(**overridden(stored, given))
        if settings.has_teacher:
            settings = replace(settings, validation_size=0)  # not part of the identity, and slow
        history = get_holdout_history(self.state, settings)
        data = open_data(settings, Ranks(torch.device("cpu")), history)
        return data.identity == self.state.data_identity

    def find_omitted_settings(self, given: list[Stage]) -> set[str]:
        """Return the non-default settings of the run that the command does not give."""
        defaults = vars(Settings())
        if self.state.settings.has_teacher:
            defaults |= DISTILL_DEFAULTS | FINITE_DISTILL_DEFAULTS
        return {
            name
            for new, old in self._pair_stages(given)
            for name in old.keys() - new.keys() - OPERATIONAL - _DERIVED - _TEACHER
            if old[name] not in (defaults[name], getattr(Settings, name))
        }

    def has_no_steps_left(self, given: list[Stage]) -> bool:
        """Return whether the run has reached the end that it would have under the command."""
        counters = self.state.place
        stage_count = len(given) if len(given) > 1 else len(self.state.stages)
        max_epochs = given[-1].get("max_epochs", self.state.settings.max_epochs)
        is_last_stage = counters.stage >= stage_count - 1
        return is_last_stage and max_epochs is not None and counters.epoch >= max_epochs
