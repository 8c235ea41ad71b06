"""Float weights to the engine's integers, and back."""

import torch

from nnue_forge.formats.net import Net
from nnue_forge.model import NNUE, weight_shapes
from nnue_forge.support.errors import InputError


@torch.no_grad()
def to_net(model: NNUE, description: str) -> Net:
    """Fold the shared weights in, and round. A weight out of range is refused, never wrapped."""
    net = Net.blank(model.arch, description)
    for name, array in model.arch.arrays.items():
        for rows in array.stretches():
            integers = model.quantised(name, rows)
            low, high = map(float, integers.aminmax())
            if not array.least <= low <= high <= array.largest:
                worst = (high if high > array.largest else low) / array.scale
                raise InputError(
                    f"layer '{name}' has the weight {worst:.6g}, and {model.arch.name} holds only"
                    f" ±{array.largest / array.scale:.6g}"
                )
            torch.from_numpy(net.arrays[name][rows]).copy_(integers)
    return net


def from_net(net: Net) -> NNUE:
    weights = {name: torch.zeros(shape) for name, shape in weight_shapes(net.arch, False).items()}
    for name, array in net.arch.arrays.items():
        weights[name].copy_(torch.from_numpy(net.arrays[name])).div_(array.scale)
    model = NNUE(net.arch, weights)
    for name, array in net.arch.arrays.items():
        if (
            array.dtype == "int32"
            and (model.quantised(name).detach().numpy() != net.arrays[name]).any()
        ):
            raise InputError(f"layer '{name}' has an integer too large for a float to hold exactly")
    return model
