"""Tile sizes. One set serves every card, and none depends on a timing, so runs repeat bit for bit.

All fit the 99 KiB of shared memory that a consumer card has for a block.
"""

import math

from nnue_forge.architecture.description import Architecture
from nnue_forge.backends.triton.common import INTERPRETED

Tile = dict[str, int]

FT_PARTS = 8  # going back, a batch's perspectives make this many parts, and one more a group
FC0_PARTS = 120  # likewise its positions, and one more a stack
SEGMENT_PROGRAMS = 1 << 15  # for the listed rows, going back; each takes every so-manyth segment


def _tile(warps: int, stages: int, **sizes: int) -> Tile:
    return {"num_warps": warps, "num_stages": stages, **sizes}


TILES = {
    "expand_boards": _tile(4, 1, M=16),
    "ft_forward": _tile(4, 4, M=128, N=128, K=32),
    "ft_backward": _tile(4, 4, M=128, N=128, K=32),
    "psqt_forward": _tile(4, 4, M=64, N=16, K=64),
    "psqt_backward": _tile(4, 4, M=64, N=16, K=64),
    "fc0_forward": _tile(4, 3, M=64, K=64),
    "fc0_backward": _tile(1, 3, M=16, N=32),
    "head": _tile(4, 1, M=64),
    "update": _tile(4, 1, N=64),
    "list_pieces": _tile(4, 1, M=8),
    "list_pairs": _tile(4, 1, M=1),
    "label_entries": _tile(4, 1, M=16, N=32),
    "listed_forward": _tile(4, 1, M=16, N=128),
    "listed_backward": _tile(1, 1, K=8, N=128),
    "listed_update": _tile(4, 1, M=4, N=128),
    "listed_psqt_forward": _tile(4, 1, M=32, N=16),
    "listed_psqt_backward": _tile(1, 1, K=16, N=16),
    "listed_psqt_update": _tile(1, 1, M=8, N=16),
}

# Triton's interpreter pays by the program, not by the element.
INTERPRETER_TILES = TILES | {
    "expand_boards": _tile(4, 1, M=512),
    "ft_forward": _tile(4, 4, M=128, N=128, K=64),
    "ft_backward": _tile(4, 4, M=1024, N=128, K=64),
    "psqt_backward": _tile(4, 4, M=1024, N=16, K=64),
    "update": _tile(4, 1, N=8192),
    "list_pieces": _tile(4, 1, M=512),
    "list_pairs": _tile(4, 1, M=64),
    "label_entries": _tile(4, 1, M=512, N=64),
    "listed_forward": _tile(4, 1, M=512, N=128),
    "listed_backward": _tile(1, 1, K=128, N=128),
    "listed_update": _tile(4, 1, M=4096, N=128),
    "listed_psqt_forward": _tile(4, 1, M=512, N=16),
    "listed_psqt_backward": _tile(1, 1, K=128, N=16),
    "listed_psqt_update": _tile(1, 1, M=16384, N=16),
}


def tiles_for(arch: Architecture) -> dict[str, Tile]:
    """Tiles are narrowed until they divide the net's width."""
    tiles = {
        name: dict(tile) for name, tile in (INTERPRETER_TILES if INTERPRETED else TILES).items()
    }
    for name, tile in tiles.items():
        if name.rpartition("_")[0] in ("ft", "listed"):
            tile["N"] = math.gcd(tile["N"], arch.width)
    # No two warps may hold one weight, since each reads it and then writes it.
    update = tiles["listed_update"]
    update["M"] *= TILES["listed_update"]["N"] // update["N"]
    for name, axis in ("fc0_forward", "K"), ("fc0_backward", "N"):
        tile = tiles[name]
        tile[axis] = max(16, math.gcd(tile[axis], arch.neurons))
        tile["RAGGED"] = arch.neurons % tile[axis] > 0
    # With more outputs, the weights and their gradients need the registers of more threads.
    outputs = arch.head.layers[0].outputs
    tiles["fc0_backward"]["num_warps"] = 1 if outputs <= 32 else 4
    tiles["head"]["num_warps"] = 4 if outputs <= 16 and (arch.l3 or 0) <= 32 else 8
    return tiles
