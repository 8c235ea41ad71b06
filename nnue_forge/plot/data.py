"""The picture of `nnue data info --plot`."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from nnue_forge.data_loader.filters import Floats
from nnue_forge.datatools.curve import Curve, observe
from nnue_forge.datatools.statistics import SCORES, Statistics
from nnue_forge.datatools.summary import EVALUATIONS, Summary, amount, title
from nnue_forge.plot.file import literal, save
from nnue_forge.support.flags import flag_of

BLUE, ORANGE, GREY = "#3b75af", "#e1812c", "#555555"


def draw(
    statistics: Statistics, summary: Summary, fitted: Curve | None, assumed: Curve, target: Path
) -> None:
    figure = Figure(figsize=(14, 8), layout="constrained")
    (pieces, plies, scores), (results, curve, filters) = figure.subplots(
        2, 3, gridspec_kw={"hspace": 0.08, "wspace": 0.05}
    )
    heading = f"{title(summary)}: {amount(summary, summary['positions'])} positions"
    if summary["sampled_bytes"]:
        heading += ", by a sample"
    figure.suptitle(literal(heading, 130))

    total = statistics.positions
    _histogram(pieces, "Pieces on the board", statistics.pieces / total, 2, 32)
    last_ply = summary["ply"]["percentiles"][99] if summary["ply"] else 0
    _histogram(plies, "Ply", statistics.plies / total, 0, max(last_ply, 20))
    quantiles = summary["score"]["percentiles"] if summary["score"] else {10: 0, 90: 0}
    reach = int(np.clip(3 * max(-quantiles[10], quantiles[90]), 200, 4000))
    shares = statistics.scores * EVALUATIONS / total
    _histogram(scores, "Score, in internal units", shares, -reach, reach, first=int(SCORES[0]))

    bars = results.bar(list(summary["result"]), list(summary["result"].values()), color=BLUE)
    results.bar_label(bars, fmt="{:.1%}")
    results.margins(y=0.1)
    results.set(title="Result for the side to move", ylabel="share of positions")
    results.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _curves(curve, statistics.outcomes, fitted, assumed)
    _filters(filters, summary)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    save(figure, target)


def _histogram(axes: Axes, name: str, shares: Floats, low: int, high: int, first: int = 0) -> None:
    """`shares` are for the values from `first` on."""
    axes.set_title(name)
    if not shares.any():
        axes.text(0.5, 0.5, "not recorded", ha="center", transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
        return
    band = (high - low) // 80 + 1
    if low < 0:  # one band has 0 in its middle
        band |= 1
        low = low // band * band - band // 2
    edges = np.arange(low, high + band + 1, band) - 0.5
    heights = np.histogram(np.arange(len(shares)) + first, edges, weights=shares)[0]
    axes.stairs(heights, edges, fill=True, color=BLUE)
    outside = shares.sum() - heights.sum()
    axes.set_xlabel(f"{outside:.1%} lie outside this range" if outside >= 0.0005 else "")
    axes.set_ylabel(f"share of positions, in bands of {band}" if band > 1 else "share of positions")
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _curves(axes: Axes, outcomes: Floats, fitted: Curve | None, assumed: Curve) -> None:
    reach = min(max(2000, 5 * fitted.scaling if fitted else 0), len(outcomes) // 2)
    scores = np.linspace(-reach, reach, 401)
    seen = observe(outcomes, band=64)
    enough = seen.positions >= seen.positions.sum() / 5000
    axes.plot(seen.scores[enough], seen.points[enough], ".", color=GREY, label="quiet positions")
    for curve, name, style in (fitted, "fitted", BLUE), (assumed, "the loss", ORANGE):
        if curve:
            label = f"{name}: offset {curve.offset:.0f}, scaling {curve.scaling:.0f}"
            axes.plot(scores, curve.points(scores), color=style, label=label)
    axes.set(title="From score to result", xlabel="score", ylabel="expected points")
    axes.set(xlim=(-reach, reach), ylim=(-0.02, 1.25), yticks=np.linspace(0, 1, 5))
    axes.locator_params("x", nbins=6)
    axes.legend(loc="upper left", frameon=False, fontsize="small")


def _filters(axes: Axes, summary: Summary) -> None:
    names = [flag_of(name).removesuffix("-skipping")[2:] for name in summary["dropped"]]
    bars = axes.barh(
        [*names, "all together"],
        [*summary["dropped"].values(), 1 - summary["kept"]],
        color=[BLUE] * len(names) + [ORANGE],
    )
    axes.bar_label(bars, fmt="{:.1%}", padding=3)
    axes.set(title="What each filter drops alone", xlim=(0, 1.15), xticks=np.linspace(0, 1, 5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.invert_yaxis()
