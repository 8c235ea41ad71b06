"""Sorts the losses of runs into panels. Only losses with the same definition share a panel."""

import itertools
import os
from dataclasses import dataclass, field, fields
from typing import Any

from nnue_forge.data_loader.filters import Filters
from nnue_forge.training import schedules
from nnue_forge.training.best import FINAL_LAMBDA_LOSS
from nnue_forge.training.history import Row, Run
from nnue_forge.training.settings import Settings
from nnue_forge.training.settings.loss import LossSettings

Curve = list[tuple[float, float]]  # positions, and the loss or Elo after them
Definition = dict[str, Any]  # the settings that determine the value of a loss for a given net

_VALIDATION_METRICS = [FINAL_LAMBDA_LOSS, "val_loss"]
_LOSS_SETTINGS = [setting.name for setting in fields(LossSettings)]
_LAMBDA_SETTINGS = [name for name in _LOSS_SETTINGS if "lambda" in name]
_JITTER_SETTINGS = [name for name in _LAMBDA_SETTINGS if "jitter" in name]
_MEASURE_SETTINGS = [
    *("teacher", "teacher_engine"),
    # Value focus changes only gradients, and random skipping leaves the distribution as it is.
    *(name for name in _LOSS_SETTINGS if name not in _LAMBDA_SETTINGS and "focus" not in name),
    *(setting.name for setting in fields(Filters) if setting.name != "random_fen_skipping"),
]


@dataclass
class LossPanel:
    definition: Definition
    title: str
    # One curve for each sequence of consecutive rows of one stage.
    curves: dict[Run, list[Curve]] = field(default_factory=dict)


def _define_lambda(settings: Settings, metric: str) -> Definition:
    names = [] if metric in _VALIDATION_METRICS else _JITTER_SETTINGS
    if settings.has_teacher:
        return {}
    if metric == FINAL_LAMBDA_LOSS or not schedules.has_lambda_schedule(settings):
        definition = {"lambda_": schedules.final_lambda(settings)}
        return definition | {name: getattr(settings, name) for name in names}
    names = [name for name in _LAMBDA_SETTINGS if name in names or name not in _JITTER_SETTINGS]
    if settings.start_lambda is not None:
        names.remove("lambda_")
    if settings.lambda_schedule_steps < 0:  # the ramp spans the stage
        names += ["max_epochs", "epoch_size"]
    return {name: getattr(settings, name) for name in names}


def _define_loss(settings: Settings, metric: str) -> Definition:
    definition = {name: getattr(settings, name) for name in _MEASURE_SETTINGS}
    definition |= _define_lambda(settings, metric)
    if metric not in _VALIDATION_METRICS:
        definition |= {"data": settings.training_paths, "data_weights": settings.data_weights}
    else:
        paths = settings.validation_paths
        definition |= {"validation_data": paths} if paths else {"data": settings.training_paths}
        # Two significant digits, because the default size varies slightly with the batch size.
        definition["validation_size"] = int(float(f"{settings.validation_size:.2g}"))
    return definition


def _select_training_metric(run: Run) -> str:
    """Return the loss by epoch or, for a short run, the one that is logged more often."""
    epoch_count = sum("train_loss_epoch" in row.losses for row in run.rows)
    return "train_loss_epoch" if epoch_count >= 10 else "train_loss"


def _add_curves(panels: list[LossPanel], title: str, run: Run, metrics: list[str]) -> None:
    """Each row contributes the first of `metrics` that it has."""

    def get_key(row: Row) -> tuple[int, Settings, str]:
        return row.stage, run.get_settings(row), next(filter(row.losses.__contains__, metrics))

    previous = None
    rows = [row for row in run.rows if row.losses.keys() & metrics]
    for (stage, settings, metric), group in itertools.groupby(rows, get_key):
        definition = _define_loss(settings, metric)
        if not (panel := next((p for p in panels if p.definition == definition), None)):
            panels.append(panel := LossPanel(definition, title))
        curves = panel.curves.setdefault(run, [])
        if previous != (stage, definition):
            curves.append([])
        curves[-1] += [(row.positions, row.losses[metric]) for row in group]
        previous = stage, definition


def _format_values(name: str, panels: list[LossPanel]) -> list[str]:
    """Return each panel's text for one setting; paths lose the directory that all share."""
    values = [panel.definition.get(name) for panel in panels]
    items = [value if isinstance(value, tuple) else (value,) for value in values]
    paths = [item for group in items for item in group if str(item).startswith("/")]
    prefix = os.path.commonpath(list(map(os.path.dirname, paths))) + "/" if paths else ""
    texts = (" ".join(str(item).removeprefix(prefix) for item in group) for group in items)
    return [
        f"{name.rstrip('_')}={text}" if value not in (None, ()) else ""
        for value, text in zip(values, texts, strict=True)
    ]


def _append_differences_to_titles(panels: list[LossPanel]) -> None:
    labels: list[list[str]] = [[] for _ in panels]
    for name in dict.fromkeys(name for panel in panels for name in panel.definition):
        default = getattr(Settings, name)
        if len({panel.definition.get(name, default) for panel in panels}) > 1:
            for label, text in zip(labels, _format_values(name, panels), strict=True):
                label += [text] if text else []
    for panel, label in zip(panels, labels, strict=True):
        panel.title += f" with {', '.join(label)}" if label else ""


def build_loss_panels(runs: list[Run]) -> list[LossPanel]:
    """Return the panels of the training loss, then those of the loss that selects best.nnue."""
    training: list[LossPanel] = []
    validation: list[LossPanel] = []
    for run in runs:
        _add_curves(training, "Training loss", run, [_select_training_metric(run)])
        _add_curves(validation, "Validation loss", run, _VALIDATION_METRICS)
    for panels in training, validation:
        _append_differences_to_titles(panels)
    return (training or [LossPanel({}, "Training loss")]) + validation
