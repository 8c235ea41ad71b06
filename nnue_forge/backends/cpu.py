"""The layers and the transformer's update in C++; the loss and the small updates in PyTorch."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnue_forge import native
from nnue_forge.backends.base import Loss, norm
from nnue_forge.backends.reference import ReferenceBackend
from nnue_forge.backends.step import Extras, Part, Step
from nnue_forge.backends.whitening import WHITENED
from nnue_forge.features.batch import Batch
from nnue_forge.model import BY_KING, NNUE, SHARED, Outputs, Stacks

TABLES = ("ft", "listed")  # their integers and gradients stay in the backend
# Autograd has these; the kernels take them in these types.
ROUNDED_EACH_STEP = {
    "ft_bias": torch.int16,
    "psqt": torch.int32,
    "listed_psqt": torch.int32,
    "fc0": torch.int16,
}


def _zeros(shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    """Memory on a cache line's edge, and in huge pages, which numpy asks for and torch does not."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


class _WideLayers(torch.autograd.Function):
    """The products of fc0 and the PSQT difference, from the arrays that `backend.small` names."""

    @staticmethod
    def forward(
        ctx: Any, backend: "CpuBackend", batch: Batch, *small: Tensor
    ) -> tuple[Tensor, Tensor]:
        arrays = dict(zip(backend.small, small, strict=True))
        ctx.backend, ctx.buffer = backend, batch.buffer.numpy()
        ctx.shapes = {name: array.shape for name, array in arrays.items()}
        weights = {
            name: array.to(ROUNDED_EACH_STEP[name]).numpy() for name, array in arrays.items()
        }
        y = torch.empty(batch.size, arrays["fc0"].shape[1], dtype=torch.int32)
        difference = torch.empty(batch.size, dtype=torch.int32)
        threads, weights = torch.get_num_threads(), weights | backend.tables
        backend.layers.forward(ctx.buffer, y.numpy(), difference.numpy(), threads, **weights)
        return y.float(), difference.float()

    @staticmethod
    def backward(ctx: Any, dy: Tensor, d_difference: Tensor) -> tuple[Tensor | None, ...]:
        backend, arch = ctx.backend, ctx.backend.model.arch
        gradients = {name: torch.empty(shape) for name, shape in ctx.shapes.items()}
        bias = torch.empty(arch.features.pieces.groups, arch.width, dtype=torch.uint16)
        incoming = dy.contiguous().numpy(), d_difference.contiguous().numpy()
        outgoing = {name: out.numpy() for name, out in (gradients | {"ft_bias": bias}).items()}
        backend.layers.backward(ctx.buffer, *incoming, **outgoing, **backend.table_gradients)
        gradients["ft_bias"] = bias.view(torch.bfloat16).float().sum(0, keepdim=True)
        return None, None, *gradients.values()


class _SmallLayers(torch.autograd.Function):
    """The output layer's sums, from those of fc0 and from the arrays that `backend.later` names."""

    @staticmethod
    def forward(
        ctx: Any, backend: "CpuBackend", batch: Batch, fc0_sums: Tensor, *later: Tensor
    ) -> Tensor:
        head = backend.model.arch.head
        arrays = {name: x.detach().numpy() for name, x in zip(backend.later, later, strict=True)}
        ctx.stages, ctx.shape = head.native_stages(arrays, np.float32), fc0_sums.shape
        ctx.layers = native.SmallLayers(
            ctx.stages,
            not head.layers[0].is_float,
            fc0_sums.detach().numpy(),
            batch["stack_offsets"].numpy(),
            torch.get_num_threads(),
        )
        output = torch.empty(batch.size)
        ctx.layers.forward(output.numpy())
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        d_sums = torch.empty(ctx.shape)
        arrays = [
            np.empty_like(stage[part]) for stage in ctx.stages for part in ("weights", "bias")
        ]
        ctx.layers.backward(d_output.contiguous().numpy(), d_sums.numpy(), arrays)
        # The kernel has weights as [stack, input, output].
        return None, None, d_sums, *(torch.from_numpy(x).transpose(1, -1) for x in arrays)


class CpuBackend(ReferenceBackend):
    name = "cpu"

    def __init__(self, model: NNUE, loss: Loss, extras: Extras | None = None) -> None:
        arrays = model.arch.arrays
        large = [arrays[name] for name in TABLES if name in arrays]
        for array in large:
            weight = model.weights[array.name]
            weight.data = self.zeros_like(weight).copy_(weight.detach())
        super().__init__(model, loss, extras)
        self.layers, self.live = model.arch.wide_layers(), model.arch.features.native.live()
        self.small = [name for name in ROUNDED_EACH_STEP if name in arrays]
        later_layers = model.arch.head.layers[1:]
        self.later = [name for layer in later_layers for name in (layer.name, f"{layer.name}_bias")]
        self.tables = {array.name: _zeros(array.shape, array.dtype) for array in large}
        self.table_gradients = {array.name: _zeros(array.shape, "uint16") for array in large}
        self.refresh(arrays)

    def zeros_like(self, weight: Tensor) -> Tensor:
        return torch.from_numpy(_zeros(weight.shape, "float32"))

    @torch.no_grad()
    def refresh(self, names: Collection[str]) -> None:
        for name in self.tables.keys() & set(names):
            for rows in self.model.arch.arrays[name].stretches():
                torch.from_numpy(self.tables[name][rows]).copy_(self.model.quantised(name, rows))

    def wide_layers(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return _WideLayers.apply(self, batch, *map(self.model.quantised, self.small))  # type: ignore[no-untyped-call]

    def forward(self, batch: Batch) -> Outputs:
        if not self.later:
            return super().forward(batch)
        model, (products, psqt) = self.model, self.wide_layers(batch)
        sums = model.fc0_sums(Stacks(batch, model.quantised), products)
        output = _SmallLayers.apply(self, batch, sums, *map(model.quantised, self.later))  # type: ignore[no-untyped-call]
        return model.outputs(sums, output, psqt)

    def _gradient(self, name: str) -> Tensor:
        """For the table's integers."""
        return torch.from_numpy(self.table_gradients[name]).view(torch.bfloat16)

    def gradients(self) -> list[Tensor]:
        return [*super().gradients(), *map(self._gradient, self.tables)]

    def gradient_norms(self) -> Iterator[Tensor]:
        yield from super().gradient_norms()
        for name in self.tables:
            scale = self.model.arch.arrays[name].scale
            yield scale * norm(self._gradient(name))
            if name + SHARED in self.model.weights:
                yield scale * norm(self._gradient(name).sum(0))

    def update(self, step: Step) -> None:
        if (by_king := self.model.weights.get(BY_KING)) is not None:
            rows = [group.sum(0, True, dtype=torch.float32) for group in self._gradient("ft")]
            by_king.grad = torch.stack(rows) * self.model.arch.arrays["ft"].scale
        if self.whitening:
            summed = self.model.weights[WHITENED].grad = torch.empty_like(self.exp_avg[WHITENED])
            native.add_up_groups(
                self.table_gradients["ft"],
                self.model.unshared_rows.numpy(),
                self.model.arch.arrays["ft"].scale,
                summed.numpy(),
                torch.get_num_threads(),
            )
        super().update(step)

    def _trained(self, name: str, rows: slice, step: Step, part: Part) -> dict[str, Any]:
        """As Trained in cpp/kernels/update.h; empty if the net lacks these weights."""
        if name == WHITENED and self.whitening:  # these have been moved already
            return {"weights": self.model.tensors()[name].numpy()}
        arrays = {
            key: state[name][rows].numpy() for key, state in self.states().items() if name in state
        }
        return (
            arrays
            and step._asdict() | {"rate": step.rate_of(part), "decay": step.decay_of(part)} | arrays
        )

    def move_weights(self, step: Step) -> None:
        super().move_weights(step)
        model = self.model
        for name, table in self.tables.items():
            array = model.arch.arrays[name]
            _, shared_part = next(self.get_parts(name + SHARED))
            for rows, part in self.get_parts(name):
                more = (
                    {"live": self.live[rows]}
                    if name == "listed"
                    else {"unshared": model.unshared_rows.numpy()}
                )
                if name == "ft" and BY_KING in model.weights:
                    more["by_king"] = model.tensors()[BY_KING].numpy()
                native.update_table(
                    table[rows],
                    self.table_gradients[name][rows],
                    self._trained(name, rows, step, part),
                    self._trained(name + SHARED, rows, step, shared_part),
                    array.scale,
                    array.limit,
                    torch.get_num_threads(),
                    **more,
                )
