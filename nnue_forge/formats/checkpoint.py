"""Our .pt and .ckpt: plain dicts of tensors and numbers, so that loading runs no code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nnue_forge.architecture.description import Architecture
from nnue_forge.architecture.tables import from_table, to_table
from nnue_forge.formats.migration import from_version_1
from nnue_forge.formats.nnue_pytorch_file import ForeignFile, foreign_file
from nnue_forge.formats.unpickle import unpickle
from nnue_forge.support.atomic import writing
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import naming

FORMAT = "nnue-forge"
FORMAT_VERSION = 2


@dataclass(frozen=True)
class Checkpoint:
    """Float weights and, in the .ckpt of a run, all that the run needs to go on."""

    arch: Architecture
    weights: dict[str, Tensor]
    description: str
    training: dict[str, Any] | None = None


def _lightning_counters(training: dict[str, Any] | None) -> dict[str, int]:
    """The epoch under way or just ended, counted from 0, and the steps taken."""
    if not training:
        return {"epoch": 0, "global_step": 0}
    place = training["place"]
    just_ended = place["epoch"] > 0 and place["epoch_positions"] == 0
    return {
        "epoch": place["epoch"] - 1 if just_ended else place["epoch"],
        "global_step": place["step"],
    }


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    content = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "arch": checkpoint.arch.name,
        "architecture": to_table(checkpoint.arch),
        "description": checkpoint.description,
        "state_dict": checkpoint.weights,
        "training": checkpoint.training,
        **_lightning_counters(checkpoint.training),
    }
    with writing(path) as out:
        try:
            torch.save(content, out)
        except RuntimeError as error:  # torch's own failure to close hides the real one
            raise OSError(getattr(error.__context__, "strerror", None) or error) from error


def read_checkpoint(path: Path) -> Checkpoint | ForeignFile:
    content = unpickle(path)
    with naming(path):
        if isinstance(content, dict) and content.get("format") == FORMAT:
            return _ours(content)
        if theirs := foreign_file(content):
            return theirs
        raise InputError(
            "not written by nnue-forge, or by nnue-pytorch since 2021; convert it to .nnue"
            " with the trainer that wrote it"
        )


def _ours(content: dict[str, Any]) -> Checkpoint:
    if (version := content.get("format_version")) not in (1, FORMAT_VERSION):
        raise InputError(f"format version {version} needs a newer nnue-forge")
    kinds: dict[str, Any] = {
        "arch": str,
        "description": str,
        "state_dict": dict,
        "training": dict | None,
    }
    for key, kind in kinds.items():
        if not isinstance(content.get(key, ...), kind):
            raise InputError(f"damaged: '{key}' is missing or of the wrong type")
    if version == 1:
        content = from_version_1(content)
    with naming("its architecture is damaged, or from a newer nnue-forge"):
        arch = from_table(content.get("architecture"))
    return Checkpoint(arch, content["state_dict"], content["description"], content["training"])
