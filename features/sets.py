"""All that a net reads from a position: piece inputs, listed inputs, and its layer stack."""

import functools
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from nnue_forge import native
from nnue_forge.features.pieces import NO_PIECES, PIECE_SETS, PieceSet
from nnue_forge.features.stacks import BY_BAND, StackRule
from nnue_forge.support.errors import InputError

Wing = Literal["a-d", "e-h"]


@dataclass(frozen=True)
class ListedSet:
    """Rows for two pieces, such as threats. cpp/features lists the active ones."""

    name: str
    kind: Literal["threats", "pairs"]
    rows: int
    hashes: tuple[int, int]  # with the own king on files a to d, and on e to h

    @property
    def family(self) -> str:
        """The name without a version: Full_Threats for Full_Threats_18."""
        stem, _, version = self.name.rpartition("_")
        return stem if version.isdigit() else self.name

    def mirrored_rows(self) -> NDArray[np.int32]:
        """For each row, that of the same feature with the own king on the other wing."""
        return native.mirrored_rows(self.name).view(np.int32)


LISTED_SETS = {
    listed.name: listed
    for listed in (
        # Stockfish 18 has one hash for threats and pieces together; this one makes theirs give it.
        ListedSet("Full_Threats_18", "threats", 79856, (0x78000000, 0x78000007)),
        ListedSet("Full_Threats_19", "threats", 59808, (0x2E6B9D04, 0x2C41EAEA)),
        ListedSet("PP_3Wide", "pairs", 4560, (0x86F2B1DD, 0x5C80FA69)),
    )
}
Part = PieceSet | ListedSet


@dataclass(frozen=True)
class Features:
    parts: tuple[Part, ...]  # in the order of a file: listed sets, and at most one piece set
    listed_mirror: Wing = "a-d"  # the files that the listed sets bring the own king to
    stacks: StackRule = BY_BAND
    host_lists: bool = True  # if False, a batch has no planes or lists, and a GPU derives them

    @functools.cached_property
    def pieces(self) -> PieceSet:
        return next((part for part in self.parts if isinstance(part, PieceSet)), NO_PIECES)

    @property
    def listed(self) -> dict[ListedSet, slice]:
        """Each listed set, with its place among the rows of them all."""
        places, start = {}, 0
        for part in self.parts:
            if isinstance(part, ListedSet):
                places[part] = slice(start, start := start + part.rows)
        return places

    @property
    def listed_rows(self) -> int:
        return sum(part.rows for part in self.listed)

    @property
    def hash(self) -> int:
        value = 0
        for part in self.parts:
            own = (
                part.hash
                if isinstance(part, PieceSet)
                else part.hashes[self.listed_mirror == "e-h"]
            )
            value = (value << 1 | value >> 31) % 2**32 ^ own
        return value

    def name(self, virtual: bool = False) -> str:
        return "+".join(
            f"{part.name}^" if virtual and part == self.pieces else part.name for part in self.parts
        )

    @functools.cached_property
    def native(self) -> native.Features:
        return _native(self)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "native"}


@functools.cache
def _native(features: Features) -> native.Features:
    pieces = features.pieces
    return native.Features(
        planes=pieces.planes,
        groups=pieces.groups,
        black_flip=pieces.black_flip,
        mirror=pieces.mirror_of_king().tolist(),
        group=pieces.group_of_king().tolist(),
        stacks=features.stacks.count,
        stack_of_key=features.stacks.stack_of_situation.tolist(),
        listed=[part.name for part in features.listed],
        queenside=features.listed_mirror == "a-d",
        host_lists=features.host_lists,
    )


def parse_features(text: str, like: Features | None = None) -> tuple[Features, bool]:
    """Return the sum of sets, and whether it asks for virtual rows.

    What the text leaves open is as in `like`; without that, a set's version is the newest.
    """
    like = like or Features(())
    known: dict[str, Part] = {}
    for part in *PIECE_SETS.values(), *LISTED_SETS.values(), *like.parts:
        known[part.name.lower()] = part
        if isinstance(part, ListedSet):
            known[part.family.lower()] = part
    names = [name.strip().lower() for name in text.split("+")]
    if any(name.removesuffix("^") not in known for name in names):
        raise InputError(
            f"unknown features '{text}'; use {', '.join(f'{name}^' for name in PIECE_SETS)},"
            f" one of those without ^, {', '.join(LISTED_SETS)}, or a sum with +"
        )
    parts = tuple(known[name.removesuffix("^")] for name in names)
    if len(set(parts)) < len(parts) or sum(isinstance(part, PieceSet) for part in parts) > 1:
        raise InputError(f"features '{text}': a sum has each set once, and only one set of pieces")
    features = replace(like, parts=parts)
    marked = [part for name, part in zip(names, parts, strict=True) if name.endswith("^")]
    if marked not in ([], [features.pieces]):
        raise InputError(
            f"features '{text}': only sets of pieces have virtual rows; Stockfish 18's inputs"
            " are Full_Threats+HalfKAv2_hm^"
        )
    return features, bool(marked)


HALFKA_V2_HM = Features((PIECE_SETS["HalfKAv2_hm"],))
