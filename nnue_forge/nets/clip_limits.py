"""Fits a trained net and the limits to which training clips its weights to each other."""

import math
from dataclasses import replace

import torch

from nnue_forge.architecture.description import Architecture
from nnue_forge.model import NNUE, SPARE


@torch.no_grad()
def find_excess_weights(model: NNUE) -> dict[str, float]:
    """Return the largest quantized magnitude of each array that training would clip."""
    peaks = {
        name: max(float(model.quantised(name, rows).abs().max()) for rows in array.stretches())
        for name, array in model.arch.arrays.items()
        if name not in SPARE
    }
    return {name: peak for name, peak in peaks.items() if peak > model.arch.arrays[name].limit}


def raise_clip_limits(model: NNUE, source_arch: Architecture) -> NNUE:
    """Return `model` with `head.limit` raised for each array that already exceeds it.

    A limit below that of `source_arch`, which the weights come from, is a request to clip them.
    """
    arch = model.arch
    if not arch.head.limit or arch.head.limit < (source_arch.head.limit or math.inf):
        return model
    excess = find_excess_weights(model)
    limits = dict(arch.clip_limits) | {
        name: peak / arch.arrays[name].scale for name, peak in excess.items()
    }
    return NNUE(replace(arch, clip_limits=tuple(limits.items())), model.tensors())
