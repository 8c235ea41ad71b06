"""What serialize.py does."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from nnue_forge.architecture.description import Architecture
from nnue_forge.architecture.shapes import ShapeFlags, changed, named, wanted_for
from nnue_forge.data_loader.files import expand_all
from nnue_forge.formats.files import is_checkpoint
from nnue_forge.model import NNUE
from nnue_forge.nets.carry import CHECKED_POSITIONS, carry
from nnue_forge.nets.files import Stored, load, refuse_losing, save, with_virtual_rows
from nnue_forge.nets.reorder import Reordering, reordered
from nnue_forge.support.atomic import refuse_overwriting
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import naming

log = logging.getLogger("nnue")


@dataclass(frozen=True)
class Conversion:
    source: Path
    target: Path
    arch: str | None = None
    shape: ShapeFlags = field(default_factory=ShapeFlags)
    reordering: Reordering = field(default_factory=Reordering)
    compression: str | None = None
    description: str | None = None
    out_sha: bool = False
    force: bool = False


def _destination(job: Conversion) -> Path:
    """With --out-sha, the folder."""
    if not job.out_sha:
        is_checkpoint(job.target)  # which refuses any other name
        data_paths = expand_all(job.reordering.data) if job.reordering.optimize else []
        for source in job.source, *data_paths:
            refuse_overwriting(source, job.target)
    elif not job.target.is_dir():
        if is_checkpoint(job.target):
            raise InputError(f"{job.target}: --out-sha needs a .nnue or a folder as the target")
        return job.target.parent
    return job.target


def _in_wanted_shape(job: Conversion, stored: Stored) -> NNUE:
    model = stored.model
    if not job.arch:
        job.shape.require(model.arch, str(job.source))
        return model
    arch = wanted_for(model.arch, job.arch, job.shape, stored.hides_scales)
    if arch == model.arch:
        return model
    with naming(job.source):
        carried = carry(model, arch, model.virtual)
    if carried.lost:
        raise InputError(
            f"{job.source}: {arch.name} has no place for {'; or for '.join(carried.lost)}."
            " Training can start from the rest, with --resume-from-model"
        )
    log.info(
        f"Carried {model.arch.name} to {arch.name};"
        f" {CHECKED_POSITIONS:,} positions evaluate as before"
    )
    return carried.model


def convert(job: Conversion) -> tuple[Path, Architecture]:
    target = _destination(job)
    job.reordering.check()
    stored = load(job.source, named(job.arch) if job.arch else None)
    model = _in_wanted_shape(job, stored)
    refuse_losing(target, job.force, model.arch)
    if job.shape.virtual is not None:
        model = with_virtual_rows(model, job.shape.virtual)
    if job.compression == "leb128" and model.arch.file.format == "raw":
        raise InputError(f"{model.arch.name} is written as bare arrays, which have no compression")
    if (arch := changed(model.arch, compression=job.compression)) != model.arch:
        model = NNUE(arch, model.tensors())
    if (
        stored.training
        and target.suffix.lower() == ".ckpt"
        and (job.reordering or model is not stored.model)
    ):
        raise InputError(
            f"{job.source}: a run cannot change its architecture, features, compression or order of"
            " neurons; write a .pt or a .nnue"
        )
    if job.reordering:
        model = reordered(model, job.reordering)
    text = stored.description if job.description is None else job.description
    return save(Stored(model, text, stored.training), target, name_by_hash=job.out_sha), model.arch
