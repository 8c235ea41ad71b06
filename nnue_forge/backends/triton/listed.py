"""The rows of threats and pawn pairs. They come as lists, and both directions only gather.

    sums[p] = the sum of table[row] over the rows of perspective p
    gradient of table[row] = the sum of G[p] over the perspectives with that row

Going back, all entries are sorted by row and cut into segments of one length, since a few rows
have most of them. Part number `segment + row` is that row's sum within that segment.
"""

import triton
import triton.language as tl

from nnue_forge.backends.triton.update import advance, load_state, nearest

SEGMENT = tl.constexpr(128)
LOADS = tl.constexpr(4)  # that are under way together


@triton.jit
def _lists(
    offsets: tl.tensor, perspectives: tl.tensor, count: tl.tensor, M: tl.constexpr
) -> tl.tuple:
    """Neighbours have the same stack, and so about the same length."""
    lists = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    present = lists < count
    start = tl.load(offsets + lists, present, 0)
    length = tl.load(offsets + lists + 1, present, 0) - start
    return start, length, tl.load(perspectives + lists, present, 0), present


@triton.jit(do_not_specialize=["count"])
def listed_forward(
    entries: tl.tensor,
    offsets: tl.tensor,
    perspectives: tl.tensor,
    count: tl.tensor,  # of the perspectives
    table: tl.tensor,  # [row, width], integers
    out: tl.tensor,  # [perspective, width]
    width: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
) -> None:
    # Columns are the grid's slower axis, so that those in use stay in the L2 cache.
    start, length, perspective, present = _lists(offsets, perspectives, count, M)
    columns = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    sums = tl.zeros((M, N), tl.int32)
    for j in range(0, tl.max(length), LOADS):
        for i in tl.static_range(LOADS):
            row = tl.load(entries + start + j + i, j + i < length, 0)
            sums += tl.load(table + row * width + columns, j + i < length, 0).to(tl.int32)
    out += perspective.to(tl.int64) * width + columns
    tl.store(out, sums.to(out.dtype.element_ty), present)


@triton.jit(do_not_specialize=["count"])
def label_entries(
    entries: tl.tensor,
    offsets: tl.tensor,
    perspectives: tl.tensor,
    count: tl.tensor,
    rows: tl.tensor,  # receives the entries that are in use
    users: tl.tensor,  # and the perspective of each
    M: tl.constexpr,
    N: tl.constexpr,
) -> None:
    start, length, perspective, _ = _lists(offsets, perspectives, count, M)
    for j in range(0, tl.max(length), N):
        within = j + tl.arange(0, N)[None, :]
        cells, inside = start + within, within < length
        tl.store(rows + cells, tl.load(entries + cells, inside), inside)
        tl.store(users + cells, perspective, inside)


@triton.jit(do_not_specialize=["row_count"])
def listed_backward(
    rows: tl.tensor,  # [entry], sorted
    users: tl.tensor,  # [entry]
    starts: tl.tensor,  # [row]: its first entry; after the last row, the number of entries
    row_count: tl.tensor,
    gradient: tl.tensor,  # [perspective, width]
    parts: tl.tensor,  # [part, width]
    width: tl.tensor,
    K: tl.constexpr,
    N: tl.constexpr,
) -> None:
    columns = tl.program_id(1) * N + tl.arange(0, N)
    total = tl.load(starts + row_count)
    for segment in range(tl.program_id(0), tl.cdiv(total, SEGMENT), tl.num_programs(0)):
        at = segment * SEGMENT
        last = tl.minimum(at + SEGMENT, total)
        while at < last:
            row = tl.load(rows + at)
            end = tl.minimum(tl.load(starts + row + 1), last)
            sums = tl.zeros((K, N), tl.float32)
            for k in range(at, end, K):
                some = k + tl.arange(0, K)[:, None]
                user = tl.load(users + some, some < end, 0).to(tl.int64)
                terms = tl.load(gradient + user * width + columns[None, :], some < end, 0.0)
                sums += terms.to(tl.float32)
            part = (segment + row).to(tl.int64)
            tl.store(parts + part * width + columns, tl.sum(sums, 0).to(tl.bfloat16))
            at = end


@triton.jit
def _tile(live: tl.tensor, count: tl.tensor, M: tl.constexpr, N: tl.constexpr) -> tl.tuple:
    some = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    # Four columns a thread in every array, or tiles would be reshuffled between the types.
    columns = tl.max_contiguous(tl.program_id(1) * N + tl.arange(0, N), 4)
    return tl.load(live + some, some < count, 0), columns[None, :], some < count


@triton.jit
def _sum_parts(
    parts: tl.tensor,
    starts: tl.tensor,  # None if each row has one part
    rows: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
) -> tl.tensor:
    if starts is None:
        total = tl.load(parts + rows * width + columns).to(tl.float32)
    else:
        start, end = tl.load(starts + rows), tl.load(starts + rows + 1)
        counts = tl.where(start < end, (end - 1) // SEGMENT - start // SEGMENT + 1, 0)
        parts += (start // SEGMENT + rows).to(tl.int64) * width + columns
        total = tl.zeros(parts.shape, tl.float32)
        for j in range(0, tl.max(counts), LOADS):
            for i in tl.static_range(LOADS):
                total += tl.load(parts + (j + i) * width, j + i < counts, 0.0).to(tl.float32)
    return total


@triton.jit(do_not_specialize=["count"])
def collect_listed(
    parts: tl.tensor,
    starts: tl.tensor,
    live: tl.tensor,  # the rows that a position can activate; the others are left alone
    count: tl.tensor,
    width: tl.tensor,
    out: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
) -> None:
    """Leave one part for each row, which ranks can exchange."""
    rows, columns, present = _tile(live, count, M, N)
    total = _sum_parts(parts, starts, rows, columns, width)
    tl.store(out + rows * width + columns, total.to(tl.bfloat16), present)


@triton.jit(do_not_specialize=["count", "rate", "decay"])
def update_listed(
    parts: tl.tensor,
    starts: tl.tensor,
    live: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,  # of `parts` and `rounded`
    rounded: tl.tensor,
    step: tl.tensor,
    rate: tl.tensor,
    decay: tl.tensor,
    state: tl.tuple,  # as in update(), each [row, state_width]
    state_width: tl.tensor,
    scale: tl.tensor,
    limit: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
) -> None:
    rows, columns, present = _tile(live, count, M, N)
    cells, valid = rows * state_width + columns, present & (columns < state_width)
    loaded = load_state(state, cells, valid)
    gradient = scale * _sum_parts(parts, starts, rows, columns, width)
    weight = advance(step, rate, decay, state, loaded, cells, valid, gradient, False)
    weight = tl.clamp(weight, -limit / scale, limit / scale, tl.PropagateNan.ALL)
    tl.store(state.weights + cells, weight, valid)
    integer = nearest(weight * scale, limit).to(rounded.dtype.element_ty)
    tl.store(rounded + rows * width + columns, integer, valid)
