"""Finds the tensors and the scales in a .ckpt or .pt of nnue-pytorch, of any era."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nnue_forge.architecture.shapes import SCALES
from nnue_forge.architecture.tables import presets
from nnue_forge.formats.unpickle import attributes
from nnue_forge.support.errors import InputError

# nnue-pytorch's keys have changed over the years. These steps bring them all to the oldest form.
_RENAMED = (("_orig_mod.", ""), ("l1.factorized_linear.", "l1_fact."), (".linear.", "."))
_NEWER_PREFIX = "model."


@dataclass(frozen=True)
class ForeignFile:
    tensors: dict[str, Tensor]  # with keys such as input.weight and layer_stacks.l1.bias
    scales: str | None  # their name, if the file records them, or is from before they ever changed


def _dict(thing: object) -> dict[Any, Any]:
    return thing if isinstance(thing, dict) else {}


def _modules(root: object) -> dict[str, dict[Any, Any]]:
    """The attributes of each module of a pickled tree, by the prefix of its keys."""
    found, waiting, seen = {}, [("", root)], set()
    while waiting:
        prefix, module = waiting.pop()
        if id(module) not in seen:
            seen.add(id(module))
            found[prefix] = attributes(module)
            children = _dict(found[prefix].get("_modules")).items()
            waiting += [(f"{prefix}{name}.", child) for name, child in children]
    return found


def _numbers_of(scales: str) -> dict[str, float]:
    """What its settings have been called, with the values that mean these scales."""
    head = presets()[SCALES[scales]].head
    fc0, fc1, fc2 = head.layers
    names = {
        "nnue2score": head.eval_scale,
        "weight_scale_out": head.raw_units,
        "quantized_one ft_quantized_one": head.scale,
        "ft_quantized_max": head.accumulator_ceiling,
        "hidden_quantized_one": fc0.sum_scale / fc0.scale,
        "weight_scale_hidden weight_scale_l1": fc0.scale,
        "weight_scale_l2": fc1.scale,
        "weight_scale_l_out": fc2.scale,
        "inference_l0_division_factor": 2**head.shift,
        "inference_sqr_crelu_division_factor": 128,
        "hidden_quantized_max weight_quantized_max_hidden": 127,
    }
    return {name: value for several, value in names.items() for name in several.split()}


def _recorded_scales(modules: dict[str, dict[Any, Any]]) -> str | None:
    recorded: dict[str, float] = {}
    for module in modules.values():
        manager = attributes(module.get("quantization"))
        for source in module, manager, attributes(manager.get("config")):
            numbers = {name: source.get(name) for name in _numbers_of("127")}
            recorded |= {name: x for name, x in numbers.items() if isinstance(x, int | float)}
    if not recorded.keys() & {"quantized_one", "ft_quantized_one"}:
        return None
    for scales in SCALES:
        if recorded.items() <= _numbers_of(scales).items():
            return scales
    listed = ", ".join(f"{name} {value:g}" for name, value in recorded.items())
    raise InputError(f"its scales are those of no Stockfish: {listed}")


def foreign_file(content: Any) -> ForeignFile | None:
    """None if it is not one of theirs."""
    modules = _modules(content)
    found = _dict(_dict(content).get("state_dict", content)) or {
        f"{prefix}{name}": parameter
        for prefix, module in modules.items()
        for name, parameter in _dict(module.get("_parameters")).items()
    }
    tensors, newer = {}, False
    for key, tensor in found.items():
        if isinstance(key, str) and isinstance(tensor, Tensor) and tensor.layout == torch.strided:
            for old, new in _RENAMED:
                key = key.replace(old, new)
            newer |= key.startswith(_NEWER_PREFIX)
            if tensor.nbytes > tensor.untyped_storage().nbytes():
                raise InputError(f"damaged: '{key}' is larger than its data")
            tensors[key.removeprefix(_NEWER_PREFIX)] = tensor.detach().float()
    if "layer_stacks.l1.weight" not in tensors:
        return None
    return ForeignFile(tensors, _recorded_scales(modules) or (None if newer else "127"))
