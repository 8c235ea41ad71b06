"""Brings the content of an older .pt or .ckpt to today's format."""

from typing import Any

from nnue_forge.architecture.shapes import named
from nnue_forge.architecture.tables import to_table
from nnue_forge.support.errors import InputError

# The first word of an array's name, and the optimizer's states.
_ARRAYS = {"table": "ft", "relations": "listed", "first": "fc0", "middle": "fc1", "output": "fc2"}
_STATES = {"weights": "weights", "means": "exp_avg", "squares": "exp_avg_sq", "slow": "slow"}


def _renamed(tensors: Any) -> Any:
    if not isinstance(tensors, dict):  # damage, which the reader reports
        return tensors
    parts = ((str(name).partition("_"), tensor) for name, tensor in tensors.items())
    return {_ARRAYS.get(first, first) + bar + rest: tensor for (first, bar, rest), tensor in parts}


def from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """Version 1 has only a preset's name, with any changes, and other names for the arrays."""
    if ".toml" in content["arch"].lower():
        raise InputError("damaged: 'arch' is no name of format version 1")
    training = content["training"] and {
        _STATES.get(key, key): _renamed(value) if key in _STATES else value
        for key, value in content["training"].items()
    }
    return content | {
        "architecture": to_table(named(content["arch"])),
        "state_dict": _renamed(content["state_dict"]),
        "training": training,
    }
