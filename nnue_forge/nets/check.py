"""The check on a written net, before it is put in place."""

import functools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from nnue_forge.architecture.description import Architecture
from nnue_forge.architecture.head import SCORE_ONE
from nnue_forge.data_loader.validation import sample_positions
from nnue_forge.features.batch import Batch, Samples
from nnue_forge.formats.net import Net
from nnue_forge.model import NNUE, Stacks
from nnue_forge.nets.evaluate import evaluate
from nnue_forge.nets.saturation import saturates
from nnue_forge.support.errors import InputError

POSITIONS = 1000
# In raw units. The engine rounds its result, skip output and PSQT term, and the model does not.
TOLERANCE = {True: 3, False: 1.5}  # by whether the net has either of those two
INT32 = 2**31 - 1


@functools.cache
def _samples() -> Samples:
    return sample_positions(POSITIONS)


def _sums_and_limits(
    arch: Architecture, products: Tensor, sums: list[Tensor]
) -> Iterator[tuple[str, Tensor, float]]:
    """What engines hold in 32 bits, by its layer."""
    head, output = arch.head, arch.head.layers[-1]
    yield "fc0", products, INT32
    if not output.is_float:
        yield from ((layer.name, y, INT32) for layer, y in zip(head.layers, sums, strict=True))
        if arch.file.format == "raw":  # Stockfish scales its output in 64 bits, or not at all
            yield output.name, sums[-1], INT32 / head.raw_scale * head.output_divisor


@torch.no_grad()
def check_net(net: Net, model: NNUE) -> None:
    """Compare with the model on positions from games, and heed the limits that engines ignore."""
    arch, head = model.arch, model.arch.head
    batch, places = Batch.with_places(_samples(), arch.features)
    accumulators, psqt = model.transform(batch)
    if (peak := accumulators.abs().max()) > arch.engine.accumulator_limit:
        raise InputError(
            f"layer 'ft' sums to {peak:.0f} in a sample position, and {arch.loaded_by} would"
            f" wrap round at {arch.engine.accumulator_limit}"
        )
    x, stacks = model.inputs(accumulators), Stacks(batch, model.quantised)
    products = stacks.linear(x, "fc0")
    sums, activations = model.dense_layers(stacks, products)
    if head.skip_limit and (peak := model.skip(sums[0]).abs().max()) > head.skip_limit:
        one = head.layers[0].sum_scale
        raise InputError(
            f"the skip output of layer 'fc0' reaches {peak / one:.1f} in a sample"
            f" position, and engines overflow at {head.skip_limit / one:.1f}"
        )
    for name, y, limit in _sums_and_limits(arch, products, sums):
        if (peak := y.abs().max()) > limit:
            raise InputError(
                f"layer '{name}' sums to {peak:,.0f} in a sample position, and {arch.loaded_by}"
                f" would overflow 32 bits from {limit:,.0f} on"
            )
    for name, stride in arch.engine.saturating_strides:
        inputs = x if name == "fc0" else activations[0]
        if saturates(model, name, stride, list(inputs.split(stacks.sizes))):
            raise InputError(
                f"layer '{name}' saturates a 16-bit sum in a sample position, so builds of"
                f" {arch.loaded_by} would disagree"
            )

    expected = model.head(stacks, products, psqt).value.numpy()[places] * SCORE_ONE * head.raw_units
    found = evaluate(net, _samples())
    gap = np.abs(found.psqt + found.positional - expected) - 1e-6 * np.abs(expected)
    if not gap.max() <= TOLERANCE[arch.psqt or head.skip != "none"]:
        raise InputError(
            f"the written net differs from the model by"
            f" {gap.max() / head.raw_units:.1f} internal units"
        )
