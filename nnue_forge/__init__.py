"""A fast trainer for NNUE networks. docs/python.md describes these functions."""

import importlib
from typing import TYPE_CHECKING, Any

from nnue_forge.support.errors import InputError

if TYPE_CHECKING:
    from nnue_forge.data_loader.batches import batches
    from nnue_forge.nets.network import Network, load
    from nnue_forge.training.run import TrainedRun, train

__all__ = ["InputError", "Network", "TrainedRun", "batches", "load", "train"]

# Each is imported when it is first used, since torch takes seconds that --help can do without.
_MODULES = {
    "batches": "data_loader.batches",
    "load": "nets.network",
    "Network": "nets.network",
    "train": "training.run",
    "TrainedRun": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nnue_forge' has no attribute '{name}'")
    return getattr(importlib.import_module(f"nnue_forge.{_MODULES[name]}"), name)
