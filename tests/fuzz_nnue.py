"""Fuzzes the .nnue reader: fuzz_nnue.py SECONDS. A net is either read whole or refused."""

import random
import re
import sys
import time

import numpy as np

from nnue_forge.architecture.shapes import named
from nnue_forge.formats.files import encode_net
from nnue_forge.formats.net import LEB128_MARKER, Net
from nnue_forge.formats.nnue import parse_nnue
from nnue_forge.support.errors import InputError


def seed_net():
    arch, rng = named("sf17-small"), np.random.default_rng(0)
    arrays = {
        name: rng.laplace(0, 2000 if array.dtype == "int32" else 12, array.shape).astype(
            array.dtype
        )
        for name, array in arch.arrays.items()
    }
    return encode_net(Net(arch, arrays, "seed"))


def mutate(data, landmarks, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        near = rng.choice(landmarks) + rng.randrange(-8, 30)
        at = max(0, min(len(data), near if rng.random() < 0.7 else rng.randrange(len(data) + 1)))
        extreme = rng.choice([b"\xff" * 4, b"\0" * 4, b"\x80" * 6, b"\xff\xff\xff\x7f"])
        piece = rng.choice([extreme, rng.randbytes(1), rng.randbytes(4)])
        removed = rng.choice([len(piece)] * 6 + [0, 9, len(data)])
        data[at : at + removed] = piece
    return bytes(data)


def fuzz(seed, rounds):
    """Return how many mutants were read, and how many refused."""
    rng, data = random.Random(seed), seed_net()
    landmarks = [0, 8, len(data), *(m.start() for m in re.finditer(LEB128_MARKER, data))]
    landmarks += [m.start() for m in re.finditer(rb"\x2a\x71\x33\x63", data)]  # the stack hash
    read = 0
    for _ in range(rounds):
        try:
            net = parse_nnue(np.frombuffer(mutate(data, landmarks, rng), np.uint8).copy())
        except InputError as error:
            assert "\n" not in str(error)
            continue
        again = parse_nnue(np.frombuffer(encode_net(net), np.uint8))
        assert all(np.array_equal(again.arrays[name], net.arrays[name]) for name in net.arrays)
        read += 1
    return read, rounds - read


if __name__ == "__main__":
    end, seed = time.monotonic() + float(sys.argv[1]), 0
    while time.monotonic() < end:
        fuzz(seed := seed + 1, 100)
    print(f"nnue: {100 * seed} inputs, no finding")
