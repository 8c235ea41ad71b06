"""Which layer stack a position uses: a key is read from the position, and looked up in a table."""

import functools
import math
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from nnue_forge.native import MOST_STACKS
from nnue_forge.support.errors import InputError
from nnue_forge.support.validation import Within

Indices = NDArray[np.int64]
Digit = Literal["pieces", "band", "queens", "layout", "many"]

# A situation is all that a key may depend on, numbered as by StackRule::key in C++.
SITUATIONS = 33 * 4 * 3 * 2
_PIECES, _QUEENS, _LAYOUT, _MANY = np.unravel_index(np.arange(SITUATIONS), (33, 4, 3, 2))
DIGITS: dict[Digit, Indices] = {  # the value of each in every situation
    "pieces": _PIECES,  # on the board, with kings and pawns
    "band": np.maximum(_PIECES - 1, 0) // 4,
    "queens": _QUEENS,  # 2 if the side to move has one, plus 1 if the other side has
    "layout": _LAYOUT,  # pawns are on both wings (0), on one (1), or gone (2)
    "many": _MANY,  # 1 if a side has two or more pieces other than pawns and king
}
# Whether a situation has enough pieces for its pawns and officers.
POSSIBLE = 2 - _LAYOUT + _MANY + np.maximum(_MANY, (_QUEENS + 1) // 2) <= _PIECES - 2


def number_of(digits: tuple[Digit, ...]) -> Indices:
    """In every situation, the number that has these digits, the last varying fastest."""
    number = np.zeros(SITUATIONS, np.int64)
    for digit in digits:
        number = number * count_of((digit,)) + DIGITS[digit]
    return number


def count_of(digits: tuple[Digit, ...]) -> int:
    return math.prod(int(DIGITS[digit].max()) + 1 for digit in digits)


@dataclass(frozen=True)
class StackRule:
    """Without a table or owners, each key has a stack of its own."""

    key: tuple[Digit, ...] = ()
    table: tuple[Annotated[int, Within(0, MOST_STACKS - 1)], ...] = ()  # the stack of each key
    # The table as SFNNv20 has it: for each key, the key whose stack it uses.
    owners: tuple[int, ...] = ()
    # Training adds these to each stack's own weights, and export folds them in.
    shared_fc0: bool = field(default=True, compare=False)  # one fc0 for all stacks
    # For each of these numbers, all layers once for each of its values.
    shared_terms: tuple[tuple[Digit, ...], ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        keys = count_of(self.key)
        if len(set(self.key)) < len(self.key) or {"pieces", "band"} <= set(self.key):
            raise InputError("'key' may have each digit once, and only one of pieces and band")
        if self.table and self.owners:
            raise InputError("give 'table' or 'owners', not both")
        for name, entries in ("table", self.table), ("owners", self.owners):
            if len(entries) not in (0, keys):
                raise InputError(
                    f"'{name}' needs one entry for each of the {keys} keys, not {len(entries)}"
                )
        if any(not 0 <= key < keys or self.owners[key] != key for key in self.owners):
            raise InputError(f"each of 'owners' has to be a key below {keys} that owns itself")
        if self.count > MOST_STACKS:
            raise InputError(f"{self.count} stacks are more than {MOST_STACKS}; give a 'table'")
        if unused := set(range(self.count)) - set(self.stack_of_key.tolist()):
            raise InputError(
                f"'table' has to use every stack up to its highest, and lacks {min(unused)}"
            )
        if any(not term or not set(term) <= set(self.key) for term in self.shared_terms):
            raise InputError(
                f"each of 'shared_terms' needs digits of the key: {', '.join(self.key)}"
            )

    @functools.cached_property
    def stack_of_key(self) -> Indices:
        if self.owners:
            return np.unique(self.owners, return_inverse=True)[1]
        return np.array(self.table or range(count_of(self.key)))

    @property
    def count(self) -> int:
        return int(self.stack_of_key.max()) + 1

    @property
    def stack_of_situation(self) -> Indices:
        return self.stack_of_key[number_of(self.key)]

    @property
    def term_count(self) -> int:
        return sum(map(count_of, self.shared_terms))

    def terms_of_stacks(self) -> Indices:
        """[shared term, stack]: the copy that it gets, by its owner or else by its first key."""
        first_keys = np.unique(self.stack_of_key, return_index=True)[1]
        keys = np.unique(self.owners) if self.owners else first_keys
        situations = np.unique(number_of(self.key), return_index=True)[1][keys]
        rows, start = np.zeros((len(self.shared_terms), self.count), np.int64), 0
        for row, term in zip(rows, self.shared_terms, strict=True):
            row[:] = start + number_of(term)[situations]
            start += count_of(term)
        return rows


def owners_by_counts(key: tuple[Digit, ...], counts: Indices, least: int) -> tuple[int, ...]:
    """`counts` has the positions in each situation. A key with fewer than `least` of them gets the
    stack of the most similar key that has enough."""
    keys = number_of(key)
    seen = np.bincount(keys, counts, count_of(key))
    if not len(stored := np.flatnonzero(seen >= least)):
        raise InputError(f"no stack key has {least:,} positions in it")
    situations = np.unique(keys, return_index=True)[1]
    digits = {name: DIGITS[name][situations] * (name in key) for name in DIGITS}

    def distance(own: int, other: int) -> tuple[float, ...]:
        gap = {name: abs(int(values[own] - values[other])) for name, values in digits.items()}
        return (
            gap["band"] + gap["pieces"] + (100 if gap["queens"] else 0),
            bool(gap["layout"]) + bool(gap["many"]),
            gap["layout"] + gap["many"],
            -seen[other],
        )

    nearest = (min(stored, key=functools.partial(distance, own)) for own in range(len(seen)))
    return tuple(map(int, nearest))


BY_BAND = StackRule(("band",))
