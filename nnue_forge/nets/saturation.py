"""Some builds of Stockfish 14 to 15.1 add four products of a dense layer in a saturating int16."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from nnue_forge.model import NNUE

# Four integer weights of one sign may add up to 258. The rest is room for rounding, and for the
# steps between two calls of prevent_saturation.
SAFE_SUM = 240


def in_fours(x: Tensor, stride: int) -> Tensor:
    """Columns j, j + 1, j + stride and j + stride + 1 come to lie along axes -3 and -1."""
    return pad(x, (0, -x.shape[-1] % (2 * stride))).unflatten(-1, (-1, 2, stride // 2, 2))


@torch.no_grad()
def prevent_saturation(model: NNUE) -> set[str]:
    """Shrink any four weights whose products could saturate. Return the layers that are at risk."""
    strides = [
        (name, stride)
        for name, stride in model.arch.engine.saturating_strides
        if model.weights[name].requires_grad
    ]
    for name, stride in strides:
        weight = model.weights[name]
        groups = in_fours(weight + model.shared(name), stride)
        sides = torch.stack([groups.clamp(min=0), groups.clamp(max=0)])
        sums = sides.sum((-3, -1), keepdim=True).abs() * model.arch.arrays[name].scale
        excess = sides * (sums - SAFE_SUM).clamp(min=0) / sums.clamp(min=1)
        weight -= excess.sum(0).flatten(-4)[..., : weight.shape[-1]]
    return {name for name, _ in strides}


def saturates(model: NNUE, name: str, stride: int, inputs: list[Tensor]) -> bool:
    """`inputs` has the layer's inputs for each stack."""
    for x, weight in zip(inputs, model.quantised(name), strict=True):
        sums = in_fours(x[:, None] * weight, stride).sum((-3, -1))
        if ((sums > 32767) | (sums < -32768)).any():
            return True
    return False
