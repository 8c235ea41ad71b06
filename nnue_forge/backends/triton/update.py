"""One pass over an array: add up its gradient, update, clip, and write the rounded copy.

A program holds a few columns of every group or stack, so the weights that those share get their
gradient from a sum over its own tile.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from nnue_forge.backends.step import INDEX
from nnue_forge.backends.triton.common import dot

PARTS_AT_ONCE = tl.constexpr(64)
FLOAT16_EXACT = tl.constexpr(2048)
# The places of a step's numbers.
CORRECTION, EPSILON, BETA1, BETA2, PNM, LOOKAHEAD = (
    tl.constexpr(INDEX[name])
    for name in ("correction", "epsilon", "beta1", "beta2", "pnm", "lookahead")
)


class State(NamedTuple):
    """An array and its optimizer's state, all of one shape. The states that it lacks are None."""

    weights: Any
    exp_avg: Any = None
    exp_avg_sq: Any = None
    previous_exp_avg: Any = None
    slow: Any = None


@triton.jit
def _sum_parts(
    parts: tl.tensor,  # [part, size]
    index: tl.tensor,  # says which parts belong to which group; None if each has one
    count: tl.tensor,
    groups: tl.tensor,
    columns: tl.tensor,
    size: tl.tensor,
    SPANS: tl.constexpr,
    GROUPS: tl.constexpr,
) -> tl.tensor:
    inside = columns < size
    total = tl.zeros((groups.shape[0], columns.shape[1]), tl.float32)
    if index is None:
        total += tl.load(parts + groups * size + columns, (groups < GROUPS) & inside, 0.0).to(
            tl.float32
        )
    elif SPANS:  # few parts a group: `index` has each one's first, each one's number, and the most
        counts = tl.load(index + GROUPS + groups, groups < GROUPS, 0)
        parts += tl.load(index + groups, groups < GROUPS, 0).to(tl.int64) * size + columns
        for j in range(0, tl.load(index + 2 * GROUPS), 2):
            even = tl.load(parts + j * size, (j < counts) & inside, 0.0)
            odd = tl.load(parts + (j + 1) * size, (j + 1 < counts) & inside, 0.0)
            total += even.to(tl.float32) + odd.to(tl.float32)
    else:  # many: `index` has each part's group or -1, and a matrix product sorts them
        for first in tl.range(0, count, PARTS_AT_ONCE, num_stages=1):
            some = first + tl.arange(0, PARTS_AT_ONCE)
            owner = tl.minimum(tl.load(index + some, some < count, -1), GROUPS - 1)
            terms = tl.load(
                parts + some[:, None] * size + columns, (owner >= 0)[:, None] & inside, 0.0
            )
            total = dot(tl.where(owner[None, :] == groups, 1.0, 0.0), terms, total)
    return total


@triton.jit
def _tile(M: tl.constexpr, N: tl.constexpr) -> tl.tuple:
    # Four columns a thread in every array, or tiles would be reshuffled between the types.
    columns = tl.max_contiguous(tl.program_id(0) * N + tl.arange(0, N), 4)
    return tl.arange(0, M)[:, None], columns[None, :]


@triton.jit(do_not_specialize=["count"])
def collect(
    parts: tl.tensor,
    index: tl.tensor,
    count: tl.tensor,
    out: tl.tensor,
    size: tl.tensor,
    SPANS: tl.constexpr,
    GROUPS: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
) -> None:
    """Leave one part for each group, which ranks can exchange."""
    groups, columns = _tile(M, N)
    total = _sum_parts(parts, index, count, groups, columns, size, SPANS, GROUPS)
    tl.store(
        out + groups * size + columns, total.to(tl.bfloat16), (columns < size) & (groups < GROUPS)
    )


@triton.jit
def load_state(state: tl.tuple, cells: tl.tensor, valid: tl.tensor) -> tl.tuple:
    weight, mean = (
        tl.load(state.weights + cells, valid, 0.0),
        tl.load(state.exp_avg + cells, valid, 0.0),
    )
    return weight, mean, tl.load(state.exp_avg_sq + cells, valid, 0.0)


@triton.jit
def advance(
    step: tl.tensor,
    rate: tl.tensor,  # these two are places among the step's numbers
    decay: tl.tensor,
    state: tl.tuple,
    loaded: tl.tuple,
    cells: tl.tensor,
    valid: tl.tensor,
    gradient: tl.tensor,
    READ_TWICE: tl.constexpr,  # several warps may read each cell, and one writes it
) -> tl.tensor:
    """The formula of Step. It stores all but the weights, and returns those."""
    weight, latest, square = loaded
    beta1, beta2 = tl.load(step + BETA1), tl.load(step + BETA2)
    if state.previous_exp_avg is None:
        mean = beta1 * latest + (1 - beta1) * gradient
        momentum = mean
    else:
        mean = beta1 * tl.load(state.previous_exp_avg + cells, valid, 0.0) + (1 - beta1) * gradient
        momentum = mean + tl.load(step + PNM) * (mean - latest)
    square = beta2 * square + (1 - beta2) * gradient * gradient
    spread = tl.sqrt(square) * tl.load(step + CORRECTION) + tl.load(step + EPSILON)
    weight = weight * (1 - tl.load(step + decay)) - tl.load(step + rate) * momentum / spread
    if state.slow is not None:
        lookahead = tl.load(step + LOOKAHEAD)
        pulled = tl.where(valid, lookahead, 0.0) > 0
        slow = tl.load(state.slow + cells, pulled, 0.0)
        weight = tl.where(pulled, slow + lookahead * (weight - slow), weight)
    if READ_TWICE:
        tl.debug_barrier()
    if state.slow is not None:
        tl.store(state.slow + cells, weight, pulled)
    if state.previous_exp_avg is not None:
        tl.store(state.previous_exp_avg + cells, latest, valid)
    tl.store(state.exp_avg + cells, mean, valid)
    tl.store(state.exp_avg_sq + cells, square, valid)
    return weight


@triton.jit
def nearest(x: tl.tensor, limit: tl.tensor) -> tl.tensor:
    """Adding 1.5 * 2^23 rounds. The clamp keeps a product from being fused into that."""
    return tl.clamp(x, -limit - 1, limit + 1) + 12582912.0 - 12582912.0


@triton.jit(do_not_specialize=["count", "rate", "decay", "shared_rate", "shared_decay"])
def update(
    parts: tl.tensor,  # partial gradients, for the integer weights
    index: tl.tensor,
    count: tl.tensor,
    step: tl.tensor,  # the numbers of a Step
    rate: tl.tensor,  # these four are places among them
    decay: tl.tensor,
    shared_rate: tl.tensor,
    shared_decay: tl.tensor,
    state: tl.tuple,  # a State, each [GROUPS, size]
    shared_state: tl.tuple,  # the same, each [size] or all None; weights alone are not updated
    unshared_rows: tl.tensor,  # [GROUPS]: the row that gets no shared weights, or None
    addend: tl.tensor,  # [GROUPS, addend_size]: more shared weights, up to date already, or None
    rounded: tl.tensor,  # like the weights; None if no kernel reads them
    inexact: tl.tensor,  # see transformer_forward; None where `rounded` holds every integer
    size: tl.tensor,
    width: tl.tensor,
    addend_size: tl.tensor,
    scale: tl.tensor,
    limit: tl.tensor,
    UNIT: tl.constexpr,
    PADDED: tl.constexpr,  # the width of a row of `parts` and `rounded`, or 0 if it is `width`
    SPANS: tl.constexpr,
    GROUPS: tl.constexpr,
    M: tl.constexpr,  # GROUPS, padded
    N: tl.constexpr,
) -> None:
    groups, columns = _tile(M, N)
    inside = columns < size
    valid = inside & (groups < GROUPS)
    cells = groups * size + columns
    padded, padded_size = columns, size
    if PADDED:
        padded, padded_size = columns // width * PADDED + columns % width, size // width * PADDED
    loaded = load_state(state, cells, valid)
    # Triton 3.6 cannot compare a named tuple that has None fields with None.
    if shared_state.weights is not None:
        if shared_state.exp_avg is None:
            new = tl.load(shared_state.weights + columns, inside, 0.0)
        else:
            shared_loaded = load_state(shared_state, columns, inside)
    gradient = scale * _sum_parts(parts, index, count, groups, padded, padded_size, SPANS, GROUPS)
    # A tile of under 512 cells, four for each thread, is held by several warps.
    weight = advance(step, rate, decay, state, loaded, cells, valid, gradient, M * N < 512)

    shared = tl.zeros(weight.shape, tl.float32)
    if shared_state.weights is not None:
        shares = valid
        if unshared_rows is not None:
            shares &= columns // width != tl.load(unshared_rows + groups, groups < GROUPS, -1)
        if shared_state.exp_avg is not None:
            summed = tl.sum(tl.where(shares, gradient, 0.0), 0)[None, :]
            new = advance(
                step,
                shared_rate,
                shared_decay,
                shared_state,
                shared_loaded,
                columns,
                inside,
                summed,
                True,
            )
            tl.store(shared_state.weights + columns, new, inside)
        shared = tl.where(shares, new, 0.0)
    if addend is not None:
        shared += tl.load(addend + groups * addend_size + columns % addend_size, valid, 0.0)

    bound = limit / scale
    weight = tl.clamp(weight, -bound - shared, bound - shared, tl.PropagateNan.ALL)
    tl.store(state.weights + cells, weight, valid)
    if rounded is not None:
        integer = nearest((weight + shared) * scale, limit)
        rounded += groups * padded_size + padded
        coarse = (integer * (1 / UNIT)).to(rounded.dtype.element_ty)
        tl.store(rounded, coarse, valid)
    if inexact is not None:
        # Once a group has a large weight, all that it leaves over is kept current.
        large = (tl.abs(integer) > FLOAT16_EXACT) & valid
        rest = (integer * (1 / UNIT) - coarse.to(tl.float32)).to(tl.float16)
        flags = inexact + groups
        flagged = tl.load(flags, groups < GROUPS, 0) > 0
        tl.store(rounded + GROUPS * padded_size, rest, large | (flagged & valid))
        tl.store(flags, 1, tl.max(large.to(tl.int32), 1)[:, None] > 0)
