"""A quantised net, and the fields of a file, which readers and writers both walk."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnue_forge import native
from nnue_forge.architecture.description import Architecture
from nnue_forge.features.sets import ListedSet, Part
from nnue_forge.support.errors import InputError

LEB128_MARKER = b"COMPRESSED_LEB128"


@dataclass(frozen=True)
class Net:
    """The numbers that an engine loads."""

    arch: Architecture
    arrays: dict[str, NDArray[Any]]
    description: str

    @staticmethod
    def blank(arch: Architecture, description: str = "") -> "Net":
        """A net of unset arrays, which take no memory until they are filled."""
        arrays = {name: np.empty(array.shape, array.dtype) for name, array in arch.arrays.items()}
        return Net(arch, arrays, description)

    def rows(self, part: Part, psqt: bool = False) -> list[NDArray[Any]]:
        """Views of the rows of one set of inputs, in the order of a file."""
        if isinstance(part, ListedSet):
            return [
                self.arrays["listed_psqt" if psqt else "listed"][self.arch.features.listed[part]]
            ]
        table, spare = ("psqt", "spare_psqt") if psqt else ("ft", "spare")
        if part.plane_order == "by_kind" and not part.spare_row:
            return [self.arrays[table]]
        views = []
        for group, rows in enumerate(self.arrays[table]):
            if part.spare_row:
                views.append(self.arrays[spare][group])
            views += [rows[64 * plane : 64 * plane + 64] for plane in part.planes_of_file()]
        return views


@dataclass(frozen=True)
class Values:
    views: list[NDArray[Any]]  # into a net's arrays; the file has them one after another
    leb128: bool = False
    padding: int = 0  # filler columns after each row

    def stored_bytes(self, view: NDArray[Any]) -> int:
        return view.nbytes // view.shape[-1] * (view.shape[-1] + self.padding)


Field = Values | bytes  # bytes are the same in every net of its architecture, as a hash is


def word(value: int) -> bytes:
    return value.to_bytes(4, "little")


def encoded(fields: Iterable[Field]) -> Iterator[Any]:
    """Yield the file's bytes in pieces."""
    for field in fields:
        if isinstance(field, bytes):
            yield field
        elif field.leb128:
            payloads = [native.encode_leb128(view) for view in field.views]
            yield LEB128_MARKER + word(sum(map(len, payloads)))
            yield from (payload.data for payload in payloads)
        elif field.padding:
            yield np.pad(field.views[0], ((0, 0), (0, field.padding))).data
        else:
            yield from (np.ascontiguousarray(view).data for view in field.views)


class Reader:
    def __init__(self, data: NDArray[np.uint8]) -> None:
        self.data, self.offset = data, 0

    @property
    def left(self) -> int:
        return len(self.data) - self.offset

    def take(self, size: int) -> NDArray[np.uint8]:
        if size > self.left:
            raise InputError(f"truncated: at least {size - self.left:,} bytes are missing")
        self.offset += size
        return self.data[self.offset - size : self.offset]

    def word(self) -> int:
        return int.from_bytes(self.take(4).tobytes(), "little")

    def read(self, fields: Iterable[Field], fill: bool = True) -> None:
        """Without `fill`, only see that the fields are there."""
        for field in fields:
            if isinstance(field, bytes):
                if self.take(len(field)).tobytes() != field:
                    wanted = field[:16].hex(" ")
                    raise InputError(
                        f"damaged, or another net: at byte {self.offset - len(field)}"
                        f" it lacks the bytes {wanted}"
                    )
            elif field.leb128:
                self._read_leb128(field.views, fill)
            else:
                for view in field.views:
                    stored = self.take(field.stored_bytes(view))
                    if fill:
                        view[...] = stored.view(view.dtype).reshape(*view.shape[:-1], -1)[
                            ..., : view.shape[-1]
                        ]

    def _read_leb128(self, views: list[NDArray[Any]], fill: bool) -> None:
        if self.take(len(LEB128_MARKER)).tobytes() != LEB128_MARKER:
            raise InputError("the transformer is not LEB128-coded, as its engines require")
        payload, ends = self.take(self.word()), np.cumsum([view.size for view in views])
        if len(payload) < ends[-1]:
            raise InputError("a LEB128 block has too few values")
        if fill and len(views) == 1:
            native.decode_leb128(payload, views[0])
        elif fill:
            values = np.empty(ends[-1], views[0].dtype)
            native.decode_leb128(payload, values)
            for view, part in zip(views, np.split(values, ends[:-1]), strict=True):
                view[...] = part.reshape(view.shape)
