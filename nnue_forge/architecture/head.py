"""The head: all that lies between the accumulators and the evaluation.

    a = clamp(accumulator, 0, ceiling)
    x = a, a * a, or a[j] * a[j + width / 2] >> shift      the side to move's first
    sums of fc0 = (fc0 . x >> sum_shift) / divisor + bias
    sums of a later layer = weights . the activations of the one before + bias

A layer passes its sums on once for each of its activations, one after the other:

    crelu   clamp(sum >> shift, 0, ceiling)
    square  min(sum * sum >> square_shift, ceiling)
    screlu  the same, but 0 for a negative sum

A scale is the integer that stands for 1.0. From a float32 bias on, nothing is scaled or rounded.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from numpy.typing import NDArray

from nnue_forge import native
from nnue_forge.native import MOST_OUTPUTS
from nnue_forge.support.errors import InputError
from nnue_forge.support.validation import Within

SCORE_ONE = 600  # a model's output of 1.0, in the engine's units
Activation = Literal["crelu", "square", "screlu"]
Scale = Annotated[float | None, Within(1, 2**30)]


@dataclass(frozen=True)
class Layer:
    """A dense layer as it is described. Of its two scales, one gives the other."""

    neurons: Annotated[int, Within(1, MOST_OUTPUTS)] = 1
    activation: tuple[Activation, ...] = ()
    weights: Literal["int8", "int16", "int32", "float32"] = "int8"
    bias: Literal["int16", "int32", "float32"] = "int32"
    scale: Scale = None  # of the weights
    sum_scale: Scale = None  # of the sums and the bias
    shift: Annotated[int, Within(-12, 20)] = 0  # a negative one goes left
    ceiling: Annotated[int, Within(1, 2**24)] = 127
    # Only for fc0:
    sum_shift: Annotated[int, Within(0, 20)] = 0
    divisor: Scale = None  # unset, it brings the products to the scale of the bias


@dataclass(frozen=True)
class Dense:
    """A dense layer with all that follows from its place in the head."""

    name: str
    described: Layer
    outputs: int  # its neurons, and any output for the skip alone
    scale: float
    sum_scale: float
    divisor: float

    @property
    def is_float(self) -> bool:
        return self.described.bias == "float32"

    @property
    def neurons(self) -> int:
        return self.described.neurons

    @property
    def activations(self) -> tuple[Activation, ...]:
        return self.described.activation

    @property
    def shift(self) -> int:
        return 0 if self.is_float else self.described.shift

    @property
    def ceiling(self) -> int:
        return 1 if self.is_float else self.described.ceiling

    @property
    def square_shift(self) -> int:
        """The shift that leaves a square at the scale of crelu, taken as the next power of two."""
        return 2 * self.shift + (self.ceiling - 1).bit_length()


@dataclass(frozen=True)
class Head:
    activation: Literal["crelu", "screlu", "pairwise"]
    scale: Annotated[int, Within(1, 4096)]  # of the accumulator
    fc0: Layer
    fc1: Layer | None = None
    fc2: Layer | None = None
    ceiling: Annotated[int | None, Within(2, 511)] = None  # unset, the scale
    shift: Annotated[int, Within(1, 15)] = 9  # after the pairwise product
    input_scale: Scale = None  # what x is taken to have; unset, what it has
    # Added to the output layer's sum: one more output of fc0, or the difference of its last two.
    skip: Literal["none", "extra", "difference"] = "none"
    output_reads: Literal["last", "all"] = "last"  # of the layers before it
    # raw = (sum / output_divisor) * eval_scale * raw_units / (sum_scale / output_divisor)
    eval_scale: Annotated[float, Within(1, 10_000)] = 400  # an output of 1.0, in the engine's units
    raw_units: Annotated[int, Within(1, 256)] = 1  # to one of those
    output_divisor: Annotated[int, Within(1, 2**20)] = 1
    limit: Annotated[float | None, Within(0.01, 1000)] = None  # training clips all weights to this

    def __post_init__(self) -> None:
        if self.fc2 and not self.fc1:
            raise InputError("'fc2' needs an 'fc1'")
        *hidden, output = self.layers
        most = 511 if self.activation == "screlu" else 255
        for wrong, message in (
            (
                self.accumulator_ceiling > most,
                f"with {self.activation}, 'ceiling' (or else 'scale') may be {most} at most",
            ),
            (
                self.accumulator_ceiling**2 >> self.product_shift > 255 and self.product_shift,
                "'shift' has to bring the pairwise product below 256",
            ),
            (
                output.neurons > 1 or output.activations,
                f"'{output.name}' is the output: it has one neuron and no activation",
            ),
            (
                not all(layer.activations for layer in hidden),
                "every layer but the last needs an 'activation'",
            ),
            (
                self.fc0.weights not in ("int8", "int16"),
                "'fc0.weights' has to be 'int8' or 'int16'",
            ),
            (self.skip != "none" and not hidden, "'skip' needs more than one layer"),
            (
                self.skip == "difference" and self.fc0.neurons < 2,
                "this 'skip' needs two 'fc0.neurons'",
            ),
            (
                self.layers[0].outputs > MOST_OUTPUTS,
                f"fc0 may have {MOST_OUTPUTS} outputs, with the one for the skip",
            ),
            (
                self.output_reads == "all"
                and len({layer.sum_scale / 2**layer.shift for layer in hidden}) > 1,
                "'output_reads' = 'all' needs activations of one scale",
            ),
            (
                any(layer.square_shift < 0 for layer in hidden),
                "a 'shift' is too far to the left for its 'ceiling'",
            ),
        ):
            if wrong:
                raise InputError(message)
        for layer in self.layers[1:]:
            if layer.described.sum_shift or layer.described.divisor:
                raise InputError(f"only fc0 has a 'sum_shift' or a 'divisor', not {layer.name}")
            if {layer.is_float, layer.described.weights == "float32"} != {self.layers[0].is_float}:
                raise InputError(
                    f"'fc0.bias', '{layer.name}.weights' and '{layer.name}.bias'"
                    " have to be all float32, or all integers"
                )

    @property
    def accumulator_ceiling(self) -> int:
        return self.ceiling or self.scale

    @property
    def product_shift(self) -> int:
        """0 where there is no pairwise product."""
        return self.shift if self.activation == "pairwise" else 0

    @property
    def raw_scale(self) -> float:
        """An output of 1.0, as the raw evaluation and the PSQT count it."""
        return self.eval_scale * self.raw_units

    @cached_property
    def layers(self) -> tuple[Dense, ...]:
        natural = (
            self.scale if self.activation == "crelu" else self.scale**2 / 2**self.product_shift
        )
        inputs, layers = self.input_scale or natural, list[Dense]()
        for name, layer in ("fc0", self.fc0), ("fc1", self.fc1), ("fc2", self.fc2):
            if layer:
                layers.append(dense := self._completed(name, layer, inputs / 2**layer.sum_shift))
                inputs = dense.sum_scale / 2**dense.shift
        return tuple(layers)

    def _completed(self, name: str, layer: Layer, input_scale: float) -> Dense:
        outputs = layer.neurons + (name == "fc0" and self.skip == "extra")
        if layer.weights == "float32":
            return Dense(name, layer, outputs, 1, 1, 1)
        divisor = layer.divisor or (
            self.scale if name == "fc0" and self.activation == "screlu" else 1
        )
        if layer.bias == "float32" and layer.scale:
            return Dense(
                name, layer, outputs, layer.scale, 1, layer.divisor or input_scale * layer.scale
            )
        if layer.scale and not layer.sum_scale:
            return Dense(
                name, layer, outputs, layer.scale, input_scale * layer.scale / divisor, divisor
            )
        if layer.sum_scale and not layer.scale and layer.bias != "float32":
            return Dense(
                name,
                layer,
                outputs,
                layer.sum_scale * divisor / input_scale,
                layer.sum_scale,
                divisor,
            )
        raise InputError(
            f"'{name}' needs a 'scale' or, with an integer bias, a 'sum_scale' in its place"
        )

    def native_stages(
        self, arrays: Mapping[str, NDArray[Any]], dtype: type
    ) -> list[dict[str, Any]]:
        """The layers after fc0 with these weights, as HeadStage in cpp/kernels/head.h."""
        return [
            {
                "neurons": before.neurons,
                "activations": [native.Activation[kind] for kind in before.activations],
                "shift": before.shift,
                "square_shift": before.square_shift,
                "ceiling": before.ceiling,
                "weights": arrays[layer.name].swapaxes(1, 2).astype(dtype, order="C"),
                "bias": arrays[f"{layer.name}_bias"].astype(dtype),
            }
            for before, layer in itertools.pairwise(self.layers)
        ]

    @property
    def is_like_stockfish(self) -> bool:
        """Whether only its sizes, scales and connections may differ from those of their heads."""
        if not (self.fc1 and self.fc2):
            return False
        plain, dual = ("crelu",), ("square", "crelu")
        connections = self.fc0.activation, self.fc1.activation, self.output_reads
        return (
            connections in ((plain, plain, "last"), (dual, plain, "last"), (dual, dual, "all"))
            and all(
                (x.weights, x.bias, x.ceiling) == ("int8", "int32", 127)
                for x in (self.fc0, self.fc1, self.fc2)
            )
            and min(self.fc0.shift, self.fc1.shift) >= 0
            and (self.layers[0].divisor, self.fc0.sum_shift, self.eval_scale, self.raw_units)
            == (1, 0, SCORE_ONE, 16)
            and self.activation != "screlu"
        )

    @property
    def skip_limit(self) -> int | None:
        """Engines that bring the skip output to another scale multiply it in 32 bits."""
        first, output = self.layers[0], self.layers[-1]
        if self.skip == "none" or first.sum_scale == output.sum_scale:
            return None
        return int((2**31 - 1) // output.sum_scale)
