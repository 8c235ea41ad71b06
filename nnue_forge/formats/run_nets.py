"""Finds the architecture of a raw net that is still in the directory of the run that wrote it."""

import re
from pathlib import Path

from nnue_forge.architecture.description import Architecture
from nnue_forge.formats.raw import sizes
from nnue_forge.support.errors import InputError

_RUN_NET_NAME = re.compile(r"(last|best|best-step=\d+|stage=\d+|epoch=\d+-step=\d+)\.nnue")


def find_run_architecture(path: Path) -> Architecture | None:
    """Return the raw architecture in the `last.ckpt` beside `path`, if the net has its size."""
    path = path.resolve()
    checkpoint_path = path.with_name("last.ckpt")
    if not (_RUN_NET_NAME.fullmatch(path.name) and checkpoint_path.is_file()):
        return None
    from nnue_forge.formats.checkpoint import Checkpoint, read_checkpoint  # which imports torch

    try:
        checkpoint = read_checkpoint(checkpoint_path)
    except InputError:  # the net has to stay readable beside a corrupt checkpoint
        return None
    if not isinstance(checkpoint, Checkpoint) or checkpoint.arch.file.format != "raw":
        return None
    return checkpoint.arch if path.stat().st_size in sizes(checkpoint.arch) else None
