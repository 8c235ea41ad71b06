"""Lists a batch's threats and pawn pairs on the device, which spares the host most of its work.

The kernels know no chess. Each tries all pairs of a position's pieces against the tables of
features/pair_tables.py. A piece is 64 * code + square, with the codes of Board in C++; 0 is none.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from nnue_forge.backends.triton.common import decode_squares
from nnue_forge.backends.triton.tiles import Tile
from nnue_forge.features.batch import Batch
from nnue_forge.features.pair_tables import PIECES, pair_tables
from nnue_forge.features.sets import Features

SLOTS = tl.constexpr(32)  # for the pieces of a position
ENEMY = tl.constexpr(8 * 64)
KNOWN = tl.constexpr(PIECES)


@triton.jit(do_not_specialize=["count"])
def list_pieces(
    boards: tl.tensor,  # [position, 4], as in a Sample
    count: tl.tensor,
    pieces: tl.tensor,  # [position, SLOTS], zeros; receives them as the mover sees their colours
    M: tl.constexpr,
) -> None:
    position = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    square = tl.broadcast_to(tl.arange(0, 64)[None, :], (M, 64))
    kind, own = decode_squares(boards + 4 * position, square, position < count)
    slot = tl.cumsum((kind > 0).to(tl.int32), 1) - 1
    tl.store(pieces + SLOTS * position + slot, (1 - own) * ENEMY + 64 * kind + square, kind > 0)


@triton.jit(do_not_specialize=["count", "room"])
def list_pairs(
    boards: tl.tensor,
    flips: tl.tensor,  # [position, side]
    pieces: tl.tensor,
    count: tl.tensor,  # of the positions
    partners: tl.tensor,
    between: tl.tensor,
    rows: tl.tensor,
    lengths: tl.tensor | None,  # [position]: if given, only these are written
    offsets: tl.tensor | None,  # [position, side]: else, where each list begins in `entries`
    entries: tl.tensor | None,
    room: tl.tensor,
    SETS: tl.constexpr,
    M: tl.constexpr,
) -> None:
    position, side = tl.program_id(0) * M + tl.arange(0, M)[:, None], tl.program_id(1)
    present, pair = position < count, tl.arange(0, SLOTS * SLOTS)[None, :]
    first = tl.load(pieces + SLOTS * position + pair // SLOTS, present, 0)
    second = tl.load(pieces + SLOTS * position + pair % SLOTS, present, 0)
    real, line = (first > 0) & (second > 0), first % 64 * 64 + second % 64
    occupied = tl.load(boards + 4 * position + 1, present, 0)
    for i in tl.static_range(2, 4):
        occupied |= tl.load(boards + 4 * position + i, present, 0)
    view = tl.load(flips + 2 * position + side, present, 0).to(tl.int32) + side * ENEMY
    first, second = first ^ view, second ^ view

    end = tl.zeros((M, 1), tl.int32)
    if offsets is not None:
        end += tl.load(offsets + 2 * position + side, present, 0)
    for s in tl.static_range(SETS):
        active = ((tl.load(partners + s * KNOWN + first, real, 0) >> (second % 64)) & 1) != 0
        active &= (tl.load(between + s * 64 * 64 + line, active, 0) & occupied) == 0
        row = tl.load(rows + (s * KNOWN + first) * KNOWN + second, active, -1)
        found = (row >= 0).to(tl.int32)
        if entries is not None:
            cell = end + tl.cumsum(found, 1) - 1
            tl.store(entries + cell, row, (row >= 0) & (cell < room))
        end += tl.sum(found, 1, keep_dims=True)
    if lengths is not None:
        tl.store(lengths + position, end, present)


class Lists(NamedTuple):
    """As the kernels of listed.py take them."""

    entries: Tensor
    offsets: Tensor
    perspectives: Tensor
    perspective_count: int


class Lister:
    def __init__(
        self,
        features: Features,
        device: torch.device,
        launch: Callable[..., None],
        tiles: dict[str, Tile],
    ) -> None:
        self.tables = [torch.from_numpy(table).to(device) for table in pair_tables(features)]
        self.launch, self.tiles, self.sets = launch, tiles, len(features.listed)
        self.overflowed = torch.zeros((), dtype=torch.bool, device=device)  # any batch so far

    def lists(self, batch: Batch, room: int | None) -> Lists:
        """Without a `room` for the entries, the host waits to learn how many there are."""
        boards, size = batch["boards"], batch.size
        pieces = boards.new_zeros(size, SLOTS.value, dtype=torch.int32)
        tile = self.tiles["list_pieces"]
        self.launch(list_pieces, (triton.cdiv(size, tile["M"]),), boards, size, pieces, **tile)

        tile, lengths = self.tiles["list_pairs"], pieces.new_zeros(size)
        inputs = boards, batch["flips"], pieces, size, *self.tables
        programs = triton.cdiv(size, tile["M"])
        # Both sides have equally many rows, so only the mover's are counted.
        self.launch(list_pairs, (programs, 1), *inputs, lengths, None, None, 0, self.sets, **tile)
        offsets = pieces.new_zeros(2 * size + 1)
        offsets[1:] = lengths[:, None].expand(size, 2).flatten().cumsum(0)
        if room is None:
            room = max(1, int(offsets[-1]))
        self.overflowed |= offsets[-1] > room
        entries = pieces.new_empty(room)
        self.launch(
            list_pairs, (programs, 2), *inputs, None, offsets, entries, room, self.sets, **tile
        )
        return Lists(entries, offsets.clamp_(max=room), batch["perspectives"], 2 * size)
