"""Pieces that all kernels use."""

import triton
import triton.language as tl

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.constexpr_function
def _padded(count: int) -> int:
    return max(2, 1 << (count - 1).bit_length())


@triton.jit
def cut(offsets: tl.tensor, size: tl.tensor, GROUPS: tl.constexpr) -> tl.tuple:
    """Cut each group of rows into pieces of `size`. The last groups are the longest, and go first.

    Return the groups in that order, and the start, end, first piece and piece count of each.
    """
    groups = GROUPS - 1 - tl.arange(0, _padded(GROUPS))  # the padding is negative, and empty
    starts, ends = (
        tl.load(offsets + groups, groups >= 0, 0),
        tl.load(offsets + groups + 1, groups >= 0, 0),
    )
    pieces = (ends - starts + size - 1) // size
    return groups, starts, ends, tl.cumsum(pieces, 0) - pieces, pieces


@triton.jit
def locate(offsets: tl.tensor, index: tl.tensor, size: tl.tensor, GROUPS: tl.constexpr) -> tl.tuple:
    """The group, start and end of one piece; past the last piece the group is -1.

    Grids have room for the most pieces that a batch can need, so that shapes are static.
    """
    groups, starts, ends, firsts, pieces = cut(offsets, size, GROUPS)
    within = index - firsts
    found = (within >= 0) & (within < pieces)
    start = tl.sum(tl.where(found, starts + within * size, 0))
    end = tl.minimum(start + size, tl.sum(tl.where(found, ends, 0)))
    return tl.max(tl.where(found, groups, -1)), start, end


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, total: tl.tensor) -> tl.tensor:
    """total + a . b in bfloat16, which holds every activation and dense weight exactly."""
    a, b = a.to(tl.bfloat16), b.to(tl.bfloat16)
    if INTERPRETED:  # numpy has no bfloat16
        a, b = a.to(tl.float32), b.to(tl.float32)
    return tl.dot(a, b, total)


@triton.jit
def unsaturated(activation: tl.tensor, CEILING: tl.constexpr) -> tl.tensor:
    """Where the clamp lets a gradient through."""
    return (activation > 0) & (activation < CEILING)


@triton.jit
def decode_squares(boards: tl.tensor, squares: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """From a Sample's four bitboards: each square's Kind, and 1 if the side to move has it."""
    piece_type = tl.zeros(squares.shape, tl.int32)
    for i in tl.static_range(3):
        piece_type |= ((tl.load(boards + 1 + i, mask, 0) >> squares).to(tl.int32) & 1) << i
    return piece_type, (tl.load(boards, mask, 0) >> squares).to(tl.int32) & 1
