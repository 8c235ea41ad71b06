"""Samples, and the batches that are built from them. cpp/features/batch.h lists the fields."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nnue_forge import native
from nnue_forge.features.sets import Features

if TYPE_CHECKING:  # integer evaluation has no use for torch, which takes a second to import
    from torch import Tensor

# Sample in cpp/features/sample.h.
SAMPLE = np.dtype(
    [("boards", "u8", 4), ("score", "i2"), ("result", "i1"), ("black", "?"), ("unused", "u4")]
)
Samples = NDArray[np.void]

_layout = functools.cache(native.Features.layout)


def piece_counts(samples: Samples) -> NDArray[np.int64]:
    occupied = np.bitwise_or.reduce(samples["boards"][:, 1:], axis=1)
    return np.unpackbits(occupied.view(np.uint8)).reshape(-1, 64).sum(1, dtype=np.int64)


def stream_bytes(features: Features, size: int) -> int:
    """The room that the loader needs for a batch. A filled buffer is cut to what it uses."""
    return _layout(features.native, size, False)[0]


def listed_room(features: Features, size: int) -> int:
    """The listed rows that a training batch may have."""
    start, end, _ = _layout(features.native, size, False)[1]["listed"]
    return (end - start) // 4


def pack(samples: Samples, features: Features) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Return a batch's buffer, and the place in that batch of each sample."""
    buffer = np.zeros(_layout(features.native, len(samples), True)[0], np.uint8)
    places = np.empty(len(samples), np.int32)
    features.native.fill(np.ascontiguousarray(samples).view(np.uint8), buffer, places)
    used = features.native.used_bytes(buffer, len(samples))
    return buffer if used == len(buffer) else buffer[:used].copy(), places


def array_field(
    buffer: NDArray[np.uint8], features: Features, size: int, name: str
) -> NDArray[Any]:
    start, end, dtype = _layout(features.native, size, True)[1][name]
    return buffer[start:end].view(dtype)


@dataclass(frozen=True)
class Batch:
    """Positions sorted by layer stack, and their perspectives sorted by group."""

    buffer: Tensor  # uint8
    size: int
    features: Features

    @staticmethod
    def of(samples: Samples, features: Features) -> Batch:
        return Batch.with_places(samples, features)[0]

    @staticmethod
    def with_places(samples: Samples, features: Features) -> tuple[Batch, NDArray[np.int32]]:
        buffer, places = pack(samples, features)
        return Batch.over(buffer, len(samples), features), places

    @staticmethod
    def over(buffer: NDArray[np.uint8], size: int, features: Features) -> Batch:
        import torch

        return Batch(torch.from_numpy(buffer), size, features)

    def __getitem__(self, name: str) -> Tensor:
        import torch

        start, end, dtype = _layout(self.features.native, self.size, True)[1][name]
        return self.buffer[start:end].view(getattr(torch, dtype))

    def to(self, device: Any) -> Batch:
        return replace(self, buffer=self.buffer.to(device, non_blocking=self.buffer.is_pinned()))

    def stacks(self) -> Tensor:
        """The layer stack of each position."""
        return _owners(self["stack_offsets"], self.size)

    def piece_rows(self) -> tuple[Tensor, Tensor]:
        """All perspectives' active rows, in the order of "planes", and where each one's begin."""
        import torch

        bytes_ = self["planes"].view(torch.uint8).view(2 * self.size, -1, 1)
        bits = bytes_ >> torch.arange(8, dtype=torch.uint8, device=bytes_.device) & 1
        perspectives, rows = bits.flatten(1).nonzero().T.contiguous()
        groups = _owners(self["group_offsets"], 2 * self.size)
        starts = torch.searchsorted(perspectives, torch.arange(2 * self.size, device=rows.device))
        return groups[perspectives] * self.features.pieces.group_rows + rows, starts

    def listed_rows(self) -> tuple[Tensor, Tensor]:
        """The active listed rows of each side of each position, and where each side's begin."""
        offsets = self["listed_offsets"].long()
        return self["listed"][: offsets[-1]].long(), offsets[:-1]

    def counts(self, offsets: str) -> list[int]:
        """The sizes of the parts that "group_offsets" or "stack_offsets" describes."""
        return self[offsets].diff().tolist()


def _owners(offsets: Tensor, count: int) -> Tensor:
    import torch

    return torch.bucketize(torch.arange(count, device=offsets.device), offsets[1:], right=True)
