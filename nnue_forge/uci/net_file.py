"""Turns a net, in any form that a user gives, into a file that an engine loads."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from nnue_forge.architecture.description import Architecture
from nnue_forge.formats.files import CHECKPOINTS, is_bullet_weights, read_net
from nnue_forge.support.errors import InputError

LARGEST_NET = 4 << 30
USUAL_OPTION = "EvalFile"


@dataclass(frozen=True)
class NetFile:
    path: Path
    option: str  # the UCI option that takes it
    arch: Architecture | None  # None for a raw net that nothing describes


def make_net_file(
    source: Path, stem: Path, given: Architecture | None = None, option: str | None = None
) -> NetFile:
    """Export or copy `source` to `stem`, plus the ending that the engine expects.

    A .nnue has to be in Stockfish's format, unless the user has named the `option`: other engines
    give their raw nets that ending too.
    """
    ending = source.suffix.lower()
    if ending in CHECKPOINTS or is_bullet_weights(source):
        from nnue_forge.nets.files import load, save  # which imports torch

        stored = load(source, given)
        target = stem.with_suffix(".nnue")
        save(stored, target)
        return NetFile(target, option or stored.model.arch.option, stored.model.arch)

    target = stem.with_suffix(ending if ending[1:].isalnum() and ending.isascii() else "")
    try:
        if source.stat().st_size > LARGEST_NET:
            raise InputError(f"{source}: a net has to be under 4 GiB")
        shutil.copyfile(source, target)
    except OSError as error:
        raise InputError(f"{source}: cannot copy to {target.parent}: {error.strerror}") from error
    if ending == ".nnue" or given:
        try:
            arch = read_net(target, given).arch
            return NetFile(target, option or arch.option, arch)
        except InputError as error:
            if not option:
                target.unlink()
                raise InputError(str(error).replace(str(target), str(source))) from error
    return NetFile(target, option or USUAL_OPTION, None)
