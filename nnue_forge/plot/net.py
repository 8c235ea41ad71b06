"""The picture of a net: its weights as boards and as histograms, and its neurons' activity."""

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from numpy.typing import NDArray

from nnue_forge.architecture.description import Array
from nnue_forge.features.pieces import PieceSet
from nnue_forge.formats.net import Net
from nnue_forge.nets.health import POSITIONS, Activity, health
from nnue_forge.nets.quantise import from_net
from nnue_forge.plot.file import literal
from nnue_forge.plot.listed import PANELS, row_sizes, sizes_by_pieces

_KINDS = ("pawn", "knight", "bishop", "rook", "queen", "king")
_BLUE, _RED = "#2c6fad", "#c4402f"


def _plane_name(pieces: PieceSet, plane: int) -> str:
    if pieces.planes == 11 and plane == 10:
        return "both kings"
    return f"{('own', 'enemy')[plane % 2]} {_KINDS[plane // 2]}"


def _files(pieces: PieceSet) -> str:
    """The files of the board on which the own king is seen."""
    return {"none": "abcdefgh", "a-d": "abcd", "e-h": "efgh"}[pieces.mirror]


def mosaic(pieces: PieceSet, values: NDArray[np.float32], plane: int) -> NDArray[np.float32]:
    """A board for each square of the own king, as [rank, file] from below. `values` is per row."""
    image = np.full((8, 8, 8, 8), np.nan, np.float32)
    for kings, rows in zip(pieces.king_squares(), values, strict=True):  # the last group counts
        for king in kings:
            image[king // 8, :, king % 8] = rows[64 * plane : 64 * plane + 64].reshape(8, 8)
    if plane < 2:  # no pawn stands on the first or last rank
        image[:, [0, 7]] = np.nan
    shown = ["abcdefgh".index(file) for file in _files(pieces)]
    return image[:, :, shown].reshape(64, -1)


def _boards(figure: SubFigure, pieces: PieceSet, values: NDArray[np.float32], signed: bool) -> None:
    images = [mosaic(pieces, values, plane) for plane in range(pieces.planes)]
    if signed:  # the pieces' own values would drown all else
        means = [float(np.nanmean(image)) for image in images]
        images = [image - mean for image, mean in zip(images, means, strict=True)]
    top = max(float(np.nanpercentile(np.abs(images), 99)), 1e-6)
    files = len(_files(pieces))
    panels = figure.subplots(files // 4, -(-pieces.planes * 4 // files), squeeze=False)
    for axes in panels.T.flat[pieces.planes :]:
        axes.set_axis_off()
    for plane, (axes, image) in enumerate(zip(panels.T.flat, images, strict=False)):
        colours = "RdBu_r" if signed else "viridis"
        shown = axes.imshow(image, colours, vmin=-top * signed, vmax=top, origin="lower")
        mean = f"\nmean {means[plane]:+.0f}" if signed else ""
        axes.set_title(_plane_name(pieces, plane) + mean, fontsize=10)
        axes.set_xticks(np.arange(files) * 8 + 3.5, _files(pieces))
        axes.set_yticks(np.arange(8) * 8 + 3.5, "12345678")
        axes.set_xticks(np.arange(1, files) * 8 - 0.5, minor=True)
        axes.set_yticks(np.arange(1, 8) * 8 - 0.5, minor=True)
        axes.grid(which="minor", color="0.35" if signed else "white", linewidth=0.6)
        axes.tick_params(which="both", length=0, labelsize=8)
    figure.colorbar(shown, ax=panels, pad=0.01, shrink=0.8, extend="both" if signed else "max")


def _histogram(axes: Axes, array: Array, values: NDArray[np.integer]) -> None:
    low, high = int(values.min()), int(values.max())
    reach = 128 if array.dtype == "int8" else max(-low, high, 8)
    counts = sum(
        np.bincount(values[rows].ravel().astype(np.int32) + reach, minlength=2 * reach + 1)
        for rows in array.stretches()
    )
    step = -(-(2 * reach + 1) // 260)
    edges = np.arange(-reach, reach + step + 1, step)
    binned = np.add.reduceat(counts, edges[:-1] + reach)
    axes.stairs(binned, edges - 0.5, fill=True, color=_BLUE)
    axes.set_yscale("log")
    axes.set_ylim(bottom=0.7)
    if reach >= array.limit:
        for limit in -array.limit, array.limit:
            axes.axvline(limit, color=_RED, linewidth=1, linestyle="--")
    axes.set_title(f"{array.name}: {low} to {high}, limit ±{array.limit:g}", fontsize=10)


def _activity(axes: Axes, name: str, layer: Activity) -> None:
    order = torch.argsort(layer.active, stable=True)
    edges = np.arange(len(order) + 1)
    axes.stairs(100 * layer.active[order], edges, fill=True, color=_BLUE, label="not zero")
    axes.stairs(100 * layer.saturated[order], edges, fill=True, color=_RED, label="at the ceiling")
    axes.set(xlim=(0, len(order)), ylim=(0, 100), xlabel="neurons, by activity", ylabel="%")
    axes.set_title(
        f"{name}: {layer.dead} dead and {layer.stuck} always saturated, of {len(order)}",
        fontsize=10,
    )
    axes.legend(loc="upper left", fontsize=9)


def portrait(net: Net, name: str) -> Figure:
    arch, pieces = net.arch, net.arch.features.pieces
    boards = {}
    if "ft" in net.arrays:
        sizes = [row_sizes(group) for group in net.arrays["ft"]]
        boards["Root mean square of a row's integer weights"] = np.stack(sizes), False
    if "psqt" in net.arrays:
        text = "PSQT in internal units, averaged over the stacks, less the piece's mean"
        boards[text] = net.arrays["psqt"].mean(-1) / arch.head.raw_units, True
    listed = sizes_by_pieces(net) if "listed" in net.arrays else {}
    heights = [3.9 if pieces.mirror != "none" else 6.6] * len(boards)
    heights += [3.2] * len(listed) + [3, 3.2]
    figure = Figure((18, sum(heights) + 0.5), layout="constrained")
    figure.suptitle(f"{literal(name)}: {arch.name}, {arch.features.name()}", fontsize=15)
    panels = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)
    *rows, histograms, neurons = panels.flat
    for row, (text, (values, signed)) in zip(rows, boards.items(), strict=False):
        row.suptitle(f"{text}. Each square of the own king has a board of the piece's squares.")
        _boards(row, pieces, values, signed)
    for row, (kind, by_pieces) in zip(rows[len(boards) :], listed.items(), strict=True):
        PANELS[kind](row, by_pieces)

    names = [name for name in ("ft", "listed", *arch.dense_shapes) if name in net.arrays]
    names = [name for name in names if not arch.arrays[name].is_float]
    histograms.suptitle("Integer weights")
    for axes, layer in zip(
        histograms.subplots(1, len(names), squeeze=False)[0], names, strict=True
    ):
        _histogram(axes, arch.arrays[layer], net.arrays[layer])
    neurons.suptitle(f"Neurons in {POSITIONS:,} positions from games")
    layers = health(from_net(net)).layers
    for axes, (layer, activity) in zip(
        neurons.subplots(1, len(layers), squeeze=False)[0], layers.items(), strict=True
    ):
        _activity(axes, layer, activity)
    return figure
