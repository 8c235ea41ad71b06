"""NNUE.head and its gradient as one kernel, for heads like Stockfish's: it saves launches."""

import triton
import triton.language as tl

from nnue_forge.architecture.head import SCORE_ONE
from nnue_forge.backends.triton.common import dot, locate, unsaturated

CEILING = tl.constexpr(127)
RAW_ONE = tl.constexpr(16 * SCORE_ONE)


@triton.jit
def _activations(sums: tl.tensor, ONE: tl.constexpr) -> tl.tuple:
    squared = tl.minimum(tl.floor(sums * sums * (1 / (128 * ONE * ONE))), CEILING)
    return squared, tl.clamp(tl.floor(sums * (1 / ONE)), 0.0, CEILING)


@triton.jit
def _through_square(
    d: tl.tensor, sums: tl.tensor, squared: tl.tensor, ONE: tl.constexpr
) -> tl.tensor:
    return tl.where(squared < CEILING, d * sums * (2 / (128 * ONE * ONE)), 0.0)


@triton.jit
def _through_linear(d: tl.tensor, linear: tl.tensor, ONE: tl.constexpr) -> tl.tensor:
    return tl.where(unsaturated(linear, CEILING), d * (1 / ONE), 0.0)


@triton.jit
def _store_sum(pointers: tl.tensor, terms: tl.tensor, mask: tl.tensor) -> None:
    tl.store(pointers, tl.sum(terms, 0)[None, :].to(tl.bfloat16), mask)


@triton.jit
def fused_head(
    sums: tl.tensor,  # [position, side, OUTPUTS]
    perspectives: tl.tensor,
    stack_offsets: tl.tensor,
    fc0_bias: tl.tensor,
    fc1: tl.tensor,
    fc1_bias: tl.tensor,
    fc2: tl.tensor,
    fc2_bias: tl.tensor,
    psqt: tl.tensor,  # [perspective, PSQT_WIDTH], or None
    value: tl.tensor,
    skip: tl.tensor,
    # Going back, `value` and `skip` hold gradients, and `psqt` and the following receive them.
    dy: tl.tensor,
    fc0_bias_parts: tl.tensor,
    fc1_parts: tl.tensor,
    fc1_bias_parts: tl.tensor,
    fc2_parts: tl.tensor,
    fc2_bias_parts: tl.tensor,
    part_stacks: tl.tensor,
    STACKS: tl.constexpr,
    FC0: tl.constexpr,  # fc0's outputs
    OUTPUTS: tl.constexpr,  # the same, padded
    L2: tl.constexpr,
    L3: tl.constexpr,
    FC1: tl.constexpr,  # L3, padded
    SQUARES: tl.constexpr,
    DEEP: tl.constexpr,
    SKIPS: tl.constexpr,  # of fc0's last outputs, one is added and any other taken off
    SKIP_LIMITED: tl.constexpr,
    FC0_WEIGHT: tl.constexpr,  # these four are the integers that stand for 1.0
    FC1_WEIGHT: tl.constexpr,
    FC0_ONE: tl.constexpr,
    OUTPUT_ONE: tl.constexpr,
    PSQT_WIDTH: tl.constexpr,
    M: tl.constexpr,
) -> None:
    part = tl.program_id(0)
    stack, start, end = locate(stack_offsets, part, M, STACKS)
    if dy is not None:
        tl.store(part_stacks + part, stack)
    if stack < 0:
        return
    positions = start + tl.arange(0, M)
    present = positions < end
    fc0_columns, fc1_columns = tl.arange(0, OUTPUTS)[None, :], tl.arange(0, FC1)[None, :]
    if psqt is not None:
        mover = psqt + tl.load(perspectives + 2 * positions, present, 0) * PSQT_WIDTH
        other = psqt + tl.load(perspectives + 2 * positions + 1, present, 0) * PSQT_WIDTH

    sums += 2 * positions[:, None] * OUTPUTS + fc0_columns
    y = tl.load(sums, present[:, None], 0.0) + tl.load(sums + OUTPUTS, present[:, None], 0.0)
    y += tl.load(fc0_bias + stack * FC0 + fc0_columns, fc0_columns < FC0, 0.0)
    signs = tl.where(fc0_columns == FC0 - SKIPS, 1.0, -1.0)
    signs = tl.where((fc0_columns >= FC0 - SKIPS) & (fc0_columns < FC0), signs, 0.0)
    y_squared, y_linear = _activations(y, FC0_WEIGHT)

    # A layer's inputs are the squares, if any, and then the others.
    HIDDEN: tl.constexpr = L2 + SQUARES * L2
    rows = tl.arange(0, FC1)[:, None]
    cells, inside = rows * HIDDEN + fc0_columns, (rows < L3) & (fc0_columns < L2)
    fc1 += stack * L3 * HIDDEN + cells
    u = tl.zeros((M, FC1), tl.float32)
    if SQUARES:
        w_squared = tl.load(fc1, inside, 0.0)
        u = dot(y_squared, tl.trans(w_squared), u)
    w_linear = tl.load(fc1 + SQUARES * L2, inside, 0.0)
    u = dot(y_linear, tl.trans(w_linear), u)
    u += tl.load(fc1_bias + stack * L3 + fc1_columns, fc1_columns < L3, 0.0)
    u_squared, u_linear = _activations(u, FC1_WEIGHT)

    LAST: tl.constexpr = DEEP * (HIDDEN + L3)  # where the output layer reads u_linear
    fc2 += stack * (LAST + L3)
    for_u_linear = tl.load(fc2 + LAST + fc1_columns, fc1_columns < L3, 0.0).to(tl.float32)
    if DEEP:
        for_y_squared = tl.load(fc2 + fc0_columns, fc0_columns < L2, 0.0).to(tl.float32)
        for_y_linear = tl.load(fc2 + L2 + fc0_columns, fc0_columns < L2, 0.0).to(tl.float32)
        for_u_squared = tl.load(fc2 + HIDDEN + fc1_columns, fc1_columns < L3, 0.0).to(tl.float32)

    if dy is None:
        raw = tl.sum(u_linear * for_u_linear, 1) + tl.load(fc2_bias + stack)
        if DEEP:
            raw += tl.sum(y_squared * for_y_squared + y_linear * for_y_linear, 1)
            raw += tl.sum(u_squared * for_u_squared, 1)
        raw *= RAW_ONE / OUTPUT_ONE
        if psqt is not None:
            raw += (tl.load(mover + stack) - tl.load(other + stack)) / 2
        bypass = tl.sum(y * signs, 1) / FC0_ONE
        tl.store(value + positions, raw / RAW_ONE + bypass, present)
        tl.store(skip + positions, bypass * SKIP_LIMITED, present)
    else:
        d_value = tl.load(value + positions, present, 0.0)[:, None]
        d_skip = tl.load(skip + positions, present, 0.0)[:, None] * SKIP_LIMITED
        d_output = d_value / OUTPUT_ONE
        du = _through_linear(d_output * for_u_linear, u_linear, FC1_WEIGHT)
        d_squared = tl.zeros((M, OUTPUTS), tl.float32)
        d_linear = tl.zeros((M, OUTPUTS), tl.float32)
        if DEEP:
            du += _through_square(d_output * for_u_squared, u, u_squared, FC1_WEIGHT)
            d_squared, d_linear = d_output * for_y_squared, d_output * for_y_linear
        d = _through_linear(dot(du, w_linear, d_linear), y_linear, FC0_WEIGHT)
        if SQUARES:
            d += _through_square(dot(du, w_squared, d_squared), y, y_squared, FC0_WEIGHT)
        d += signs * ((d_value + d_skip) / FC0_ONE)
        tl.store(
            dy + positions[:, None] * OUTPUTS + fc0_columns, d.to(tl.bfloat16), present[:, None]
        )

        if psqt is not None:
            for first in tl.static_range(0, PSQT_WIDTH, 16):
                columns = first + tl.arange(0, 16)[None, :]
                d_psqt = tl.where(columns == stack, d_value / RAW_ONE / 2, 0.0)
                tl.store(mover[:, None] + columns, d_psqt.to(tl.bfloat16), present[:, None])
                tl.store(other[:, None] + columns, (-d_psqt).to(tl.bfloat16), present[:, None])

        fc1_parts += part * L3 * HIDDEN + cells
        none = tl.zeros((FC1, OUTPUTS), tl.float32)
        if SQUARES:
            tl.store(fc1_parts, dot(tl.trans(du), y_squared, none).to(tl.bfloat16), inside)
        fc1_parts += SQUARES * L2
        tl.store(fc1_parts, dot(tl.trans(du), y_linear, none).to(tl.bfloat16), inside)
        _store_sum(fc0_bias_parts + part * FC0 + fc0_columns, d, fc0_columns < FC0)
        _store_sum(fc1_bias_parts + part * L3 + fc1_columns, du, fc1_columns < L3)
        fc2_parts += part * (LAST + L3)
        _store_sum(fc2_parts + LAST + fc1_columns, d_output * u_linear, fc1_columns < L3)
        if DEEP:
            _store_sum(fc2_parts + fc0_columns, d_output * y_squared, fc0_columns < L2)
            _store_sum(fc2_parts + L2 + fc0_columns, d_output * y_linear, fc0_columns < L2)
            _store_sum(fc2_parts + HIDDEN + fc1_columns, d_output * u_squared, fc1_columns < L3)
        tl.store(fc2_bias_parts + part, tl.sum(d_output).to(tl.bfloat16))
