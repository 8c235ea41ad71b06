"""A net as bare arrays, as in bullet's quantised.bin. Only a description says what they are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnue_forge.architecture.description import Architecture, Order
from nnue_forge.formats.net import Net, Reader, Values, encoded
from nnue_forge.support.errors import InputError

AXES = {
    "boi": "[stack][output][input]",
    "ibo": "[input][stack][output]",
    "bio": "[stack][input][output]",
    "bi4": "[stack][input / 4][output][4]",
}


def in_order(weights: NDArray[Any], order: Order) -> NDArray[Any]:
    """A view of [stack, output, input] with the axes of a file."""
    if order == "bi4":
        return weights.reshape(*weights.shape[:2], -1, 4).swapaxes(1, 2)
    return weights.transpose(["boi".index(axis) for axis in order])


def fields(net: Net) -> Iterator[tuple[str, Values]]:
    """Each with a few words on it."""
    arch = net.arch
    for part in arch.features.parts:
        yield f"{part.name} weights [{part.rows}][{arch.width}]", Values(net.rows(part))
    yield f"accumulator biases [{arch.width}]", Values([net.arrays["ft_bias"]])
    for part in arch.features.parts if arch.psqt else ():
        yield (
            f"{part.name} PSQT [{part.rows}][{arch.stacks.count}]",
            Values(net.rows(part, psqt=True)),
        )
    for layer, order in zip(arch.head.layers, arch.orders, strict=True):
        weights, bias = in_order(net.arrays[layer.name], order), net.arrays[f"{layer.name}_bias"]
        sizes = "".join(f"[{size}]" for size in weights.shape)
        yield f"{layer.name} weights {sizes}, as {AXES[order]}", Values([weights])
        yield f"{layer.name} biases [{len(bias)}][{layer.outputs}]", Values([bias])


def header_bytes(arch: Architecture) -> int:
    name = arch.file.name_bytes
    return len(bytes.fromhex(arch.file.header)) + (1 + name if name else 0)


def sizes(arch: Architecture) -> tuple[int, int]:
    """Of the file, without its filler and with it."""
    bare = header_bytes(arch) + sum(array.nbytes for array in Net.blank(arch).arrays.values())
    return bare, bare + -bare % arch.file.align


def encode_raw(net: Net) -> list[bytes]:
    file, (bare, filled) = net.arch.file, sizes(net.arch)
    header = bytes.fromhex(file.header)
    if file.name_bytes:
        name = net.description.encode(errors="surrogateescape")[: file.name_bytes]
        header += bytes([len(name)]) + name.ljust(file.name_bytes, b"\0")
    filler = ((file.filler.encode() or b"\0") * (filled - bare))[: filled - bare]
    return [header, b"".join(encoded(values for _, values in fields(net))), filler]


def parse_raw(data: NDArray[np.uint8], arch: Architecture) -> Net:
    bare, filled = sizes(arch)
    if len(data) not in (bare, filled):
        without = f", or {bare:,} without its filler" if bare < filled else ""
        raise InputError(
            f"it has {len(data):,} bytes, but a net of {arch.name} has {filled:,}{without}"
        )
    reader, name = Reader(data), b""
    reader.read([bytes.fromhex(arch.file.header)])
    if arch.file.name_bytes:
        length = int(reader.take(1)[0])
        name = reader.take(arch.file.name_bytes)[:length].tobytes()
    net = Net.blank(arch, name.decode(errors="surrogateescape"))
    reader.read(values for _, values in fields(net))
    return net
