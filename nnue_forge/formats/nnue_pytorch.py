"""Makes a model of nnue-pytorch's tensors. Their shapes give the features and the widths."""

import contextlib
import itertools
from typing import Any

import torch
from torch import Tensor

from nnue_forge.architecture.description import Architecture
from nnue_forge.architecture.shapes import DESIGNS, changed, design_of, scales_of
from nnue_forge.architecture.tables import presets, stockfish_presets
from nnue_forge.features.pieces import KING_PLANE, PIECE_SETS, PieceSet
from nnue_forge.features.sets import LISTED_SETS, Features, Part
from nnue_forge.formats.nnue_pytorch_file import ForeignFile
from nnue_forge.model import BY_KING, NNUE, SHARED, weight_shapes
from nnue_forge.support.errors import InputError

STACKS = 8  # and as many PSQT columns, at the end of each row
_THEIR_NAMES = {"fc0": "l1", "fc1": "l2", "fc2": "output"}
_HALF_SETS = [pieces for name, pieces in PIECE_SETS.items() if name.startswith("Half")]
Blocks = dict[Part, tuple[Tensor, Tensor]]  # the real and the virtual rows of each feature set


def _virtual_rows(pieces: PieceSet) -> int:
    return 64 * (12 if pieces.planes > KING_PLANE else KING_PLANE) + 64 * pieces.king_rows


def _split(rows: Tensor) -> Blocks:
    """One tensor has a listed set, a piece set, or the one and then the other."""
    for listed, pieces in itertools.product((None, *LISTED_SETS.values()), (None, *_HALF_SETS)):
        start = listed.rows if listed else 0
        blocks: Blocks = {listed: (rows[:start], rows[:0])} if listed else {}
        if not pieces and start == len(rows) > 0:
            return blocks
        if pieces:
            kings_apart = pieces.rows + 64 * pieces.groups * (pieces.planes == KING_PLANE + 1)
            for end in start + pieces.rows, start + kings_apart:
                if len(rows) - end in (0, _virtual_rows(pieces)):
                    return blocks | {pieces: (rows[start:end], rows[end:])}
    raise InputError(f"no supported feature set has {len(rows):,} rows")


def _blocks(tensors: dict[str, Tensor]) -> Blocks:
    numbered = (f"input.features.{i}." for i in itertools.count())
    prefixes = list(itertools.takewhile(lambda prefix: f"{prefix}weight" in tensors, numbered))
    blocks: Blocks = {}
    for prefix in prefixes or ["input."]:
        found = _split(tensors[f"{prefix}weight"])
        if (virtual := tensors.get(f"{prefix}virtual_weight")) is not None:
            last = list(found)[-1]
            found[last] = found[last][0], virtual
        if found.keys() & blocks.keys() or sum(part in _HALF_SETS for part in found | blocks) > 1:
            raise InputError("it has a feature set twice, or two of the Half... sets")
        blocks |= found
    return blocks


def _design(width: int, shapes: dict[str, tuple[int, int]]) -> dict[str, Any]:
    """The changes to a preset that give its dense layers these shapes."""
    for design, name in DESIGNS.items():
        l2 = shapes["fc0"][0] - (presets()[name].head.skip == "extra")
        sizes = {"l1": width, "l2": l2, "l3": shapes["fc1"][0]}
        with contextlib.suppress(InputError):
            if changed(presets()[name], **sizes).dense_shapes == shapes:
                return sizes | {"layers": design}
    raise InputError(f"its dense layers have outputs and inputs of no known design: {shapes}")


def _base(design: str, scales: str | None, features: Features) -> Architecture:
    """The newest preset that is most like the file."""
    if not scales:
        raise InputError(
            "a checkpoint of this era does not record its scales; give --arch sf17 if it was"
            " trained before December 2025, sf18 if before June 2026, and else sf19"
        )
    found = [arch for arch in stockfish_presets() if scales_of(arch) == scales and arch.psqt]
    return max(
        reversed(found), key=lambda arch: (design_of(arch) == design, arch.features == features)
    )


def _architecture(
    file: ForeignFile, features: Features, given: Architecture | None
) -> Architecture:
    weights = {
        ours: file.tensors[f"layer_stacks.{theirs}.weight"] for ours, theirs in _THEIR_NAMES.items()
    }
    shapes = {name: (len(w) // STACKS, w.shape[1]) for name, w in weights.items()}
    changes = _design(len(file.tensors["input.bias"]) - STACKS, shapes)
    # The deep design came only with the scales of 256.
    scales = file.scales or ("256" if changes["layers"] == "deep" else None)
    if given and scales not in (None, scales_of(given)):
        raise InputError(f"its scales are not those of --arch {given.name}; leave that out")
    if (
        given
        and given.psqt
        and given.stacks == features.stacks
        and given.name.partition(",")[0] in presets()
    ):
        base = given
    else:
        base = _base(changes["layers"], scales_of(given) if given else scales, features)
    return changed(base, features=features.name(), **changes)


def _piece_rows(pieces: PieceSet, real: Tensor, virtual: Tensor) -> dict[str, Tensor]:
    """By the names of our weights, but with the PSQT columns still on them."""
    real = real.unflatten(0, (pieces.groups, -1))
    rows = {"spare": real[:, :1]} if pieces.spare_row else {}
    real = real[:, pieces.spare_row :]
    buckets, own_king = torch.arange(pieces.groups), torch.from_numpy(pieces.unshared_rows())
    merged, kings = pieces.planes == KING_PLANE + 1, 64 * KING_PLANE

    def enemy_king_only(x: Tensor) -> Tensor:
        return torch.cat([x[..., :kings, :], x[..., kings + 64 :, :]], dim=-2)

    table = enemy_king_only(real) if real.shape[1] > pieces.group_rows else real.clone()
    if merged:  # the own king's row has no virtual row here, so it takes in theirs
        table[buckets, own_king] = real[buckets, own_king] + (
            virtual[own_king] if len(virtual) else 0
        )
    if pieces.king_rows and len(virtual):
        rows[BY_KING], virtual = virtual[:64, None], virtual[64:]
    if len(virtual):
        rows["ft" + SHARED] = enemy_king_only(virtual) if merged else virtual
    return rows | {"ft": table}


def _weights(tensors: dict[str, Tensor], blocks: Blocks, arch: Architecture) -> dict[str, Tensor]:
    pieces = arch.features.pieces
    rows = _piece_rows(pieces, *blocks[pieces]) if pieces in blocks else {}
    if listed := [real for part, (real, _) in blocks.items() if part != pieces]:
        rows["listed"] = torch.cat(listed)
    weights = {"ft_bias": tensors["input.bias"][None, : arch.width]}
    for name, both in rows.items():
        psqt = name.replace("ft", "psqt") if name.startswith("ft") else f"{name}_psqt"
        weights[name], weights[psqt] = both[..., : arch.width], both[..., arch.width :]
    if BY_KING in weights:
        weights["psqt"] = weights["psqt"] + weights.pop("psqt_by_king")
    for name, theirs in _THEIR_NAMES.items():
        for ours, kind in (name, "weight"), (f"{name}_bias", "bias"):
            stacked = tensors[f"layer_stacks.{theirs}.{kind}"].unflatten(0, (STACKS, -1))
            weights[ours] = stacked
            if name == "fc0":
                shared = tensors.get(f"layer_stacks.l1_fact.{kind}", torch.zeros_like(stacked[0]))
                weights[ours + SHARED] = shared
    return weights


def import_model(file: ForeignFile, given: Architecture | None) -> NNUE:
    """`given` has the scales, where the file does not."""
    if (
        "input.bias" in file.tensors
        and "layer_stacks.output.weight" in file.tensors
        and len(file.tensors["layer_stacks.output.weight"]) != STACKS
    ):
        raise InputError(
            "of nnue-pytorch's files, only those up to Stockfish 19's net are read;"
            " export it to .nnue there, which is read"
        )
    try:
        blocks = _blocks(file.tensors)
        arch = _architecture(file, Features(tuple(blocks)), given)
        weights = _weights(file.tensors, blocks, arch)
    except (KeyError, IndexError, RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"a tensor is missing or misshapen: {cause}") from error
    shapes = weight_shapes(arch, "ft" + SHARED in weights)
    if {name: weight.shape for name, weight in weights.items()} != shapes:
        raise InputError("its tensors do not fit together")
    contiguous = torch.contiguous_format
    model = NNUE(arch, {name: weights[name].clone(memory_format=contiguous) for name in shapes})
    # nnue-pytorch clips only now and then, so a file's weights may lie just outside the limits.
    for name in _THEIR_NAMES:
        model.clip(name)
    if array := arch.arrays.get("listed"):  # Stockfish 18's net has -128 there
        model.tensors()["listed"].clamp_(-128 / array.scale, 127 / array.scale)
    return model
