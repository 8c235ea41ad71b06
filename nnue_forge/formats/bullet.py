"""Reads bullet's optimiser_state/weights.bin: float32 arrays, each after its name and length."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from nnue_forge.architecture.description import Architecture
from nnue_forge.formats.net import Net, Reader, Values
from nnue_forge.formats.raw import in_order
from nnue_forge.model import NNUE, weight_shapes
from nnue_forge.support.errors import InputError

LONGEST_NAME = 64


def _arrays(path: Path) -> dict[str, NDArray[np.uint8]]:
    reader, arrays = Reader(np.asarray(np.memmap(path, np.uint8, "r"))), {}
    while reader.left:
        name = reader.data[reader.offset :][:LONGEST_NAME].tobytes().partition(b"\n")[0]
        reader.take(len(name) + 1)
        count = int.from_bytes(reader.take(8).tobytes(), "little")
        arrays[ascii(name)[2:-1]] = reader.take(4 * count)
    return arrays


def import_bullet(path: Path, arch: Architecture | None) -> NNUE:
    """The arrays have the names of bullet's examples. The factoriser l0f is folded in."""
    if not arch or arch.file.format != "raw" or arch.psqt:
        raise InputError(
            "bullet's weights do not say what net they are; give its description to --arch"
        )
    arrays, pieces = _arrays(path), arch.features.pieces
    weights = {
        name: np.zeros(shape, np.float32) for name, shape in weight_shapes(arch, False).items()
    }
    net = Net(arch, weights, "")
    views = {
        "l0w": [view for part in arch.features.parts for view in net.rows(part)],
        "l0b": [weights["ft_bias"]],
    }
    for number, layer in enumerate(arch.head.layers, 1):
        views[f"l{number}w"] = [in_order(weights[layer.name], "ibo")]
        views[f"l{number}b"] = [weights[f"{layer.name}_bias"]]
    factoriser = np.zeros((pieces.planes, 64, arch.width), np.float32)
    if "l0f" in arrays:
        views["l0f"] = [factoriser[plane] for plane in pieces.planes_of_file()]
    if arrays.keys() != views.keys():
        raise InputError(
            f"it has the arrays {', '.join(arrays)}, but {arch.name} needs"
            f" {', '.join(sorted(views))}"
        )
    for name, parts in views.items():
        if (size := sum(view.size for view in parts)) != len(arrays[name]) // 4:
            raise InputError(
                f"'{name}' has {len(arrays[name]) // 4:,} weights, but {arch.name} needs {size:,}"
            )
        Reader(arrays[name]).read([Values(parts)])
    if "l0f" in arrays:
        weights["ft"] += factoriser.reshape(-1, arch.width)
    return NNUE(arch, {name: torch.from_numpy(array) for name, array in weights.items()})
