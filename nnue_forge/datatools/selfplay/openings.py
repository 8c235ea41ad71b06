"""Where each game of self-play starts: a function of the settings, the seed and its number."""

import random
from dataclasses import dataclass

import chess

from nnue_forge.datatools.selfplay.settings import RANDOM_PLIES, SelfPlay
from nnue_forge.uci.book import Book, board_of
from nnue_forge.uci.outcome import by_the_laws

MOST_TRIES = 100  # random moves may end the game every time, from a book's last-ditch position


@dataclass(frozen=True)
class Opening:
    number: int
    fen: str
    random_plies: int

    def board(self, seed: int) -> chess.Board:
        """The position after the random moves."""
        rng = random.Random(f"{seed} {self.number}")
        for _ in range(MOST_TRIES):
            board = board_of(self.fen)
            for _ in range(self.random_plies):
                if moves := sorted(board.legal_moves, key=chess.Move.uci):
                    board.push(moves[int(rng.random() * len(moves))])
            if by_the_laws(board) is None:
                return board.copy(stack=False)
        return board_of(self.fen)


def opening(number: int, seed: int, settings: SelfPlay, book: Book | None) -> Opening:
    plies = settings.random_plies
    fen = book.opening(number) if book else None
    if fen and not plies:
        return Opening(number, fen, 0)
    if book and not fen:  # the book is used up, and only random moves make new games of it
        fen = book.opening(number % book.at_most)
    fen = fen or _start_position(settings.variant, random.Random(f"start {seed} {number}"))
    return Opening(number, fen, (plies or RANDOM_PLIES) + number % 2)


def _start_position(variant: str, rng: random.Random) -> str:
    if variant == "standard":
        return chess.STARTING_FEN
    white = black = _back_rank(rng)
    if variant == "dfrc":
        black = _back_rank(rng)
    return f"{black}/pppppppp/8/8/8/8/PPPPPPPP/{white.upper()} w KQkq - 0 1"


def _back_rank(rng: random.Random) -> str:
    return chess.BaseBoard.from_chess960_pos(int(rng.random() * 960)).board_fen()[:8]
