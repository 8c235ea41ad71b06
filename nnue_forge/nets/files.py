"""Reads and writes a model as a checkpoint, or as the file that its engine loads."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nnue_forge.architecture.description import Architecture
from nnue_forge.formats.bullet import import_bullet
from nnue_forge.formats.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from nnue_forge.formats.files import (
    KINDS,
    encode_net,
    holds_floats,
    is_checkpoint,
    parse_net,
    read_net,
)
from nnue_forge.formats.nnue_pytorch import import_model
from nnue_forge.formats.nnue_pytorch_file import ForeignFile
from nnue_forge.model import BY_PIECE, NNUE, SHARED, weight_shapes
from nnue_forge.nets.check import check_net
from nnue_forge.nets.quantise import from_net, to_net
from nnue_forge.support.atomic import refuse_replacing, writing
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import digest_of, naming


@dataclass(frozen=True)
class Stored:
    model: NNUE
    description: str
    training: dict[str, Any] | None = None
    imported_from: str | None = None  # the other trainer that wrote these float weights
    hides_scales: bool = False  # the file has its sizes, but its scales may be another release's


def require_shapes(path: Path, tensors: Any, shapes: dict[str, tuple[int, ...]]) -> None:
    if not isinstance(tensors, dict) or tensors.keys() != shapes.keys():
        raise InputError(f"{path}: damaged: it lacks tensors of its architecture, or has others")
    for name, shape in shapes.items():
        tensor = tensors[name]
        dense = isinstance(tensor, Tensor) and tensor.layout == torch.strided
        if not dense or (tensor.shape, tensor.dtype) != (shape, torch.float32):
            raise InputError(f"{path}: damaged: '{name}' is not float32 of shape {shape}")


def load(path: Path, given: Architecture | None = None, whole_run: bool = False) -> Stored:
    """`given` is for files that do not reveal their architecture, or not all of it."""
    if not holds_floats(path):
        net = read_net(path, given)
        custom = net.arch.file.format == "nnue" and not (net.arch.engines or net.arch.listed.sets)
        with naming(path):
            return Stored(from_net(net), net.description, hides_scales=custom)
    checkpoint = read_checkpoint(path) if is_checkpoint(path) else None
    if isinstance(checkpoint, Checkpoint):
        shapes = weight_shapes(checkpoint.arch, "ft" + SHARED in checkpoint.weights)
        require_shapes(path, checkpoint.weights, shapes)
        weights = {name: checkpoint.weights[name].detach().contiguous() for name in shapes}
        return Stored(NNUE(checkpoint.arch, weights), checkpoint.description, checkpoint.training)
    trainer = "nnue-pytorch" if checkpoint else "bullet"
    with naming(path):
        if whole_run:
            raise InputError(
                f"{trainer} wrote it, so only its weights can be taken, with a fresh"
                " optimizer and schedule: give it to --resume-from-model"
            )
        model = import_model(checkpoint, given) if checkpoint else import_bullet(path, given)
    return Stored(
        model, f"Trained with {trainer}", imported_from=trainer, hides_scales=bool(checkpoint)
    )


@torch.no_grad()
def with_virtual_rows(model: NNUE, virtual: bool) -> NNUE:
    """The same function, with virtual rows added as zeros or folded into the real ones."""
    if virtual == model.virtual:
        return model
    weights = model.tensors()
    if not virtual:
        weights |= {
            name: weights[name] + model.shared(name) for name in BY_PIECE if name in weights
        }
    shapes = weight_shapes(model.arch, virtual)
    kept = {
        name: weights[name] if name in weights else torch.zeros(shapes[name]) for name in shapes
    }
    return NNUE(model.arch, kept)


def refuse_losing(path: Path, force: bool, arch: Architecture) -> None:
    """Without `force`, replace only what an earlier export of a net of `arch` may have written."""
    if force or not path.is_file() or not path.stat().st_size or path.suffix.lower() not in KINDS:
        return
    if content := _describe_protected_content(path, arch):
        refuse_replacing(path, force, content)


def _describe_protected_content(path: Path, arch: Architecture) -> str | None:
    try:
        if not is_checkpoint(path):
            if path.suffix.lower() != ".nnue":  # other programs use .bin and .net too
                read_net(path, arch)
            return None
        checkpoint = read_checkpoint(path)
    except InputError:
        return f"a file that is not a net of {arch.name}"
    if isinstance(checkpoint, ForeignFile):
        return "a file of nnue-pytorch"
    if checkpoint.training is not None:
        return "a run's checkpoint"
    if checkpoint.arch.form != arch.form:
        return f"the weights of another architecture, {checkpoint.arch.name}"
    return None


def save(stored: Stored, path: Path, name_by_hash: bool = False) -> Path:
    """Return where the file went. With `name_by_hash`, `path` is the folder for a .nnue."""
    model = stored.model
    if not name_by_hash and is_checkpoint(path):
        training = stored.training if path.suffix.lower() == ".ckpt" else None
        write_checkpoint(
            Checkpoint(model.arch, model.tensors(), stored.description, training), path
        )
        return path
    with naming(f"{path}: not written"):
        if model.arch.file.format == "nnue" and not name_by_hash and path.suffix.lower() != ".nnue":
            raise InputError("the name of a net in Stockfish's format has to end in .nnue")
        content = encode_net(to_net(model, stored.description))
        given = model.arch if model.arch.file.format == "raw" else None
        check_net(parse_net(np.frombuffer(content, np.uint8), given), model)
    digest = hashlib.sha256(content).hexdigest()
    if name_by_hash:
        path /= f"nn-{digest[:12]}.nnue"
    with writing(path) as out:
        out.write(content)
        out.flush()
        if digest_of(Path(out.name)) != digest:
            raise InputError(f"{path}: not written: the file does not read back the same")
    return path
