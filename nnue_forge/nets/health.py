"""Signs of a sick net that its loss does not show."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nnue_forge.architecture.head import SCORE_ONE, Dense
from nnue_forge.data_loader.validation import sample_positions
from nnue_forge.features.batch import Batch
from nnue_forge.model import NNUE, Stacks

POSITIONS = 4096


@dataclass(frozen=True)
class Activity:
    """For each neuron of a layer, the shares of the positions that it sees."""

    active: Tensor  # in which it is not zero
    saturated: Tensor  # in which it is at its ceiling

    @property
    def dead(self) -> int:
        return int((self.active == 0).sum())

    @property
    def stuck(self) -> int:
        return int((self.saturated == 1).sum())


@dataclass(frozen=True)
class Health:
    layers: dict[str, Activity]
    at_limit: dict[str, float]  # the share of the weights of each dense layer or int8 array
    gaps: Tensor  # between float and integer evaluation, in internal units

    def figures(self) -> dict[str, float]:
        figures = {f"at_limit_{name}": share for name, share in self.at_limit.items()}
        for name, layer in self.layers.items():
            figures[f"dead_{name}"] = layer.dead / len(layer.active)
            figures[f"saturated_{name}"] = layer.stuck / len(layer.active)
        return figures | {
            "nonzero_inputs": self.layers["transformer"].active.mean().item(),
            "float_gap_mean": self.gaps.mean().item(),
            "float_gap_max": self.gaps.max().item(),
        }


def _shares(holds: Tensor, groups: list[int]) -> Tensor:
    """Each stack has neurons of its own."""
    return torch.cat([part.float().mean(0) for part in holds.split(groups) if len(part)])


def _dense_activity(x: Tensor, layer: Dense, stack_sizes: list[int]) -> Activity:
    """A neuron that is passed on twice counts as zero, or as saturated, only if both are."""
    x = x.unflatten(1, (-1, layer.neurons))
    return Activity(
        _shares(x.amax(1) > 0, stack_sizes), _shares(x.amin(1) == layer.ceiling, stack_sizes)
    )


def _share_at_limit(model: NNUE, name: str) -> float:
    array = model.arch.arrays[name]
    parts = (model.quantised(name, rows).abs() >= array.limit for rows in array.stretches())
    return sum(int(part.count_nonzero()) for part in parts) / model.weights[name].numel()


@torch.no_grad()
def health(model: NNUE) -> Health:
    arch, head = model.arch, model.arch.head
    batch = Batch.of(sample_positions(POSITIONS), arch.features)
    stacks, both_sides = Stacks(batch, model.quantised), [2 * batch.size]
    accumulators, psqt = model.transform(batch)
    x = model.inputs(accumulators)
    products = stacks.linear(x, "fc0")
    full = (accumulators >= head.accumulator_ceiling).reshape(2 * batch.size, -1, arch.neurons)
    layers = {
        "transformer": Activity(
            _shares(x.view(-1, arch.neurons) > 0, both_sides), _shares(full.all(1), both_sides)
        )
    }
    for layer, activations in zip(
        head.layers, model.dense_layers(stacks, products)[1], strict=False
    ):
        layers[layer.name] = _dense_activity(activations, layer, stacks.sizes)

    unrounded = NNUE(arch, model.tensors())
    unrounded.rounding = False
    gaps = (unrounded(batch).value - model.head(stacks, products, psqt).value).abs() * SCORE_ONE
    limited = [
        name
        for name, array in arch.arrays.items()
        if array.dtype == "int8" or name in arch.dense_shapes
    ]
    return Health(layers, {name: _share_at_limit(model, name) for name in limited}, gaps)
