"""The feature transformer as one matrix product for each group k.

    sums = X_k . W_k            gradient of W_k = X_k^T . G_k

X holds 2.0 for an active feature, since that number has the same bits in float16, which the
forward product needs to be exact, and in bfloat16, which tiny gradients need.
"""

import triton
import triton.language as tl

from nnue_forge.backends.triton.common import cut, decode_squares, dot, locate


@triton.jit(do_not_specialize=["count"])
def expand_boards(
    boards: tl.tensor,  # [position, 4], as in a Sample
    flips: tl.tensor,  # [position, side]
    perspectives: tl.tensor,  # [position, side]
    count: tl.tensor,  # of the perspectives
    x: tl.tensor,  # [perspective, PLANES, square]
    PLANES: tl.constexpr,
    M: tl.constexpr,
) -> None:
    """Write X, with the planes of Perspective::write_planes in cpp/features/piece_sets.h."""
    index = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    mask, squares = index < count, tl.arange(0, 64)[None, :]
    board_squares = squares ^ tl.load(flips + index, mask, 0).to(tl.int32)
    piece_type, is_stm = decode_squares(boards + 4 * (index // 2), board_squares, mask)
    plane = 2 * piece_type - 1 - (is_stm ^ index % 2)
    if PLANES == 11:  # the kings share a plane
        plane = tl.minimum(plane, 10)
    x += tl.load(perspectives + index, mask, 0) * (64 * PLANES) + squares
    for i in tl.static_range(PLANES):
        tl.store(x + 64 * i, tl.where(plane == i, 2.0, 0.0).to(tl.float16), mask)


@triton.jit
def transformer_forward(
    x: tl.tensor,  # [perspective, ROWS]
    table: tl.tensor,  # [2, GROUPS, ROWS, width]: float16 weights, then what they leave over
    inexact: tl.tensor,  # [GROUPS]: 1 where something is left over; None if nothing can be
    listed: tl.tensor,  # [perspective, width]: the sums of listed_forward, or None
    bias: tl.tensor,  # [width], or None for plain sums with no clamp
    group_offsets: tl.tensor,
    out: tl.tensor,  # [perspective, width]
    width: tl.tensor,
    UNIT: tl.constexpr,  # the integer that 1.0 in the table stands for
    CEILING: tl.constexpr,
    GROUPS: tl.constexpr,
    ROWS: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
) -> None:
    column_tiles = tl.cdiv(width, N)
    group, start, end = locate(group_offsets, tl.program_id(0) // column_tiles, M, GROUPS)
    if group < 0:
        return
    rows = start + tl.arange(0, M)
    columns = tl.program_id(0) % column_tiles * N + tl.arange(0, N)
    cells = rows[:, None].to(tl.int64) * width + columns[None, :]
    sums = tl.zeros((M, N), tl.float32)
    if listed is not None:  # first, or it would need registers of its own
        sums = tl.load(listed + cells, (rows < end)[:, None], 0).to(tl.float32) * (2 / UNIT)
    if ROWS > 0:
        inner = tl.arange(0, K)
        x += tl.minimum(rows, end - 1)[:, None] * ROWS + inner[None, :]
        table += (group * ROWS + inner[:, None]) * width + columns[None, :]
        passes = 1
        if inexact is not None:
            passes += tl.load(inexact + group)
        for i in range(passes * (ROWS // K)):
            k = i % (ROWS // K) * K
            half = i // (ROWS // K) * (GROUPS * ROWS)
            sums = tl.dot(tl.load(x + k), tl.load(table + (half + k) * width), sums)
    sums *= UNIT / 2
    if bias is not None:
        sums = tl.clamp(sums + tl.load(bias + columns)[None, :], 0.0, CEILING)
        # The low bits of n + 2^23 are n, and an addition is far quicker than a conversion.
        sums = (sums + 8388608.0).to(tl.int32, bitcast=True)
    tl.store(out + cells, sums.to(out.dtype.element_ty), (rows < end)[:, None])


@triton.jit
def transformer_backward(
    x: tl.tensor,
    gradient: tl.tensor,  # [perspective, width]
    group_offsets: tl.tensor,
    parts: tl.tensor,  # [part, ROWS, width]: the update adds up a group's parts in a fixed order
    spans: tl.tensor,  # receives each group's first part, each one's part count, and the most
    width: tl.tensor,
    part_size: tl.tensor,
    GROUPS: tl.constexpr,
    ROWS: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
) -> None:
    part = tl.program_id(2)
    group, start, end = locate(group_offsets, part, part_size, GROUPS)
    if tl.program_id(0) + tl.program_id(1) + part == 0:
        groups, _, _, firsts, counts = cut(group_offsets, part_size, GROUPS)
        tl.store(spans + groups, firsts, groups >= 0)
        tl.store(spans + GROUPS + groups, counts, groups >= 0)
        tl.store(spans + 2 * GROUPS, tl.max(counts))
    if group < 0:
        return
    features = tl.program_id(0) * M + tl.arange(0, M)
    columns = tl.program_id(1) * N + tl.arange(0, N)
    inner = tl.arange(0, K)
    x += (start + inner[:, None]) * ROWS + features[None, :]
    gradient += (start + inner[:, None]).to(tl.int64) * width + columns[None, :]
    sums = tl.zeros((M, N), tl.float32)
    for k in range(0, end - start, K):
        present = (inner < end - start - k)[:, None]
        active = tl.load(x, present & (features < ROWS)[None, :], 0.0)
        sums = dot(tl.trans(active), tl.load(gradient, present, 0.0), sums)
        x += K * ROWS
        gradient += K * width
    parts += (part * ROWS + features[:, None]).to(tl.int64) * width + columns[None, :]
    tl.store(parts, (sums / 2).to(tl.bfloat16), (features < ROWS)[:, None])
