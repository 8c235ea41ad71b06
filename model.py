"""The network, in plain PyTorch. nnue_forge/architecture/head.py has its formula.

Weights are floats. The forward pass rounds them, and every activation, as the engine does, and
works in the engine's integer units; gradients pass through each rounding unchanged.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, embedding_bag, hardtanh, linear, relu

from nnue_forge.architecture.description import Architecture
from nnue_forge.architecture.head import SCORE_ONE, Dense
from nnue_forge.features.batch import Batch

# Training adds these to weights[name], and export folds them in:
SHARED = (
    "_shared"  # weights[name + SHARED], to every group or stack; in a transformer, virtual rows
)
TERMS = "_terms"  # some copies of weights[name + TERMS], to each stack
BY_KING = "ft_by_king"  # one row, to all rows of its group

BY_PIECE = ("ft", "psqt")
LISTED = ("listed", "listed_psqt")
SPARE = ("spare", "spare_psqt")  # never active: they are only kept for the file
L1_WIDE = ("ft_bias", "ft", BY_KING, "spare", "listed", "fc0")
ALL = slice(None)


class Outputs(NamedTuple):
    """For each position, for the side to move, with 1.0 as 600 of the engine's units."""

    value: Tensor
    skip: Tensor  # the part of the value that bypasses the later layers, if engines limit it


def array_of(name: str) -> str:
    """The array of the net that these weights are folded into."""
    return "ft" if name == BY_KING else name.removesuffix(SHARED).removesuffix(TERMS)


def weight_shapes(arch: Architecture, virtual: bool) -> dict[str, tuple[int, ...]]:
    shapes = {name: array.shape for name, array in arch.arrays.items()}
    sharing = ["fc0", "fc0_bias"] if arch.stacks.count > 1 and arch.stacks.shared_fc0 else []
    if virtual:
        sharing += BY_PIECE
    shapes |= {name + SHARED: shapes[name][1:] for name in sharing if name in shapes}
    if virtual and arch.features.pieces.king_rows:
        shapes[BY_KING] = (arch.features.pieces.groups, 1, arch.width)
    if terms := arch.stacks.term_count:
        dense = [name for name in arch.arrays if name.startswith("fc")]
        shapes |= {name + TERMS: (terms, *shapes[name][1:]) for name in dense}
    return shapes


class Stacks:
    """Sends each position of a batch through its own stack. `array` gives an array by its name."""

    def __init__(self, batch: Batch, array: Callable[[str], Tensor]) -> None:
        self.sizes, self.array = batch.counts("stack_offsets"), array

    def _each(self, function: Callable[..., Tensor], x: Tensor, *names: str) -> Tensor:
        parts = zip(x.split(self.sizes), *map(self.array, names), strict=True)
        return torch.cat([function(*part) for part in parts if len(part[0])])

    def linear(self, x: Tensor, *weight_and_bias: str) -> Tensor:
        return self._each(linear, x, *weight_and_bias)

    def add(self, x: Tensor, bias: str) -> Tensor:
        return self._each(torch.add, x, bias)


class NNUE(nn.Module):
    unshared_rows: Tensor
    terms_of_stacks: Tensor

    def __init__(self, arch: Architecture, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.arch = arch
        self.rounding = True  # without it, the same weights and clamps in real numbers
        self.weights = nn.ParameterDict({name: nn.Parameter(w) for name, w in weights.items()})
        for name, table in (
            ("unshared_rows", arch.features.pieces.unshared_rows()),
            ("terms_of_stacks", arch.stacks.terms_of_stacks()),
        ):
            self.register_buffer(name, torch.from_numpy(table).to(self.device), persistent=False)

    # The forward pass

    def forward(self, batch: Batch) -> Outputs:
        return self.head(Stacks(batch, self.quantised), *self.wide_layers(batch))

    def wide_layers(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The products of fc0, without its bias, and the PSQT difference."""
        accumulators, psqt = self.transform(batch)
        x, stacks = self.inputs(accumulators), Stacks(batch, self.quantised)
        if self.arch.head.activation != "screlu":
            return stacks.linear(x, "fc0"), psqt
        # A GPU may multiply matrices in TF32, which has 11 bits, and a square has up to 18.
        high = (x.detach() / 512).floor() * 512
        return stacks.linear(high, "fc0") + stacks.linear(x - high, "fc0"), psqt

    def transform(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Accumulators [position, side, L1], and the mover's PSQT sum minus the other side's."""
        accumulators = self._sum_rows(batch, "ft", "listed") + self.quantised("ft_bias")
        if not self.arch.psqt:
            return accumulators, accumulators.new_zeros(batch.size)
        mover, other = self._sum_rows(batch, "psqt", "listed_psqt").unbind(1)
        return accumulators, (mover - other).gather(1, batch.stacks()[:, None])[:, 0]

    def _sum_rows(self, batch: Batch, pieces: str, listed: str) -> Tensor:
        """[position, side, column]: the sum of the active rows. Only those are rounded."""
        sums = []
        if pieces in self.weights:
            sums.append(
                self._bags(pieces, *batch.piece_rows()).index_select(0, batch["perspectives"])
            )
        if listed in self.weights:
            sums.append(self._bags(listed, *batch.listed_rows()))
        return sum(sums[1:], sums[0]).unflatten(0, (-1, 2))

    def _bags(self, name: str, rows: Tensor, starts: Tensor) -> Tensor:
        used, entries = rows.unique(return_inverse=True)
        table = embedding(used, self.weights[name].flatten(0, -2))
        if name + SHARED in self.weights:
            size = self.arch.features.pieces.group_rows
            table = table + self._virtual_rows(name, used // size, used % size)
        return embedding_bag(entries, self._rounded(name, table), starts, mode="sum")

    def inputs(self, accumulators: Tensor) -> Tensor:
        """The input of fc0, the mover's first."""
        head = self.arch.head
        x = hardtanh(accumulators, 0, head.accumulator_ceiling)
        if head.activation == "screlu":
            x = x * x
        elif head.activation == "pairwise":
            low, high = x.chunk(2, dim=-1)
            x = self._floor(low * high / 2**head.shift)
        return x.flatten(1)

    def fc0_sums(self, stacks: Stacks, products: Tensor) -> Tensor:
        fc0 = self.arch.head.layers[0]
        if fc0.described.sum_shift:
            products = self._floor(products / 2**fc0.described.sum_shift)
        if fc0.divisor != 1:
            products = products / fc0.divisor
        return stacks.add(products, "fc0_bias")

    def dense_layers(self, stacks: Stacks, products: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The sums of each layer, and the activations of each but the last."""
        head = self.arch.head
        sums, activations = [self.fc0_sums(stacks, products)], []
        for before, layer in itertools.pairwise(head.layers):
            x = self._activated(before, sums[-1])
            activations.append(x)
            if layer is head.layers[-1] and head.output_reads == "all":
                x = torch.cat(activations, dim=1)
            sums.append(stacks.linear(x, layer.name, f"{layer.name}_bias"))
        return sums, activations

    def _activated(self, layer: Dense, sums: Tensor) -> Tensor:
        sums, parts = sums[:, : layer.neurons], []
        for kind in layer.activations:
            if kind == "crelu":
                x, least = sums / 2**layer.shift, 0
            else:  # clamped from -1, so that a square that rounds to 0 still has a gradient
                root = relu(sums) if kind == "screlu" else sums
                x, least = root * root / 2**layer.square_shift, -1
            parts.append(hardtanh(x if layer.is_float else self._floor(x), least, layer.ceiling))
        return torch.cat(parts, dim=1)

    def skip(self, fc0_sums: Tensor) -> Tensor:
        if self.arch.head.skip == "difference":
            return fc0_sums[:, -2] - fc0_sums[:, -1]
        return fc0_sums[:, -1] if self.arch.head.skip == "extra" else 0 * fc0_sums[:, -1]

    def head(self, stacks: Stacks, products: Tensor, psqt: Tensor) -> Outputs:
        sums, _ = self.dense_layers(stacks, products)
        return self.outputs(sums[0], sums[-1][:, 0], psqt)

    def outputs(self, fc0_sums: Tensor, output_sum: Tensor, psqt: Tensor) -> Outputs:
        head = self.arch.head
        raw = output_sum * (head.raw_scale / head.layers[-1].sum_scale) + psqt / 2
        skip = self.skip(fc0_sums) / (head.layers[0].sum_scale * SCORE_ONE / head.eval_scale)
        return Outputs(
            raw / (head.raw_units * SCORE_ONE) + skip, skip if head.skip_limit else 0 * skip
        )

    def _floor(self, x: Tensor) -> Tensor:
        return self._straight_through(torch.floor, x)

    def _straight_through(self, rounding: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        if not self.rounding:
            return x
        return rounding(x.detach()) + (x - x.detach()) if x.requires_grad else rounding(x)

    # The weights

    def quantised(self, name: str, groups: slice = ALL) -> Tensor:
        """An array as the engine will hold it."""
        return self._rounded(name, self.weights[name][groups] + self.shared(name, groups))

    def _rounded(self, name: str, weights: Tensor) -> Tensor:
        array = self.arch.arrays[name]
        return (
            weights
            if array.is_float
            else self._straight_through(torch.round, weights * array.scale)
        )

    def shared(self, name: str, groups: slice = ALL) -> Tensor | float:
        """What the given groups or stacks of an array get on top of their own weights."""
        if name in BY_PIECE and name + SHARED in self.weights:
            every_group, every_row = (
                torch.arange(n, device=self.device) for n in self.weights[name].shape[:2]
            )
            return self._virtual_rows(name, every_group[groups, None], every_row)
        shared: Tensor | float = self.weights.get(name + SHARED, 0.0)
        return shared + self.terms(name)[groups] if name + TERMS in self.weights else shared

    def terms(self, name: str) -> Tensor:
        """For each stack, the sum of its shared terms."""
        terms = self.weights[name + TERMS]
        first, *others = embedding(self.terms_of_stacks, terms.flatten(1))
        return sum(others, first).unflatten(1, terms.shape[1:])

    def _virtual_rows(self, name: str, groups: Tensor, rows: Tensor) -> Tensor:
        shares = rows != self.unshared_rows[groups]
        virtual = embedding(rows, self.weights[name + SHARED]) * shares[..., None]
        if name == "ft" and BY_KING in self.weights:
            return virtual + embedding(groups, self.weights[BY_KING][:, 0])
        return virtual

    @torch.no_grad()
    def clip(self, name: str) -> None:
        """Bring own plus shared weights within the array's limit, by moving the own ones."""
        array = self.arch.arrays[name]
        for groups in array.stretches() if name in BY_PIECE else [ALL]:
            bound, shared = array.limit / array.scale, self.shared(name, groups)
            self.weights[name][groups].clamp_(-bound - shared, bound - shared)

    def clip_all(self) -> None:
        for name in self.arch.arrays:
            self.clip(name)

    def tensors(self) -> dict[str, Tensor]:
        return {name: weight.detach() for name, weight in self.weights.items()}

    @property
    def device(self) -> torch.device:
        return self.weights["ft_bias"].device

    @property
    def virtual(self) -> bool:
        return "ft" + SHARED in self.weights

    @property
    def feature_name(self) -> str:
        return self.arch.features.name(self.virtual)

    def with_neurons(self, neurons: Tensor) -> "NNUE":
        """A copy with these of fc0's inputs from each side, in this order."""
        arch, weights = self.arch, self.tensors()
        for name, weight in weights.items():
            if array_of(name) in L1_WIDE:
                weights[name] = weight.unflatten(-1, (-1, arch.neurons))[..., neurons].flatten(-2)
            else:
                weights[name] = weight.clone()
        return NNUE(replace(arch, width=arch.width // arch.neurons * len(neurons)), weights)
