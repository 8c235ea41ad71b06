"""The settings that choose the net, and the weights that a new one starts with."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from nnue_forge.support.flags import HUGE
from nnue_forge.support.validation import Within

if TYPE_CHECKING:
    from nnue_forge.architecture.shapes import ShapeFlags


@dataclass(frozen=True)
class NetworkSettings:
    """Network"""

    arch: Annotated[
        str | None, "a preset of `nnue info`, or a .toml file; unset, the newest that fits the rest"
    ] = None
    engine: Annotated[str | None, "train the architecture that this Stockfish binary loads"] = None
    features: Annotated[
        str | None, "a set or a sum with +; ^ adds virtual rows; unset, those of --arch"
    ] = None
    l1: Annotated[int | None, "the accumulator's width", Within(1, 1 << 16)] = None
    l2: Annotated[int | None, "the first dense layer's neurons", Within(1, 1 << 16)] = None
    l3: Annotated[int | None, "the second dense layer's neurons", Within(1, 1 << 16)] = None
    resume_from_model: Annotated[
        str | None, "start from the weights of this net, carried to the shape that is asked for"
    ] = None
    init: Annotated[
        Literal["uniform", "normal"], "new weights are drawn as in nnue-pytorch, or as in bullet"
    ] = "uniform"
    init_ft_inputs: Annotated[
        int | None, "size the transformer's as for so many inputs; unset, its rows", Within(1, HUGE)
    ] = None
    init_seed: Annotated[int, "the seed of new weights; -1 is --seed", Within(-1, 2**63 - 1)] = -1
    ls_keys: Annotated[
        str | None, "the digits of SFNNv20's stack key, as piececount:queen:pawnhalf:manyoffi"
    ] = None
    ls_factors: Annotated[
        str | None, "the terms that its stacks share, as piececount+queen:pawnhalf:manyoffi"
    ] = None
    ls_remap_data: Annotated[
        str | None, "count its stack table in this data file; unset, the official table"
    ] = None
    ls_remap_min: Annotated[
        int, "positions there that give a key a stack of its own", Within(0, HUGE)
    ] = 50
    ls_remap_table: Annotated[
        str | None, "or the table itself: KEY:OWNER,... for the keys without a stack"
    ] = None

    @property
    def shape_flags(self) -> "ShapeFlags":
        from nnue_forge.architecture.shapes import ShapeFlags  # only now: --help needs no numpy

        return ShapeFlags(self.features, self.l1, self.l2, self.l3)
