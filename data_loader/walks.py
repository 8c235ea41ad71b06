"""Endless positions that a teacher net steers and labels. cpp/tools/walks.h has the play."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nnue_forge import native
from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.data_loader.fens import read_fens, validate_book_size
from nnue_forge.data_loader.files import BUNDLED_SAMPLE
from nnue_forge.data_loader.filters import EVERYTHING
from nnue_forge.data_loader.scores import LARGEST_EVALUATION, Evaluator
from nnue_forge.data_loader.validation import collect
from nnue_forge.features.batch import SAMPLE, Samples, piece_counts
from nnue_forge.support.cores import usable_cores
from nnue_forge.support.text import text_suffix

# A block has a million positions. Those of one game teach much the same, so its games are many and
# short, and random plies keep a game's rounds apart. docs/performance.md has the measurements.
PLAY = GAMES, ROUNDS, FIRST_PLIES, LATER_PLIES = 262144, 2, 20, 7
VALIDATION_GAMES = 32768
TRAINING, VALIDATION = 0, 1  # the first number of a block's key

# Matches are decided in even middlegames, which are also the hardest to learn. So a start is drawn
# half as often at this score, and by its pieces along a line through these points.
EVEN_SCORE = 200
PIECES, PIECE_WEIGHTS = (3, 15, 20, 32), (0, 12000, 12000, 5000)

# The undecided parts of 47,000 games, from ply 20 or so on; the bundled sample has openings.
BUILT_IN_STARTS = [str(BUNDLED_SAMPLE.with_name("starts.binpack")), str(BUNDLED_SAMPLE)]
MOST_STARTS = 4_000_000  # of data files
BOOKS = (".epd", ".fen")


def starting_positions(paths: Sequence[str]) -> Samples:
    """Those of books and data files; without any, the built-in ones."""
    if not paths:  # a game's neighbouring positions would add little, but for time at the start
        return starting_positions(BUILT_IN_STARTS)[::3].copy()
    books = [Path(path).expanduser() for path in paths if text_suffix(Path(path)) in BOOKS]
    for book in books:
        validate_book_size(book)
    parts = [samples for book in books for _, samples in read_fens(book)]
    if files := [path for path in paths if text_suffix(Path(path)) not in BOOKS]:
        data = DataSet.open(files)
        parts.append(collect(data, data.calibrate(EVERYTHING), MOST_STARTS))
    return np.concatenate(parts)


def _running_weights(teacher: Evaluator, starts: Samples) -> NDArray[np.int64]:
    """The sums of the starts' weights, in integers, so that every machine draws the same."""
    by_pieces = np.interp(piece_counts(starts), PIECES, PIECE_WEIGHTS).round().astype(np.int64)
    return np.cumsum(1 + by_pieces * EVEN_SCORE**2 // (EVEN_SCORE**2 + teacher(starts) ** 2))


class TaughtPositions:
    def __init__(self, teacher: Evaluator, starts: Samples) -> None:
        self.teacher, self.starts = teacher, starts
        self._weights = _running_weights(teacher, starts)

    def training_block(self, number: int, seed: int, stage: int = 0, rank: int = 0) -> Samples:
        return self._block((TRAINING, seed, stage, rank, number), GAMES)

    def validation_block(self) -> Samples:
        return self._block((VALIDATION,), VALIDATION_GAMES)

    def _block(self, key: tuple[int, ...], games: int) -> Samples:
        """Shuffled positions that depend only on the teacher, the starts and the key."""
        seeds = np.random.SeedSequence(key).generate_state(2)
        random = np.random.RandomState(seeds[1])  # unlike a Generator, the same in every numpy
        draws = np.sort(random.randint(self._weights[-1], size=games, dtype=np.int64))
        starts = self.starts[self._weights.searchsorted(draws, side="right")]
        walks = native.Walks(starts.view(np.uint8), games, FIRST_PLIES, LATER_PLIES, int(seeds[0]))
        samples = np.empty((ROUNDS, walks.offers), SAMPLE)
        usable = np.empty(samples.shape, bool)
        for offers, wanted in zip(samples, usable, strict=True):
            walks.offer(offers.view(np.uint8), wanted, usable_cores())
            offers["score"] = self.teacher(offers).clip(-LARGEST_EVALUATION, LARGEST_EVALUATION)
            walks.advance(offers["score"].copy())
        return samples.reshape(-1).take(random.permutation(np.flatnonzero(usable)))
