"""The two ways from fc0's products to the outputs and back: in PyTorch, or as one kernel."""

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear
from triton import next_power_of_2

from nnue_forge.backends.triton.head_kernel import fused_head
from nnue_forge.backends.triton.weights import NARROWEST, Parts
from nnue_forge.features.batch import Batch
from nnue_forge.model import NNUE, Outputs, Stacks

if TYPE_CHECKING:
    from nnue_forge.backends.triton.backend import TritonBackend

HEAD = ("fc0_bias", "fc1", "fc1_bias", "fc2", "fc2_bias")  # in the order that fused_head takes them


class WideSums(NamedTuple):
    """What the wide layers give, for each side of each position."""

    fc0: Tensor  # [position and side, output]: its share of the products
    psqt: Tensor | None  # [perspective, stack]

    def by_position(self, batch: Batch, outputs: int) -> tuple[Tensor, Tensor]:
        """As NNUE.wide_layers."""
        products = self.fc0.unflatten(0, (-1, 2)).sum(1)[:, :outputs]
        if self.psqt is None:
            return products, products.new_zeros(batch.size)
        mover, other = self.psqt[batch["perspectives"].view(-1, 2).T, batch.stacks()]
        return products, mover - other


class HeadGradients(NamedTuple):
    loss: Tensor
    dy: Tensor  # for fc0's products
    d_psqt: Tensor | None
    parts: dict[str, Parts]


class AllStacks(Stacks):
    """Every position goes through every stack, and keeps its own one's result. So nothing has to
    be read back from the device, and the work can be part of a graph."""

    def __init__(self, batch: Batch, model: NNUE) -> None:
        self.own = batch.stacks()
        every = torch.arange(model.arch.stacks.count, device=model.device)
        self.chosen = (self.own[:, None] == every)[:, :, None]
        with torch.no_grad():
            names = [name for name in model.arch.arrays if name.startswith("fc") and name != "fc0"]
            self.arrays = {name: model.quantised(name).requires_grad_() for name in names}

    def linear(self, x: Tensor, *weight_and_bias: str) -> Tensor:
        weight, bias = (self.arrays[name] for name in weight_and_bias)
        sums = linear(x, weight.flatten(0, 1), bias.flatten()).unflatten(1, bias.shape)
        return (sums * self.chosen).sum(1)

    def add(self, x: Tensor, bias: str) -> Tensor:
        return x + (self.arrays[bias] * self.chosen).sum(1)


class TorchHead:
    """Any head, through model.py."""

    def __init__(self, backend: "TritonBackend") -> None:
        self.backend, self.model = backend, backend.model
        self.fc0_outputs = self.model.arch.head.layers[0].outputs

    def outputs(self, batch: Batch, sums: WideSums) -> Outputs:
        inputs = sums.by_position(batch, self.fc0_outputs)
        return self.model.head(AllStacks(batch, self.model), *inputs)

    def gradients(self, batch: Batch, sums: WideSums, target: Any) -> HeadGradients:
        backend, stacks = self.backend, AllStacks(batch, self.model)
        inputs = [x.detach().requires_grad_() for x in sums.by_position(batch, self.fc0_outputs)]
        with torch.enable_grad():
            outputs = self.model.head(stacks, *inputs)
        loss, gradients = backend.output_gradients(outputs, target)
        d_products, d_difference, *others = torch.autograd.grad(
            outputs, [*inputs, *stacks.arrays.values()], gradients
        )
        dy = backend.empty(batch.size, backend.outputs).zero_()
        dy[:, : self.fc0_outputs] = d_products
        if (d_psqt := backend.psqt_columns(batch, torch.bfloat16)) is not None:
            by_side = torch.stack([d_difference, -d_difference]).to(torch.bfloat16)
            d_psqt.zero_()[batch["perspectives"].view(-1, 2).T, stacks.own] = by_side
        parts = {
            name: Parts(gradient.contiguous(), None)
            for name, gradient in zip(stacks.arrays, others, strict=True)
        }
        return HeadGradients(loss, dy, d_psqt, parts)


class FusedHead:
    """A head like Stockfish's."""

    def __init__(self, backend: "TritonBackend") -> None:
        self.backend, head = backend, backend.model.arch.head
        fc0, fc1, output = head.layers
        self.constants = (
            backend.dense
            | backend.tiles["head"]
            | {
                "L2": fc0.neurons,
                "L3": fc1.neurons,
                "FC1": max(NARROWEST, next_power_of_2(fc1.neurons)),
                "SQUARES": len(fc0.activations) - 1,
                "DEEP": int(head.output_reads == "all"),
                "SKIPS": ("none", "extra", "difference").index(head.skip),
                "SKIP_LIMITED": int(bool(head.skip_limit)),
                "FC0_WEIGHT": 2**fc0.shift,
                "FC1_WEIGHT": 2**fc1.shift,
                "FC0_ONE": fc0.sum_scale,
                "OUTPUT_ONE": output.sum_scale,
                "PSQT_WIDTH": backend.weights.psqt_width,
            }
        )

    def _programs(self, batch: Batch) -> int:
        return batch.size // self.backend.tiles["head"]["M"] + self.backend.stacks

    def _launch(self, batch: Batch, sums: WideSums, *tensors: Tensor | None) -> None:
        inputs = sums.fc0, batch["perspectives"], batch["stack_offsets"]
        weights = (self.backend.rounded[name] for name in HEAD)
        grid = (self._programs(batch),)
        self.backend.launch(fused_head, grid, *inputs, *weights, *tensors, **self.constants)

    def outputs(self, batch: Batch, sums: WideSums) -> Outputs:
        outputs = Outputs(*(self.backend.empty(batch.size, dtype=torch.float32) for _ in range(2)))
        self._launch(batch, sums, sums.psqt, *outputs, *[None] * (len(HEAD) + 2))
        return outputs

    def gradients(self, batch: Batch, sums: WideSums, target: Any) -> HeadGradients:
        backend = self.backend
        loss, gradients = backend.output_gradients(self.outputs(batch, sums), target)
        dy = backend.empty(batch.size, backend.outputs)
        d_psqt = backend.psqt_columns(batch, torch.bfloat16)
        parts = backend.parts(self._programs(batch), *HEAD)
        part_sums = (parts[name].sums for name in HEAD)
        self._launch(batch, sums, d_psqt, *gradients, dy, *part_sums, parts["fc1"].index)
        return HeadGradients(loss, dy, d_psqt, parts)
