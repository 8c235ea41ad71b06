"""Writes the positions that `nnue distill` trains on to a file."""

import secrets
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nnue_forge import native
from nnue_forge.data_loader.files import expand
from nnue_forge.data_loader.formats import written_format
from nnue_forge.data_loader.walks import TaughtPositions, starting_positions
from nnue_forge.datatools.games import Packed
from nnue_forge.datatools.output import check_target
from nnue_forge.datatools.selfplay.generate import Played
from nnue_forge.datatools.selfplay.output import Progress, SelfPlayOutput
from nnue_forge.datatools.selfplay.settings import SelfPlay
from nnue_forge.formats.net import Net
from nnue_forge.native import Format
from nnue_forge.support.errors import InputError
from nnue_forge.support.threads import progress
from nnue_forge.training.evaluators import evaluator_of
from nnue_forge.training.taught_data import digest_of_source

PIECE = 1 << 14  # positions; the output's chunks end between pieces
# The output numbers pieces as it does games. Each block has this many numbers, more than it needs.
PIECES_OF_A_BLOCK = 1 << 16


def generate_from_net(
    net: Net, target: Path, settings: SelfPlay, stopping: Callable[[], bool], force: bool = False
) -> Played:
    """As `generate`. The positions have no game, so they are written as search-tree samples."""
    if written_format(target) not in (Format.binpack, Format.bin, Format.plain):
        raise InputError(f"{target}: positions without a result need a .binpack, .bin or .plain")
    starts = starting_positions([settings.book] if settings.book else [])
    check_target(target, expand(settings.book) if settings.book else ())
    positions = TaughtPositions(evaluator_of(net), starts)
    seed = secrets.randbelow(2**31) if settings.seed is None else settings.seed
    new = Progress(digest_of_source(net, starts), seed)
    output = SelfPlayOutput(target, force, new, any_seed=settings.seed is None)
    done = output.progress
    try:
        with progress(settings.positions - done.positions, " positions") as bar:
            while done.positions < settings.positions and not stopping():
                number, first = divmod(done.next_game, PIECES_OF_A_BLOCK)
                block = positions.training_block(number, done.seed)
                for piece, at in enumerate(range(first * PIECE, len(block), PIECE), first):
                    samples = block[at : at + PIECE][: settings.positions - done.positions]
                    packed = Packed.of(native.pack_samples(output.format, samples.view(np.uint8)))
                    ends_block = at + PIECE >= len(block)
                    last = PIECES_OF_A_BLOCK - 1 if ends_block else piece
                    output.add(packed, number * PIECES_OF_A_BLOCK + last)
                    bar.update(packed.positions)
                output.save_if_due()
    finally:
        output.close(complete=done.positions >= settings.positions)
    if not done.positions:
        raise KeyboardInterrupt
    return Played(done.seed, output.path, done.positions)
