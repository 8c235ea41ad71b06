"""Carries a net's weights into another description, so that it evaluates the same if it can.

What the new net has more starts with no effect, but can learn: a new neuron has fresh weights
coming in and zeros going out. What has no place in it is named.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nnue_forge.architecture.description import Architecture
from nnue_forge.data_loader.validation import sample_positions
from nnue_forge.features.pieces import KING_PLANE, PieceSet
from nnue_forge.features.stacks import POSSIBLE
from nnue_forge.model import NNUE
from nnue_forge.nets.evaluate import evaluate
from nnue_forge.nets.fresh import fresh_model
from nnue_forge.nets.quantise import to_net
from nnue_forge.support.errors import InputError

CHECKED_POSITIONS = 4096
Indices = NDArray[np.int64]


@dataclass
class Carried:
    model: NNUE
    lost: list[str] = field(default_factory=list)  # if empty, the evaluations are the same


def _sources(new: Indices, old: Indices, count: int) -> tuple[Indices, bool]:
    """For each of `count` new values, the old one that most often goes with it; and whether no
    other ever does."""
    together = np.zeros((count, old.max() + 1), np.int64)
    np.add.at(together, (new.ravel(), old.ravel()), 1)
    return together.argmax(1), bool(np.count_nonzero(together, 1).max() <= 1)


def _views(pieces: PieceSet) -> tuple[Indices, Indices]:
    """[material, colour, square of the king]: the perspective's group, and its `square ^ flip`."""
    upward = np.array([[0], [pieces.black_flip]])
    king = np.arange(64) ^ upward
    groups = pieces.group_of_king()[:, king]
    return groups, np.broadcast_to(upward ^ pieces.mirror_of_king()[king], groups.shape)


def _piece_rows(table: Tensor, old: PieceSet, new: PieceSet) -> tuple[Tensor, bool]:
    """From and to [group, row, column]; and whether they hold the same function."""
    (old_groups, old_flips), (new_groups, new_flips) = _views(old), _views(new)
    sources, exact = _sources(new_groups, 64 * old_groups + (old_flips ^ new_flips), new.groups)
    rows = table.new_zeros(new.groups, new.planes, 64, table.shape[-1])
    for group, (source, squares) in enumerate(zip(sources, new.king_squares(), strict=True)):
        planes = table[source // 64].unflatten(0, (-1, 64))[:, np.arange(64) ^ source % 64]
        rows[group, :KING_PLANE] = planes[:KING_PLANE]
        if old.kings == "none":
            continue
        own_king, enemy_king = planes[KING_PLANE], planes[-1]
        if new.kings == "apart":
            rows[group, KING_PLANE], rows[group, KING_PLANE + 1] = own_king, enemy_king
        elif new.kings == "merged":
            rows[group, KING_PLANE] = enemy_king
            rows[group, KING_PLANE, squares] = own_king[squares]
            # Within 2 by 2 squares, the enemy king never stands where the own one might.
            small = not squares or max(np.ptp(np.divmod(squares, 8), axis=1)) <= 1
            exact &= small or torch.equal(own_king[squares], enemy_king[squares])
        else:
            exact &= not planes[KING_PLANE:].any()
    return rows.flatten(1, 2), exact


def _labels(arch: Architecture) -> dict[str, tuple[list[Hashable], list[Hashable]]]:
    """Names for the outputs and inputs of each dense layer, which are the same in a wider net."""
    head, labels = arch.head, {}
    inputs: list[Hashable] = [(side, i) for side in range(2) for i in range(arch.neurons)]
    activations: list[Hashable] = []
    for layer in head.layers:
        outputs: list[Hashable] = list(range(layer.outputs))
        if layer.name == "fc0" and head.skip == "extra":
            outputs[-1] = "skip"
        if layer.name == "fc0" and head.skip == "difference":
            outputs[-2:] = "skip", "negative skip"
        if layer is head.layers[-1]:
            outputs, inputs = ["output"], activations if head.output_reads == "all" else inputs
        labels[layer.name] = outputs, inputs
        inputs = [
            (layer.name, kind, name)
            for kind in layer.activations
            for name in outputs[: layer.neurons]
        ]
        activations = activations + inputs
    return labels


def _common(old: Sequence[Hashable], new: Sequence[Hashable]) -> tuple[Tensor, Tensor]:
    """The places in each of the labels that both have."""
    places = {label: i for i, label in enumerate(old)}
    pairs = [(places[label], i) for i, label in enumerate(new) if label in places]
    old_places, new_places = torch.tensor(pairs, dtype=torch.int64).reshape(-1, 2).T
    return old_places, new_places


class _Carrier:
    def __init__(self, source: NNUE, arch: Architecture, virtual: bool, seed: int) -> None:
        self.old, self.new, self.source = source.arch, arch, source
        self.result = Carried(fresh_model(arch, virtual, seed))
        self.weights = self.result.model.tensors()
        self.stacks, exact = _sources(
            arch.stacks.stack_of_situation[POSSIBLE],
            self.old.stacks.stack_of_situation[POSSIBLE],
            arch.stacks.count,
        )
        self.require(exact, "stacks that the new rule does not tell apart")

    def require(self, kept: object, what: str) -> None:
        if not kept and what not in self.result.lost:
            self.result.lost.append(what)

    def folded(self, name: str) -> Tensor:
        return self.source.weights[name] + self.source.shared(name)

    def put_neurons(self, target: Tensor, source: Tensor | None) -> None:
        """Into the columns of the neurons that both nets have. The others keep fresh weights."""
        count = min(self.old.neurons, self.new.neurons)
        kept = target.unflatten(-1, (-1, self.new.neurons))[..., :count]
        kept[:] = 0 if source is None else source.unflatten(-1, (-1, self.old.neurons))[..., :count]

    def put_psqt(self, target: Tensor, source: Tensor | None) -> None:
        target[:] = 0 if source is None else source[..., self.stacks]

    def transformer(self) -> None:
        old, new = self.old.features, self.new.features
        self.put_neurons(self.weights["ft_bias"], self.folded("ft_bias"))
        for pieces, listed, put in (
            ("ft", "listed", self.put_neurons),
            ("psqt", "listed_psqt", self.put_psqt),
        ):
            table = self.folded(pieces) if pieces in self.source.weights else None
            if pieces not in self.weights:
                self.require(
                    table is None or not table.any(),
                    "its PSQT" if pieces == "psqt" else "its piece inputs",
                )
            elif table is None:
                put(self.weights[pieces], None)
            else:
                table, exact = _piece_rows(table, old.pieces, new.pieces)
                self.require(exact, "piece rows that the new king map does not tell apart")
                put(self.weights[pieces], table)

            if listed in self.weights:
                put(self.weights[listed], None)
            for part, place in old.listed.items() if listed in self.source.weights else ():
                rows = self.folded(listed)[place]
                if listed not in self.weights or part not in new.listed:
                    self.require(
                        not rows.any(),
                        "its PSQT" if pieces == "psqt" and not self.new.psqt else part.name,
                    )
                    continue
                if old.listed_mirror != new.listed_mirror:
                    rows = rows[part.mirrored_rows()]
                put(self.weights[listed][new.listed[part]], rows)

    def head(self) -> None:
        old_labels = _labels(self.old)
        for name, (outputs, inputs) in _labels(self.new).items():
            if name not in old_labels:
                continue
            old_rows, rows = _common(old_labels[name][0], outputs)
            old_columns, columns = _common(old_labels[name][1], inputs)
            self.require(
                (len(rows), len(columns)) == self.old.dense_shapes[name],
                "neurons that the new net lacks",
            )
            self.weights[name][:, rows] = 0
            self.weights[name][:, rows[:, None], columns] = self.folded(name)[self.stacks][
                :, old_rows[:, None], old_columns
            ]
            self.weights[f"{name}_bias"][:, rows] = self.folded(f"{name}_bias")[self.stacks][
                :, old_rows
            ]

    def fit_ranges(self) -> None:
        model = self.result.model
        for name, array in self.new.arrays.items():
            ranges = [model.quantised(name, rows).aminmax() for rows in array.stretches()]
            if any(low < array.least or high > array.largest for low, high in ranges):
                self.require(
                    False, f"weights of '{name}' beyond ±{array.largest:g} ({array.dtype})"
                )
                model.clip(name)

    def compare(self) -> None:
        samples = sample_positions(CHECKED_POSITIONS)
        old, new = (
            evaluate(to_net(model, ""), samples) for model in (self.source, self.result.model)
        )
        raw_units = self.new.head.raw_units
        if self.old.head.raw_units == raw_units:
            gap = np.abs(old.psqt + old.positional - new.psqt - new.positional).max()
        else:  # the raw outputs have different scales
            gap, raw_units = np.abs(old.value(self.old) - new.value(self.new)).max(), 1
        # A sum of floats may come out differently in another order.
        self.require(
            gap <= self.new.head.layers[0].is_float,
            f"its scales or connections, which change evaluations by up to {gap / raw_units:.0f}",
        )


@torch.no_grad()
def carry(source: NNUE, arch: Architecture, virtual: bool, seed: int = 0) -> Carried:
    if (source.arch.head.activation == "pairwise") != (arch.head.activation == "pairwise"):
        raise InputError(
            f"{source.arch.name} cannot become {arch.name}: only one of them multiplies"
            " the halves of its accumulator"
        )
    carrier = _Carrier(source, arch, virtual, seed)
    carrier.transformer()
    carrier.head()
    carrier.fit_ranges()
    if not carrier.result.lost:
        carrier.compare()
    return carrier.result
