"""The description of a net. The model, the backends, the files and the evaluator follow from it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np

from nnue_forge import native
from nnue_forge.architecture.head import Head
from nnue_forge.features.pieces import PieceSet
from nnue_forge.features.sets import LISTED_SETS, Features, Part, Wing
from nnue_forge.features.stacks import StackRule
from nnue_forge.support.errors import InputError
from nnue_forge.support.validation import Within

WIDEST, WIDTH_STEP = 8192, 16
MOST_WEIGHTS = 2**30  # of the transformer; the kernels count them in 32 bits
EXACT_INT32 = 2**21  # larger integers may not survive the trip through a scaled float32
EXACT_BFLOAT16 = 256  # a GPU holds fc0 in that type
Order = Literal["boi", "ibo", "bio", "bi4"]


@dataclass(frozen=True)
class Listed:
    """Inputs for two pieces: threats and pawn pairs. Their weights are int8."""

    sets: tuple[str, ...] = ()
    mirror: Wing = "a-d"  # the files that the own king is brought to
    after_pieces: Annotated[int, Within(0, len(LISTED_SETS))] = 0  # so many follow those in a file

    def __post_init__(self) -> None:
        if not set(self.sets) <= LISTED_SETS.keys() or len(set(self.sets)) < len(self.sets):
            raise InputError(f"'sets' may have each of these once: {', '.join(LISTED_SETS)}")
        if self.after_pieces > len(self.sets):
            raise InputError(
                f"'after_pieces' may be {len(self.sets)} at most, as many as 'sets' has"
            )


@dataclass(frozen=True)
class FileLayout:
    format: Literal["nnue", "raw"] = "raw"  # Stockfish's, or the bare arrays
    # For "nnue":
    version: Annotated[int, Within(0, 2**32 - 1)] = 0
    leb128: bool = False  # the coding of the transformer's int16 and int32 arrays
    joint_psqt: bool = False  # one PSQT block for all sets of inputs
    stack_table: bool = False  # the file has the owners of the stacks, and the engine takes any
    # For "raw":
    header: str = ""  # its bytes, in hexadecimal
    name_bytes: Annotated[int, Within(0, 255)] = 0  # then a byte with the name's length, and these
    order: tuple[Order, ...] = ("boi",)  # of each dense layer's axes; the last serves the rest
    filler: str = "bullet"  # repeated up to a multiple of `align` bytes; if empty, zeros
    align: Annotated[int, Within(1, 1 << 16)] = 64

    def __post_init__(self) -> None:
        try:
            bytes.fromhex(self.header)
        except ValueError:
            raise InputError("'header' has to be pairs of hexadecimal digits") from None
        if not self.order:
            raise InputError("'order' needs at least one of boi, ibo, bio and bi4")


@dataclass(frozen=True)
class EngineFacts:
    name: str = "your engine"
    releases: tuple[str, ...] = ()  # those of Stockfish that load the net
    since: str = ""  # the date of the first of them, which orders the presets
    option: str = "EvalFile"
    divides_apart: bool = True  # it brings the PSQT term to its units before it adds the rest
    accumulator_limit: Annotated[int, Within(1, 32767)] = 32767
    # Some builds add four products in a saturating int16: columns j, j+1, j+stride and j+stride+1.
    saturating_strides: tuple[tuple[Literal["fc0", "fc1"], Literal[4, 16, 32, 64]], ...] = ()


@dataclass(frozen=True)
class Array:
    """One array of a net: integer = round(scale * float). Axis 0 is the group, stack or row."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float
    limit: float  # training keeps the scaled weights within plus or minus this
    largest: float  # and an engine can take this much

    @property
    def least(self) -> float:
        """The range is lopsided where it is that of a type."""
        return -self.largest - (1 if self.largest in (127, 16383, 32767) else 0)

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    def stretches(self) -> Iterator[slice]:
        """Slices of the first axis that take little memory."""
        step = max(1, (1 << 20) // math.prod(self.shape[1:]))
        return (slice(start, start + step) for start in range(0, self.shape[0], step))


@dataclass(frozen=True)
class Architecture:
    name: str
    width: Annotated[int, Within(WIDTH_STEP, WIDEST)]  # of each side's accumulator
    head: Head
    pieces: PieceSet | None = None
    listed: Listed = field(default_factory=Listed)
    stacks: StackRule = field(default_factory=StackRule)
    psqt: bool = False  # each row has one more weight for each stack, which bypasses the head
    file: FileLayout = field(default_factory=FileLayout)
    engine: EngineFacts = field(default_factory=EngineFacts)
    # Pairs of an array's name and a limit that replaces `head.limit` for it.
    clip_limits: tuple[tuple[str, Annotated[float, Within(0.01, 1e30)]], ...] = ()

    def __post_init__(self) -> None:
        rows = sum(part.rows for part in self.features.parts)
        stockfish, strides = self.file.format == "nnue", dict(self.engine.saturating_strides)
        for wrong, message in (
            (
                self.width % WIDTH_STEP or not 0 < self.width <= WIDEST,
                f"'width' (L1) is {self.width}, not a multiple of {WIDTH_STEP} up to {WIDEST:,}",
            ),
            (not rows, "a net needs 'pieces' or 'listed.sets'"),
            (
                rows * self.width > MOST_WEIGHTS,
                f"the transformer may have {MOST_WEIGHTS:,} weights; lower 'width'",
            ),
            (stockfish and not self.head.fc2, "'file.format' = 'nnue' needs three dense layers"),
            (self.file.stack_table and not stockfish, "'file.stack_table' needs the format 'nnue'"),
            (
                self.file.stack_table and self.stacks.table,
                "with 'file.stack_table', give 'stacks.owners' in place of 'stacks.table'",
            ),
            (
                "fc1" in strides and not self.head.fc1,
                "'engine.saturating_strides' names fc1, which the head lacks",
            ),
            (
                any(
                    order == "bi4" and inputs % 4
                    for order, (_, inputs) in zip(
                        self.orders, self.dense_shapes.values(), strict=True
                    )
                ),
                "the 'file.order' bi4 needs a multiple of four inputs",
            ),
        ):
            if wrong:
                raise InputError(message)
        for name, _ in self.clip_limits:
            if name not in self.arrays:
                raise InputError(f"'clip_limits': '{name}' is not one of {', '.join(self.arrays)}")

    @cached_property
    def features(self) -> Features:
        parts: list[Part] = [LISTED_SETS[name] for name in self.listed.sets]
        if self.pieces:
            parts.insert(len(parts) - self.listed.after_pieces, self.pieces)
        return Features(tuple(parts), self.listed.mirror, self.stacks)

    @cached_property
    def form(self) -> tuple[object, ...]:
        """Equal for nets that the same engine loads."""
        stacks = (
            self.stacks.key if self.file.stack_table else self.stacks.stack_of_situation.tobytes()
        )
        mirror = self.listed.mirror if self.listed.sets else None
        return (
            self.width,
            replace(self.head, limit=None),
            self.features.parts,
            mirror,
            stacks,
            self.psqt,
            self.file,
        )

    @property
    def neurons(self) -> int:
        """The inputs of fc0 from one side."""
        return self.width // 2 if self.head.activation == "pairwise" else self.width

    @property
    def l2(self) -> int | None:
        return self.head.fc0.neurons if self.head.fc1 else None

    @property
    def l3(self) -> int | None:
        return self.head.fc1.neurons if self.head.fc1 and self.head.fc2 else None

    @property
    def dense_shapes(self) -> dict[str, tuple[int, int]]:
        """The outputs and inputs of each dense layer."""
        layers = self.head.layers
        inputs = [
            2 * self.neurons,
            *(layer.neurons * len(layer.activations) for layer in layers[:-1]),
        ]
        if self.head.output_reads == "all" and len(layers) > 1:
            inputs[-1] = sum(inputs[1:])
        return {layer.name: (layer.outputs, n) for layer, n in zip(layers, inputs, strict=True)}

    @property
    def orders(self) -> tuple[Order, ...]:
        """Of each dense layer's axes in a raw file."""
        return (self.file.order + self.file.order[-1:] * 2)[: len(self.head.layers)]

    @cached_property
    def arrays(self) -> dict[str, Array]:
        pieces, head, stacks = self.features.pieces, self.head, self.stacks.count
        arrays = {}

        def add(
            name: str, shape: tuple[int, ...], dtype: str, scale: float, largest: float = math.inf
        ) -> None:
            # The largest int32 is no float32, and the one below it is this.
            largest = min(
                largest, 1e30 if dtype == "float32" else min(np.iinfo(dtype).max, 2**31 - 129)
            )
            limit = min(largest, EXACT_BFLOAT16) if name == "fc0" else largest
            if clip := dict(self.clip_limits).get(name, None if "psqt" in name else head.limit):
                limit = min(limit, clip if dtype == "float32" else round(clip * scale))
            elif dtype == "int32":
                limit = max(EXACT_INT32, 2 * scale)
            arrays[name] = Array(name, shape, dtype, scale, limit, largest)

        add("ft_bias", (1, self.width), "int16", head.scale, self.engine.accumulator_limit)
        for name, psqt, rows, dtype in (
            ("ft", "psqt", (pieces.groups, pieces.group_rows), pieces.weights),
            ("spare", "spare_psqt", (pieces.groups, int(pieces.spare_row)), pieces.weights),
            ("listed", "listed_psqt", (self.features.listed_rows,), "int8"),
        ):
            if all(rows):
                add(name, (*rows, self.width), dtype, head.scale, self.engine.accumulator_limit)
                if self.psqt:
                    add(psqt, (*rows, stacks), "int32", head.raw_scale)
        for layer, shape in zip(head.layers, self.dense_shapes.values(), strict=True):
            add(
                f"{layer.name}_bias", (stacks, layer.outputs), layer.described.bias, layer.sum_scale
            )
            # Engines multiply a weight with the unsquared input in 16 bits, unless the square fits.
            narrow = (
                layer.name == "fc0"
                and head.activation == "screlu"
                and head.accumulator_ceiling**2 > 32767
            )
            largest = 32767 // head.accumulator_ceiling if narrow else math.inf
            add(layer.name, (stacks, *shape), layer.described.weights, layer.scale, largest)
        return arrays

    def wide_layers(self) -> native.WideLayers:
        """The C++ kernels for all that is as wide as the accumulator."""
        head = self.head
        sizes = self.width, head.layers[0].outputs, head.accumulator_ceiling, head.product_shift
        return native.WideLayers(self.features.native, *sizes, head.activation == "screlu")

    @property
    def outline(self) -> str:
        """The sizes of the layers, such as 1024 -> 15+1 -> 32 -> 1."""
        sizes = [
            f"{layer.neurons}+1" if layer.outputs > layer.neurons else str(layer.neurons)
            for layer in self.head.layers
        ]
        return " -> ".join([str(self.width), *sizes])

    @property
    def engines(self) -> tuple[str, ...]:
        return self.engine.releases

    @property
    def option(self) -> str:
        return self.engine.option

    @property
    def loaded_by(self) -> str:
        if self.file.format == "nnue" and not self.engines:
            return "an engine that you compile yourself (no stock Stockfish loads it)"
        role = " as the small net" if self.option == "EvalFileSmall" else ""
        return f"{self.engine.name} {', '.join(self.engines)}".strip() + role
