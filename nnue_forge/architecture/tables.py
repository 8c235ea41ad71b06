"""Descriptions as TOML tables: the presets, and users' files that may start from one."""

import dataclasses
import functools
import tomllib
from pathlib import Path
from typing import Any

from nnue_forge.architecture.description import Architecture, EngineFacts, FileLayout, Listed
from nnue_forge.architecture.head import Head, Layer
from nnue_forge.features.pieces import PIECE_SETS, PieceSet
from nnue_forge.features.stacks import StackRule
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import naming
from nnue_forge.support.validation import read_toml, validated

Table = dict[str, Any]

PRESET_FOLDER = Path(__file__).with_name("presets")
_PARTS = {"head": Head, "pieces": PieceSet, "listed": Listed, "stacks": StackRule}
_PARTS |= {"file": FileLayout, "engine": EngineFacts, "fc0": Layer, "fc1": Layer, "fc2": Layer}
# Giving the first of a pair takes away the second, if the base has it.
_REPLACES = (
    ("scale", "sum_scale"),
    ("sum_scale", "scale"),
    ("table", "owners"),
    ("owners", "table"),
    ("key", "table"),
    ("key", "owners"),
    ("key", "shared_terms"),
)


def to_table(arch: Architecture) -> Table:
    """With every value, so that no later default or preset can change its meaning."""
    table = dataclasses.asdict(arch)
    if not arch.clip_limits:  # the tag in a .nnue, and so its hash, stays as version 0.4.0 wrote it
        del table["clip_limits"]
    return table


def from_table(table: Any) -> Architecture:
    return validated(Architecture, table)


def _merged(base: Table, changes: Table) -> Table:
    replaced = {old for new, old in _REPLACES if new in changes}
    table = {key: value for key, value in base.items() if key not in replaced}
    for key, value in changes.items():
        both_are_tables = isinstance(value, dict) and isinstance(table.get(key), dict)
        table[key] = _merged(table[key], value) if both_are_tables else value
    return table


def _looked_up(key: str, name: object, known: dict[str, Any]) -> Any:
    for candidate, value in known.items():
        if candidate.lower() == str(name).lower():
            return value
    raise InputError(f"'{key}': {name!r} has to be one of {', '.join(known)}")


def _with_bases(table: Table) -> Table:
    """With what it takes from a preset and from a named set of pieces."""
    table, base = dict(table), {}
    if "base" in table:
        base = _with_bases(_looked_up("base", table.pop("base"), _preset_tables()))
    if isinstance(pieces := table.get("pieces"), dict) and "base" in pieces:
        known = _looked_up("pieces.base", pieces["base"], PIECE_SETS | {"none": None})
        changes = {key: value for key, value in pieces.items() if key != "base"}
        table["pieces"] = known and dataclasses.asdict(known) | changes
        base.pop("pieces", None)
    return _merged(base, table)


@functools.cache
def _preset_tables() -> dict[str, Table]:
    paths = sorted(PRESET_FOLDER.glob("*.toml"))
    return {path.stem: tomllib.loads(path.read_text()) for path in paths}


def _unchecked(kind: Any, value: Any) -> Any:
    """A test validates the presets, so that no command has to import pydantic for them."""
    if isinstance(value, dict):
        return kind(**{key: _unchecked(_PARTS.get(key), part) for key, part in value.items()})
    return tuple(_unchecked(None, item) for item in value) if isinstance(value, list) else value


@functools.cache
def presets() -> dict[str, Architecture]:
    """Stockfish's, oldest first, and then those for other engines."""
    found = [
        _unchecked(Architecture, _with_bases(table) | {"name": name})
        for name, table in _preset_tables().items()
    ]
    found.sort(key=lambda arch: (not arch.engine.since, arch.engine.since))
    return {arch.name: arch for arch in found}


def stockfish_presets() -> list[Architecture]:
    return [arch for arch in presets().values() if arch.file.format == "nnue"]


def loaded_by_release(version: str) -> list[Architecture]:
    """The presets that a Stockfish release loads, its main net first."""
    found = [arch for arch in stockfish_presets() if version in arch.engines]
    return sorted(found, key=lambda arch: arch.option != "EvalFile")


def read_description(path: Path) -> Architecture:
    """The net is named after its file. A Stockfish release loads it only if it equals its own."""
    table = read_toml(path)
    with naming(path):
        arch = from_table({"name": str(path)} | _with_bases(table))
    stock = next((preset for preset in stockfish_presets() if preset.form == arch.form), None)
    releases = stock.engines if stock else ()
    return dataclasses.replace(arch, engine=dataclasses.replace(arch.engine, releases=releases))
