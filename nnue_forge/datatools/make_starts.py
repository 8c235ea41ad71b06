"""python -m nnue_forge.datatools.make_starts SOURCE TARGET makes a teacher's built-in starts.

SOURCE has whole games from the initial position. Their undecided parts are kept, without scores.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nnue_forge import native
from nnue_forge.datatools.games import Packed
from nnue_forge.datatools.rewriting import rewriting
from nnue_forge.features.batch import SAMPLE, Samples, piece_counts

FIRST, LAST = 14, 130  # the places, among a game's positions, between which some are kept
DECIDED, FEWEST_PIECES = 700, 7  # a larger score, or fewer pieces, end what is kept of a game


def _undecided(samples: Samples) -> NDArray[np.bool_]:
    """Each game gives one unbroken stretch, since a .binpack then needs only its moves."""
    pieces, places = piece_counts(samples), np.arange(len(samples))
    begins = np.diff(pieces, prepend=0) > 0
    game_start = np.maximum.accumulate(np.where(begins, places, 0))
    within = (places >= game_start + FIRST) & (places <= game_start + LAST)
    ends = within & ((np.abs(samples["score"]) > DECIDED) | (pieces < FEWEST_PIECES))
    return within & (np.maximum.accumulate(np.where(ends, places, -1)) < game_start)


def main(source: str, target: str) -> None:
    with rewriting([source], Path(target), force=True) as job:
        for file, place, _ in job.parts:
            samples = native.all_samples(file.reader, place).view(SAMPLE)
            kept, scores = _undecided(samples).view(np.uint8), np.zeros(len(samples), np.int16)
            packed = native.pack_chunk(file.reader, place, job.output.format, kept, scores)
            job.output.write(Packed.of(packed).games)


if __name__ == "__main__":
    main(*sys.argv[1:])
