"""Statistics as the figures that `nnue data info` prints."""

from typing import Any

import numpy as np

from nnue_forge.data_loader.filters import Floats
from nnue_forge.data_loader.scores import LARGEST_EVALUATION
from nnue_forge.datatools.curve import Curve
from nnue_forge.datatools.statistics import SAMPLED_CHUNKS, SCORES, Statistics
from nnue_forge.native import NO_RESULT_PLY, NO_SCORE
from nnue_forge.support.flags import flag_of

Summary = dict[str, Any]

PERCENTILES = 0, 1, 10, 25, 50, 75, 90, 99, 100
EVALUATIONS = np.abs(SCORES) <= LARGEST_EVALUATION


def _distribution(counts: Floats, first: int, band: int) -> Summary | None:
    """`counts` are for the values from `first` on. The histogram's keys are its bands' starts."""
    seen = np.flatnonzero(counts)
    if not len(seen):
        return None
    values, weights = seen + first, counts[seen]
    running = np.cumsum(weights)
    places = np.searchsorted(running, np.array(PERCENTILES) / 100 * running[-1])
    starts, bands = np.unique(values // band * band, return_inverse=True)
    sums = np.bincount(bands, weights)
    return {
        "mean": float(values @ weights / running[-1]),
        "percentiles": dict(zip(PERCENTILES, values[places].tolist(), strict=True)),
        "histogram": dict(zip(starts.tolist(), map(round, sums.tolist()), strict=True)),
    }


def summarise(statistics: Statistics, fitted: Curve | None, assumed: Curve) -> Summary:
    """Figures that are not counts are shares of all positions."""
    total = statistics.positions
    unscored = float(statistics.scores[SCORES == NO_SCORE].sum())
    # A record without a result is stored as a game of one position that is drawn.
    plies, results = statistics.plies.copy(), statistics.results.copy()
    no_result_count, plies[NO_RESULT_PLY] = float(plies[NO_RESULT_PLY]), 0
    results[1] = max(0, results[1] - no_result_count)
    return {
        "files": [
            {"path": str(file.path), "format": file.format.name} for file in statistics.files
        ],
        "bytes": statistics.bytes,
        "sampled_bytes": statistics.sampled_bytes,
        "positions": round(total),
        "games": round(max(0, statistics.games - no_result_count)) or None,
        "pieces": _distribution(statistics.pieces, 0, 1),
        "ply": _distribution(plies, 0, 10),
        "score": _distribution(statistics.scores * EVALUATIONS, int(SCORES[0]), 100),
        "mates": max(0.0, float(statistics.scores[~EVALUATIONS].sum()) - unscored) / total,
        "unscored": unscored / total,
        "result": dict(zip(("loss", "draw", "win"), results / total, strict=True)),
        "no_result": no_result_count / total,
        "dropped": {name: count / total for name, count in statistics.dropped.items()},
        "kept": statistics.kept / total,
        "fitted_curve": fitted and fitted._asdict(),
        "loss_curve": assumed._asdict(),
    }


def _size(size: int) -> str:
    unit, name = next((u for u in ((1e9, "GB"), (1e6, "MB")) if size >= u[0]), (1e3, "kB"))
    return f"{size / unit:,.1f} {name}"


def amount(summary: Summary, count: int) -> str:
    return f"about {round(float(f'{count:.3g}')):,}" if summary["sampled_bytes"] else f"{count:,}"


def title(summary: Summary) -> str:
    more = f" and {len(summary['files']) - 1:,} more" if len(summary["files"]) > 1 else ""
    formats = ", ".join(sorted({file["format"] for file in summary["files"]}))
    return f"{summary['files'][0]['path']}{more} ({formats}, {_size(summary['bytes'])})"


def as_text(summary: Summary) -> str:
    def shape(curve: Summary) -> str:
        return f"offset {curve['offset']:.0f}, scaling {curve['scaling']:.0f}"

    facts = {"Data": title(summary)}
    if summary["sampled_bytes"]:
        facts["Sample"] = (
            f"{SAMPLED_CHUNKS} chunks from all over it, {_size(summary['sampled_bytes'])};"
            " --all reads everything"
        )
    fitted, (loss, draw, win) = summary["fitted_curve"], summary["result"].values()
    facts |= {
        "Positions": amount(summary, summary["positions"]),
        "Games": amount(summary, summary["games"]) if summary["games"] else "not recorded",
        "Results": f"{win:.1%} wins, {draw:.1%} draws, {loss:.1%} losses for the side to move"
        + (f"; {summary['no_result']:.1%} without a result" if summary["no_result"] else ""),
        "Scores": f"{summary['mates']:.2%} mates and tablebase wins,"
        f" {summary['unscored']:.2%} unscored",
        "Curve": f"{shape(fitted) if fitted else 'none'} fits the results;"
        f" the loss assumes {shape(summary['loss_curve'])}",
    }
    lines = [f"{name + ':':11}{text}" for name, text in facts.items()]

    heads = ["least", *(f"{p}%" for p in PERCENTILES[1:-1]), "most", "mean"]
    lines += ["", " " * 6 + "".join(f"{head:>7}" for head in heads)]
    for name in "pieces", "ply", "score":
        if found := summary[name]:
            cells = "".join(f"{value:7}" for value in found["percentiles"].values())
            decimals = 0 if name == "score" else 1
            lines.append(f"{name:6}{cells}{found['mean']:7.{decimals}f}")

    lines += ["", f"{'Filter':27}{'drops alone':>12}"]
    lines += [f"{flag_of(name):27}{share:12.2%}" for name, share in summary["dropped"].items()]
    kept = amount(summary | {"sampled_bytes": True}, round(summary["kept"] * summary["positions"]))
    lines.append(f"Together they keep {summary['kept']:.2%}: {kept} positions a pass")
    return "\n".join(lines)
