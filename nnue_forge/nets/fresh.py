"""The weights that a new net starts with."""

import math
from typing import Literal

import torch
from torch import Tensor

from nnue_forge.architecture.description import Architecture
from nnue_forge.model import NNUE, weight_shapes

# A pairwise product of two zeros has no gradient. Nets without that product start their
# accumulators at 0: from 0.1, most of fc0's neurons die early.
INITIAL_ACCUMULATOR = 0.1
# In nets without that product, two in five of fc0's neurons fall below 0 for good in the first
# steps. Starting fc0's biases this much higher saves nearly all.
INITIAL_FC0_LIFT = 0.25


def fresh_model(
    arch: Architecture,
    virtual: bool = True,
    seed: int = 0,
    style: Literal["uniform", "normal"] = "uniform",
    ft_inputs: int | None = None,
) -> NNUE:
    """A layer's weights are uniform within 1 / sqrt(inputs), or as in bullet: normal with the
    variance 2 / inputs, and no biases. The transformer's inputs are its rows, or `ft_inputs`."""
    generator = torch.Generator().manual_seed(seed)
    weights = {name: torch.zeros(shape) for name, shape in weight_shapes(arch, virtual).items()}

    def draw(tensor: Tensor, inputs: int) -> Tensor:
        if style == "normal":
            return tensor.normal_(0, math.sqrt(2 / inputs), generator=generator)
        return tensor.uniform_(-(inputs**-0.5), inputs**-0.5, generator=generator)

    if "ft" in weights:
        draw(weights["ft"], ft_inputs or math.prod(weights["ft"].shape[:2]))
    if "listed" in weights:
        live = torch.from_numpy(arch.features.native.live())[:, None]
        draw(weights["listed"], ft_inputs or arch.features.listed_rows).mul_(live)
    if arch.head.activation == "pairwise" and style == "uniform":
        weights["ft_bias"].fill_(INITIAL_ACCUMULATOR)
    if "psqt" in weights:
        material = torch.from_numpy(arch.features.pieces.material())
        weights["psqt"][:] = material[:, None] / arch.head.eval_scale
    for layer in arch.head.layers:  # all stacks start alike
        matrix, bias = weights[layer.name], weights[f"{layer.name}_bias"]
        matrix[1:] = draw(matrix[0], matrix.shape[-1])
        if style == "uniform" and layer is not arch.head.layers[-1]:
            bias[1:] = draw(bias[0], matrix.shape[-1])
    if arch.head.activation != "pairwise" and arch.head.fc1 and style == "uniform":
        weights["fc0_bias"][:, : arch.head.fc0.neurons] += INITIAL_FC0_LIFT
    return NNUE(arch, weights)
