"""SFNNv20's stack table, as nnue-pytorch's --ls-* flags ask for it."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnue_forge import native
from nnue_forge.architecture.description import Architecture
from nnue_forge.data_loader.files import open_file
from nnue_forge.features.stacks import SITUATIONS, Digit, Indices, StackRule, owners_by_counts
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import naming
from nnue_forge.support.threads import over_chunks
from nnue_forge.training.settings.network import NetworkSettings

log = logging.getLogger("nnue")

THEIR_DIGITS: dict[str, Digit] = {
    "piececount": "band",
    "queen": "queens",
    "pawnhalf": "layout",
    "manyoffi": "many",
}


def _digits(text: str, separator: str, flag: str) -> tuple[Digit, ...]:
    names = [name.strip() for name in text.lower().split(separator)]
    if not set(names) <= THEIR_DIGITS.keys():
        raise InputError(f"{flag}: '{text}' may name only {', '.join(THEIR_DIGITS)}")
    return tuple(THEIR_DIGITS[name] for name in names)


def _situation_counts(path: Path) -> Indices:
    file = open_file(path)

    def count(place: tuple[int, int]) -> Indices:
        situations = native.stack_keys(native.all_samples(file.reader, place)).view(np.uint16)
        return np.bincount(situations, minlength=SITUATIONS)

    chunks = over_chunks(count, file.places(), size=lambda place: place[1])
    return sum((counts for _, counts in chunks), np.zeros(SITUATIONS, np.int64))


def _listed_owners(text: str, keys: int) -> tuple[int, ...]:
    pairs = (pair.split(":") for pair in text.split(",") if pair.strip())
    try:
        moved = {int(key): int(owner) for key, owner in pairs}
    except ValueError:
        moved = {-1: -1}
    if not moved.keys() <= set(range(keys)):
        raise InputError(f"it has to be KEY:OWNER,... with keys below {keys}")
    return tuple(moved.get(key, key) for key in range(keys))


def with_stack_flags(arch: Architecture, s: NetworkSettings, keep_table: bool) -> Architecture:
    """With `keep_table`, the table is that of a trained net, and is not counted again."""
    rule, engine = arch.stacks, arch.engine
    if not (s.ls_keys or s.ls_remap_data or s.ls_remap_table) and s.ls_factors is None:
        return arch
    if not arch.file.stack_table:
        raise InputError(
            f"the --ls-* flags are for a net with a stack table, and {arch.name} has none"
        )
    if s.ls_keys and (key := _digits(s.ls_keys, ":", "--ls-keys")) != rule.key:
        terms = tuple(term for term in rule.shared_terms if set(term) <= set(key))
        with naming("--ls-keys"):
            rule, engine = StackRule(key, shared_terms=terms), replace(engine, releases=())
    if s.ls_factors is not None:
        texts = [text for text in s.ls_factors.split(":") if text.strip()]
        terms = tuple(_digits(text, "+", "--ls-factors") for text in texts)
        with naming("--ls-factors"):
            rule = replace(rule, shared_terms=terms)
    if s.ls_remap_table:
        with naming("--ls-remap-table"):
            rule = replace(rule, owners=_listed_owners(s.ls_remap_table, len(rule.stack_of_key)))
    elif s.ls_remap_data and keep_table:
        log.info(
            f"The net keeps its table of {rule.count} stacks, so --ls-remap-data is not counted"
        )
    elif s.ls_remap_data:
        counts = _situation_counts(Path(s.ls_remap_data).expanduser())
        with naming(s.ls_remap_data):
            rule = replace(rule, owners=owners_by_counts(rule.key, counts, s.ls_remap_min))
        log.info(f"Counted {counts.sum():,} positions of {s.ls_remap_data}: {rule.count} stacks")
    return replace(arch, stacks=rule, engine=engine)
