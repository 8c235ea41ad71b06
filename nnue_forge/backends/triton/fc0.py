"""The first dense layer, for each position's own stack, with the activation before it.

    x = a[j] * a[j + width / 2] >> SHIFT, a[j] * a[j] if SQUARED, else a[j]
    y = fc0[stack] . x

`a` is the clamped accumulator, in the order of the perspectives.
"""

import triton
import triton.language as tl

from nnue_forge.backends.triton.common import dot, locate, unsaturated


@triton.jit
def _as_float(n: tl.tensor) -> tl.tensor:
    """Through the bits of n + 2^23, which is far quicker than a conversion."""
    return (n.to(tl.int32) | 0x4B000000).to(tl.float32, bitcast=True) - 8388608.0


@triton.jit
def _product(low: tl.tensor, high: tl.tensor, SHIFT: tl.constexpr) -> tl.tensor:
    return _as_float(low.to(tl.int32) * high.to(tl.int32) >> SHIFT)


@triton.jit
def _inside(columns: tl.tensor, neurons: tl.tensor, RAGGED: tl.constexpr) -> tl.tensor:
    """Where tiles divide the neurons it is a constant, which the compiler drops."""
    return columns < neurons if RAGGED else tl.full(columns.shape, True, tl.int1)


@triton.jit
def fc0_forward(
    activations: tl.tensor,  # [perspective, width]
    perspectives: tl.tensor,  # [position, side]
    stack_offsets: tl.tensor,
    weights: tl.tensor,  # [STACKS, FC0, side, neurons]
    width: tl.tensor,
    neurons: tl.tensor,  # the length of x
    y: tl.tensor,  # [position, side, OUTPUTS]
    STACKS: tl.constexpr,
    FC0: tl.constexpr,
    OUTPUTS: tl.constexpr,  # FC0, padded
    SHIFT: tl.constexpr,
    SQUARED: tl.constexpr,
    CEILING: tl.constexpr,
    RAGGED: tl.constexpr,  # K does not divide `neurons`
    M: tl.constexpr,
    K: tl.constexpr,
) -> None:
    stack, start, end = locate(stack_offsets, tl.program_id(0), M, STACKS)
    if stack < 0:
        return
    side = tl.program_id(1)
    positions = start + tl.arange(0, M)
    outputs, inner = tl.arange(0, OUTPUTS), tl.arange(0, K)
    rows = tl.load(perspectives + 2 * positions + side, positions < end, 0).to(tl.int64)
    activations += rows[:, None] * width + inner[None, :]
    # Padding repeats the last output, which the head ignores.
    matrix_rows = stack * FC0 + tl.minimum(outputs, FC0 - 1)
    weights += (2 * matrix_rows[None, :] + side) * neurons + inner[:, None]
    sums = tl.zeros((M, OUTPUTS), tl.float32)
    for k in range(0, neurons, K):
        inside = _inside(k + inner, neurons, RAGGED)
        low, w = (
            tl.load(activations + k, inside[None, :], 0),
            tl.load(weights + k, inside[:, None], 0.0),
        )
        if SHIFT:
            high = tl.load(activations + neurons + k, inside[None, :], 0)
            sums = dot(_product(low, high, SHIFT), w, sums)
        elif SQUARED:  # bfloat16 holds eight bits exactly, so a square goes a byte at a time
            square = low.to(tl.int32) * low.to(tl.int32)
            for byte in tl.static_range(2 if CEILING < 256 else 3):
                sums = dot(_as_float(square & (255 << 8 * byte)), w, sums)
        else:
            sums = dot(_as_float(low), w, sums)
    y += (2 * positions[:, None] + side) * OUTPUTS + outputs[None, :]
    tl.store(y, sums, (positions < end)[:, None])


@triton.jit
def fc0_backward(
    activations: tl.tensor,
    perspectives: tl.tensor,
    stack_offsets: tl.tensor,
    weights: tl.tensor,
    width: tl.tensor,
    neurons: tl.tensor,
    dy: tl.tensor,  # [position, OUTPUTS]
    gradient: tl.tensor,  # [perspective, width], for the accumulators
    weight_parts: tl.tensor,  # [part, FC0, side, neurons]
    bias_parts: tl.tensor,  # [part, width], for the transformer's bias
    part_stacks: tl.tensor,
    part_size: tl.tensor,
    STACKS: tl.constexpr,
    FC0: tl.constexpr,
    OUTPUTS: tl.constexpr,
    SHIFT: tl.constexpr,
    SQUARED: tl.constexpr,
    CEILING: tl.constexpr,
    RAGGED: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
) -> None:
    part = tl.program_id(1)
    stack, start, end = locate(stack_offsets, part, part_size, STACKS)
    if tl.program_id(0) == 0:
        tl.store(part_stacks + part, stack)
    if stack < 0:
        return
    weights += stack * FC0 * 2 * neurons
    weight_parts += part * FC0 * 2 * neurons
    outputs, columns = tl.arange(0, OUTPUTS), tl.program_id(0) * N + tl.arange(0, N)
    inside = _inside(columns, neurons, RAGGED)[None, :]
    low_sum, high_sum = tl.zeros((M, N), tl.float32), tl.zeros((M, N), tl.float32)
    for side in tl.static_range(2):
        cells = (2 * outputs[:, None] + side) * neurons + columns[None, :]
        w = tl.load(weights + cells, (outputs[:, None] < FC0) & inside, 0.0)
        dw = tl.zeros((OUTPUTS, N), tl.float32)
        for at in range(start, end, M):
            positions = at + tl.arange(0, M)
            present = positions < end
            rows = tl.load(perspectives + 2 * positions + side, present, 0).to(tl.int64)
            lows = rows[:, None] * width + columns[None, :]
            low = tl.load(activations + lows, inside, 0)
            d = tl.load(dy + positions[:, None] * OUTPUTS + outputs[None, :], present[:, None], 0.0)
            dx = dot(d, w, tl.zeros((M, N), tl.float32)) / (1 << SHIFT)
            if SHIFT:
                high = tl.load(activations + lows + neurons, inside, 0)
                dw = dot(tl.trans(d), _product(low, high, SHIFT), dw)
                d_high = tl.where(unsaturated(high, CEILING), dx * _as_float(low), 0.0)
                tl.store(
                    gradient + lows + neurons, d_high.to(tl.bfloat16), present[:, None] & inside
                )
                high_sum += d_high
                dx *= _as_float(high)
            elif SQUARED:
                dw = dot(tl.trans(d), _as_float(low) * _as_float(low), dw)
                dx *= 2 * _as_float(low)
            else:
                dw = dot(tl.trans(d), _as_float(low), dw)
            d_low = tl.where(unsaturated(low, CEILING), dx, 0.0)
            tl.store(gradient + lows, d_low.to(tl.bfloat16), present[:, None] & inside)
            low_sum += d_low
        tl.store(weight_parts + cells, dw.to(tl.bfloat16), (outputs[:, None] < FC0) & inside)
    bias_parts += part * width + columns
    tl.store(bias_parts, tl.sum(low_sum, 0).to(tl.bfloat16), columns < neurons)
    if SHIFT:
        tl.store(bias_parts + neurons, tl.sum(high_sum, 0).to(tl.bfloat16), columns < neurons)
