"""The loss and Elo curves of runs, over the positions that they have trained on."""

import itertools
import logging
import math
import os
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from nnue_forge.match.elo import Rating
from nnue_forge.match.pgn import printable
from nnue_forge.match.results import (
    FOLDER,
    SUFFIX,
    Heading,
    PairCounts,
    fingerprint,
    read_heading,
    read_pairs,
)
from nnue_forge.plot.file import literal
from nnue_forge.plot.loss_panels import Curve, LossPanel, build_loss_panels
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import digest_of
from nnue_forge.training.history import Run, require_runs
from nnue_forge.training.seeds import joined, seed_groups

log = logging.getLogger("nnue")

MOST_RUNS = 40  # ten colours in four kinds of line
FEW_POINTS = 40  # up to so many get a marker each
MAX_PANELS = 100  # a taller figure would exceed the limits of the image formats


@dataclass(frozen=True)
class _Match:
    path: Path
    heading: Heading
    step: int


def _labels(runs: list[Run]) -> list[str]:
    """A label for each run: its folder, without the start that all share."""
    paths = [Path(os.path.abspath(run.folder)) for run in runs]
    roots = [p.parents[1] if p.parent.name == "lightning_logs" else p for p in paths]
    common = Path(os.path.commonpath([root.parent for root in roots]))
    return [
        str(root.relative_to(common) / (path.name if roots.count(root) > 1 else ""))
        for path, root in zip(paths, roots, strict=True)
    ]


def _is_stale(folder: Path, heading: Heading) -> bool:
    """Whether the snapshot has been overwritten. An earlier last.nnue is still part of the run."""
    net = folder / "checkpoints" / heading.file
    if net.stem == "last" or not net.exists() or net.stat().st_mtime_ns == heading.modified:
        return False
    return digest_of(net) != heading.net


def _matches(run: Run) -> dict[str, list[_Match]]:
    """The results files of a run and its parents, by the fingerprint of their conditions."""
    found: dict[str, list[_Match]] = {}
    part: Run | None = run
    end = math.inf
    while part:
        for path in (part.folder / FOLDER).glob(f"*{SUFFIX}"):
            heading = read_heading(path)
            step = heading.step
            if step is not None and step < end and not _is_stale(part.folder, heading):
                found.setdefault(fingerprint(heading.conditions), []).append(
                    _Match(path, heading, step)
                )
        end, part = min(end, part.begins), part.parent
    return found


def _comparable(runs: list[Run], labels: list[str]) -> list[list[_Match]]:
    """Each run's matches under the conditions that most runs share; of those, the latest."""
    found = [_matches(run) for run in runs]

    def merit(key: str) -> tuple[int, float]:
        times = [match.path.stat().st_mtime for each in found for match in each.get(key, [])]
        return sum(key in each for each in found), max(times)

    chosen = max({key for each in found for key in each}, key=merit, default="")
    for label, each in zip(labels, found, strict=True):
        if each and chosen not in each:
            log.warning(
                f"{printable(label)}: its Elo is left out, being from another baseline, engine,"
                " book or limit; give all runs to one `nnue match`"
            )
    return [sorted(each.get(chosen, []), key=lambda match: match.step) for each in found]


def _draw_loss(axes: Axes, stages: list[Curve], style: dict[str, Any]) -> Curve:
    points = [point for stage in stages for point in stage]
    marker = "o" if len(points) <= FEW_POINTS else ""
    for stage in stages:
        axes.plot(*zip(*stage, strict=True), marker=marker if len(stage) > 1 else "o", **style)
    return points


def _past_the_start(curve: Curve) -> list[float]:
    """The losses that the axis has to show: not the steep start of a long run."""
    return [loss for _, loss in curve[len(curve) // 30 if len(curve) > FEW_POINTS else 0 :]]


def _draw_mean(axes: Axes, seeds: list[Curve], style: dict[str, Any]) -> None:
    """With a band from the lowest seed to the highest, as far as all have come."""
    if not all(seeds):
        return
    first, last = max(curve[0][0] for curve in seeds), min(curve[-1][0] for curve in seeds)
    x = sorted({x for curve in seeds for x, _ in curve if first <= x <= last})
    y = np.array([np.interp(x, *np.array(curve).T) for curve in seeds])
    (mean,) = axes.plot(x, y.mean(0), marker="o" if len(x) == 1 else "", **style)
    mean.set_linewidth(2)
    axes.fill_between(x, y.min(0), y.max(0), color=style["color"], alpha=0.15, linewidth=0)


def _draw_elo(axes: Axes, run: Run, matches: list[_Match], style: dict[str, Any]) -> Curve:
    points = []
    for match in matches:
        totals = PairCounts()
        for pair in read_pairs(match.path):
            totals.add(pair)
        if any(totals.counts):
            points.append((run.positions(match.step), *vars(Rating.of(totals.counts)).values()))
    if not points:
        return []
    x, elo, low, high = np.array(points).T
    axes.plot(x, elo, marker="o", **style)
    bottom, top = (np.where(np.isfinite(end), end, elo) for end in (low, high))
    axes.vlines(x, bottom, top, color=style["color"], alpha=0.4)
    for end, arrow in (low, "v"), (high, "^"):  # the interval is open on this side
        if (open_end := ~np.isfinite(end)).any():
            axes.plot(x[open_end], elo[open_end], arrow, color=style["color"], markersize=9)
    return list(zip(x, elo, strict=True))


def _draw_run(
    axes: Axes, panel: LossPanel | None, run: Run, matches: list[_Match], style: dict[str, Any]
) -> Curve:
    """Draw the run's part of a loss panel or, if `panel` is None, its Elo."""
    if panel and run not in panel.curves:
        return []
    for before, row in itertools.pairwise(run.rows):
        if row.stage != before.stage:
            axes.axvline(before.positions, color=style["color"], linestyle=":", alpha=0.6)
    if panel:
        return _draw_loss(axes, panel.curves[run], style)
    return _draw_elo(axes, run, matches, style)


def curves(paths: list[Path], group_seeds: bool = True) -> Figure:
    runs = list({run.folder.resolve(): run for p in paths for run in require_runs(p)}.values())
    if len(runs) > MOST_RUNS:
        raise InputError(f"{paths[0]}: {len(runs)} runs are too many to draw; name {MOST_RUNS}")
    for run in runs:
        if not run.rows and any(other.rows for other in runs):
            log.warning(f"{run.folder}: the run has logged no loss yet")
    if not (runs := [run for run in runs if run.rows]):
        raise InputError(f"{paths[0]}: the run has logged no loss yet")
    labels = dict(zip(runs, _labels(runs), strict=True))
    matches = dict(zip(runs, _comparable(runs, list(labels.values())), strict=True))
    groups = seed_groups(runs) if group_seeds else [[run] for run in runs]
    loss_panels = build_loss_panels(runs)
    if len(loss_panels) > MAX_PANELS:
        raise InputError(
            f"{paths[0]}: the runs' loss settings need {len(loss_panels)} panels, and the maximum"
            f" is {MAX_PANELS}; name fewer runs"
        )
    titles = [panel.title for panel in loss_panels]
    if first := next((each[0] for each in matches.values() if each), None):
        titles.append(first.heading.title + ", with 95% intervals")

    legend_rows = -(-len(groups) // 2)
    figure = Figure((9, 0.6 + 2.9 * len(titles) + 0.22 * legend_rows), layout="constrained")
    panels = list(figure.subplots(len(titles), sharex=True, squeeze=False)[:, 0])
    colours = matplotlib.color_sequences["tab10"]
    kinds = itertools.product(("-", "--", "-.", ":"), colours)
    styles: list[dict[str, Any]] = [
        {"color": colour, "linestyle": line, "linewidth": 1.2, "markersize": 3}
        for line, colour in itertools.islice(kinds, len(groups))
    ]
    for axes, title, loss_panel in itertools.zip_longest(panels, titles, loss_panels):
        shown: list[float] = []
        for group, style in zip(groups, styles, strict=True):
            own = style if len(group) == 1 else style | {"alpha": 0.3, "linewidth": 0.7}
            drawn = [_draw_run(axes, loss_panel, run, matches[run], own) for run in group]
            shown += [loss for curve in drawn for loss in _past_the_start(curve)]
            if len(group) > 1:
                _draw_mean(axes, drawn, style)
        if not loss_panel:
            axes.axhline(0, color="black", linewidth=0.6)
        elif shown and (margin := 0.06 * (max(shown) - min(shown))):
            axes.set_ylim(min(shown) - margin, max(shown) + margin)
        lines = textwrap.wrap(title, 105, max_lines=3)
        axes.set_title("\n".join(literal(line, 105) for line in lines), loc="left", fontsize=10)
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.grid(alpha=0.25)
    panels[-1].set_xlim(left=0)
    panels[-1].set_xlabel("Positions trained on")
    panels[-1].xaxis.set_major_formatter(EngFormatter())
    # A legend that is given its texts would drop those that begin with an underscore.
    handles = [Line2D([], [], **style) for style in styles]
    legend = figure.legend(
        handles, ["run"] * len(groups), loc="outside lower center", ncols=2, frameon=False
    )
    for text, group in zip(legend.get_texts(), groups, strict=True):
        seeds = f", mean of {len(group)} seeds" if len(group) > 1 else ""
        text.set_text(literal(joined([labels[run] for run in group]), 45) + seeds)
    return figure
