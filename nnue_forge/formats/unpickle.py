"""Opens a file of torch.save without running anything that it names."""

import pickle
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch

from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import first_bytes


class Inert:
    """Stands in for every class and function that torch does not know to be harmless."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state


def attributes(thing: object) -> dict[Any, Any]:
    """The attributes of a pickled object; none for anything else."""
    state = getattr(thing, "state", None) if isinstance(thing, Inert) else None
    return state if isinstance(state, dict) else {}


def _plain_dict(*_: object) -> dict[Any, Any]:
    return {}


def unpickle(path: Path) -> Any:
    if not first_bytes(path).startswith(b"PK"):
        raise InputError(f"{path}: not a checkpoint: it is no ZIP archive")
    try:
        with zipfile.ZipFile(path) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise zipfile.BadZipFile("it is compressed, as no checkpoint is")
            if damaged := archive.testzip():  # torch does not look at the checksums
                raise zipfile.BadZipFile(f"the checksum of {damaged} is wrong")
        stand_ins: list[Any] = [
            (_plain_dict if name.endswith((".defaultdict", ".AttributeDict")) else Inert, name)
            for name in torch.serialization.get_unsafe_globals_in_checkpoint(path)
        ]
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(stand_ins):
            # torch can memory-map only a file whose path is valid UTF-8.
            mmap = str(path).isprintable()
            return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path}: it cannot be read without running pickled code, which is never done here;"
            " convert it to .nnue with the trainer that wrote it"
        ) from error
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path}: truncated or damaged: {cause}") from error
