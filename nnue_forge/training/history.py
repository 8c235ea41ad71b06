"""Reads training runs from outside, also while they go on: their logs and their nets."""

import csv
import math
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import naming
from nnue_forge.support.text import open_text
from nnue_forge.training import best
from nnue_forge.training.folder import (
    BEST_NET,
    CHECKPOINTS,
    METRICS,
    RUNS,
    SETTINGS,
    SNAPSHOT,
    STAGE,
    has_finished,
    read_parent_name,
    versions_in,
)
from nnue_forge.training.recipes import load_recipe
from nnue_forge.training.settings import Settings

LARGEST_METRICS = 1 << 30
_LOSSES = ("train_loss", "train_loss_epoch", "val_loss", best.FINAL_LAMBDA_LOSS)


@dataclass(frozen=True)
class Row:
    step: int
    epoch: int
    losses: dict[str, float]
    stage: int = 0
    positions: int = 0


@dataclass(frozen=True)
class Snapshot:
    path: Path
    step: int


def _rows(path: Path) -> list[Row]:
    """Lines that were cut short, and losses that are not finite, are passed over."""
    if not path.exists():
        return []
    if path.stat().st_size > LARGEST_METRICS:
        raise InputError(f"{path}: a log has to be under 1 GiB")
    rows = []
    with open_text(path, errors="replace") as file:
        lines = csv.reader(file)
        try:
            names = [name.strip().lower() for name in next(filter(any, lines), [])]
            if names and not {"epoch", "step"} <= set(names):
                raise ValueError("the columns epoch and step are missing")
            for cells in lines:
                row = dict(zip(names, cells, strict=False))
                if len(cells) >= len(names) and row["step"].strip():
                    losses = {n: float(row[n]) for n in _LOSSES if row.get(n, "").strip()}
                    finite = {name: x for name, x in losses.items() if math.isfinite(x)}
                    rows.append(Row(int(row["step"]), int(row["epoch"]), finite))
        except (ValueError, csv.Error) as error:
            raise InputError(f"{path}: line {lines.line_num}: {error}") from error
    return sorted(rows, key=lambda row: row.step)


def losses_in(folder: Path) -> dict[str, dict[int, float]]:
    """Each loss that a run's own log has, by step."""
    rows = _rows(folder / METRICS)
    losses = {name: {r.step: r.losses[name] for r in rows if name in r.losses} for name in _LOSSES}
    if not losses[best.FINAL_LAMBDA_LOSS]:
        del losses[best.FINAL_LAMBDA_LOSS]
    return losses


def _snapshots(folder: Path) -> list[Snapshot]:
    paths = (folder / CHECKPOINTS).glob("epoch=*.nnue")
    names = ((path, SNAPSHOT.fullmatch(path.stem)) for path in paths)
    return [Snapshot(path, int(name[1])) for path, name in names if name]


class Run:
    """A folder version_N, with what led up to it in the folders that it was resumed from."""

    def __init__(self, folder: Path, earlier: list["Run"]) -> None:
        self.folder = folder
        recipe = load_recipe(folder / SETTINGS)
        self.architectures = recipe.architectures
        with naming(folder / SETTINGS):
            self.stages = [Settings(**stage) for stage in recipe.stages]
        own = _rows(folder / METRICS)
        self.begins = own[0].step if own else math.inf
        name = read_parent_name(folder)
        self.parent = next((run for run in earlier if run.folder.name == name), None)
        self.rows: list[Row] = []
        if self.parent:
            self.rows = [row for row in self.parent.rows if row.step < self.begins]
        for row in own:
            self.rows.append(self._with_stage(row))

    def _with_stage(self, row: Row) -> Row:
        """The row with its stage and its count of positions, which the log lacks."""
        last = len(self.stages) - 1
        if self.rows:
            before = self.rows[-1]
            anew = row.epoch < before.epoch + ("train_loss_epoch" in before.losses)
            # A stage's first row has the step at which the stage before it ended.
            repeated = row.step == before.step and "train_loss_epoch" in row.losses
            stage = min(before.stage + 1, last) if anew and not repeated else before.stage
        else:
            lengths = [(s.max_epochs or 0) * s.steps_per_epoch for s in self.stages[:last]]
            stage = sum(end < row.step for end in accumulate(lengths))
            positions = sum(
                n * s.batch_size for n, s in zip(lengths[:stage], self.stages, strict=False)
            )
            before = Row(sum(lengths[:stage]), 0, {}, stage, positions)
        positions = before.positions + (row.step - before.step) * self.stages[stage].batch_size
        return Row(row.step, row.epoch, row.losses, stage, positions)

    def get_settings(self, row: Row) -> Settings:
        """Return the settings under which `row` was logged, which may be a parent run's."""
        if self.parent and row.step < self.begins:
            return self.parent.get_settings(row)
        return self.stages[row.stage]

    def positions(self, step: int) -> float:
        steps = [0, *(row.step for row in self.rows)]
        logged = np.interp(step, steps, [0, *(row.positions for row in self.rows)])
        return float(logged) + max(0, step - steps[-1]) * self.stages[-1].batch_size

    @property
    def finished(self) -> bool:
        return has_finished(self.folder)

    def snapshots(self) -> list[Snapshot]:
        """With the nets that ended a stage, oldest first."""
        found = _snapshots(self.folder)
        for stage, step in {row.stage: row.step for row in self.rows}.items():
            if (path := self.folder / CHECKPOINTS / f"{STAGE.format(stage + 1)}.nnue").exists():
                found.append(Snapshot(path, step))
        if self.parent:
            found += [net for net in self.parent.snapshots() if net.step < self.begins]
        return sorted(found, key=lambda net: net.step)

    def final_nets(self) -> list[Snapshot]:
        """The last and the best. The last's step is the log's, which may be a few seconds off."""
        checkpoints = self.folder / CHECKPOINTS
        nets = [Snapshot(checkpoints / "last.nnue", self.rows[-1].step if self.rows else 0)]
        if score := best.recorded(checkpoints):
            nets.append(Snapshot(checkpoints / BEST_NET, score.step))
        return [net for net in nets if net.path.exists()]


def _versions(folder: Path) -> list[Path]:
    paths = (folder / f"version_{number}" for number in versions_in(folder))
    return [path for path in paths if (path / SETTINGS).exists()]


def _read(folders: list[Path]) -> list[Run]:
    runs: list[Run] = []
    for folder in folders:
        runs.append(Run(folder, runs))
    return runs


def runs_in(path: Path) -> list[Run]:
    """`path` is a folder of roots, a root, its lightning_logs, a version_N, or its checkpoints."""
    if path.resolve().name == CHECKPOINTS:
        path = path.parent if path.name == CHECKPOINTS else path.resolve().parent
    if (path / SETTINGS).exists():
        siblings = _versions(path.parent if path.name.startswith("version_") else path / "..")
        place = next((i for i, other in enumerate(siblings) if other.samefile(path)), 0)
        return _read([*siblings[:place], path])[-1:]
    runs = _read(_versions(path / RUNS) or _versions(path))
    if not runs:
        return [run for logs in sorted(path.glob(f"*/{RUNS}")) for run in runs_in(logs)]
    # A parent is part of its child, unless it went on to a snapshot of its own.
    within = [
        run.parent
        for run in runs
        if run.parent and all(net.step < run.begins for net in _snapshots(run.parent.folder))
    ]
    return [run for run in runs if run not in within]


def require_runs(path: Path) -> list[Run]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not (runs := runs_in(path)):
        raise InputError(f"{path}: not a run's folder: neither it nor a version_N has {SETTINGS}")
    return runs
