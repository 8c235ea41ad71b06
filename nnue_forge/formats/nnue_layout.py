"""The fields of Stockfish's .nnue file after its description, and the hashes in it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nnue_forge.architecture.description import Architecture
from nnue_forge.formats.net import Field, Net, Values, word

ROW_BYTES = 32  # a dense layer's rows are padded to a multiple of this
TABLE_HASH = 0x5A7AB1E5


def stack_hash(width: int, fc0_outputs: Any, fc1_outputs: Any) -> Any:
    """Of two integers, or of arrays of them."""
    value = 0xEC42E90D ^ 2 * width
    for outputs, activation_hash in (fc0_outputs, 0x538D24C7), (fc1_outputs, 0x538D24C7), (1, 0):
        rotated = value >> 1 | (value & 1) << 31
        value = (((0xCC03DAE4 + outputs) ^ rotated) + activation_hash) % 2**32
    return value


class Hashes(NamedTuple):
    version: int
    transformer: int
    stack: int
    table: int  # 0 without a stack table

    @staticmethod
    def of(arch: Architecture) -> "Hashes":
        fc0, fc1, _ = arch.head.layers
        return Hashes(
            arch.file.version,
            arch.features.hash ^ 2 * arch.width,
            stack_hash(arch.width, fc0.outputs, fc1.outputs),
            TABLE_HASH if arch.file.stack_table else 0,
        )

    @property
    def file(self) -> int:
        return self.transformer ^ self.stack ^ self.table


def fields(net: Net) -> Iterator[Field]:
    arch, hashes = net.arch, Hashes.of(net.arch)
    file, parts, stacks = arch.file, arch.features.parts, arch.stacks
    if file.stack_table:
        owners = np.array(stacks.owners or range(stacks.count), "<u2")
        yield word(TABLE_HASH) + word(len(owners)) + word(stacks.count) + owners.tobytes()
    yield word(hashes.transformer)
    yield Values([net.arrays["ft_bias"]], file.leb128)
    for part in parts:
        rows = net.rows(part)
        yield Values(rows, file.leb128 and rows[0].itemsize > 1)
        if arch.psqt and not file.joint_psqt:
            yield Values(net.rows(part, psqt=True), file.leb128)
    if arch.psqt and file.joint_psqt:
        yield Values([view for part in parts for view in net.rows(part, psqt=True)], file.leb128)
    for stack in range(stacks.count):
        yield word(hashes.stack)
        for layer in arch.head.layers:
            weights = net.arrays[layer.name][stack]
            yield Values([net.arrays[f"{layer.name}_bias"][stack]])
            yield Values([weights], padding=-weights.shape[-1] % ROW_BYTES)
