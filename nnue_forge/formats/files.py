"""The kinds of file that hold a net, and reading and writing the kind that engines load."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nnue_forge.architecture.description import Architecture
from nnue_forge.architecture.tables import stockfish_presets
from nnue_forge.formats.net import Net, word
from nnue_forge.formats.nnue import encode_nnue, parse_nnue
from nnue_forge.formats.raw import encode_raw, parse_raw
from nnue_forge.formats.run_nets import find_run_architecture
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import first_bytes, naming

CHECKPOINTS = (".ckpt", ".pt")
KINDS = (*CHECKPOINTS, ".nnue", ".bin", ".net")


def is_checkpoint(path: Path) -> bool:
    """By the name's ending, which has to be a checkpoint's or that of a file that engines load."""
    if path.suffix.lower() not in KINDS:
        raise InputError(f"{path}: a net's name has to end in {', '.join(KINDS)}")
    return path.suffix.lower() in CHECKPOINTS


def is_bullet_weights(path: Path) -> bool:
    """bullet's weights.bin begins with the name of the transformer's biases."""
    return first_bytes(path).startswith(b"l0b\n")


def holds_floats(path: Path) -> bool:
    return is_checkpoint(path) or is_bullet_weights(path)


def encode_net(net: Net) -> bytes:
    return b"".join(encode_nnue(net) if net.arch.file.format == "nnue" else encode_raw(net))


def parse_net(data: NDArray[np.uint8], given: Architecture | None = None) -> Net:
    """`given` is the description of a raw file, or decides what a .nnue leaves open."""
    if not given or given.file.format == "nnue":
        return parse_nnue(data, given)
    try:
        return parse_raw(data, given)
    except InputError as wrong_size:
        try:  # a Stockfish net, which is to be carried to the description
            return parse_nnue(data)
        except InputError:
            raise wrong_size from None


def read_net(path: Path, given: Architecture | None = None) -> Net:
    """A raw net in its run's directory is read with that run's architecture, whatever is given."""
    first_bytes(path)
    with naming(path):
        data = np.asarray(np.memmap(path, np.uint8, "r"))
        is_stockfish_net = data[:4].tobytes() in {
            word(preset.file.version) for preset in stockfish_presets()
        }
        run_arch = None if is_stockfish_net else find_run_architecture(path)
        return parse_net(data, run_arch or given)
