"""Opening books as EPD or PGN: distinct, playable positions in a seeded order."""

import hashlib
import io
import logging
import re
from collections.abc import Iterator
from pathlib import Path

import chess
import chess.pgn
import numpy as np

from nnue_forge.data_loader.fens import (
    MAX_BOOK_BYTES,
    fen_lines,
    text_lines,
    validate_book_size,
    without_operations,
)
from nnue_forge.support.errors import InputError
from nnue_forge.support.text import text_suffix

log = logging.getLogger("nnue")

READ_AHEAD = 100  # python-chess would take minutes over a large book; the rest is read as needed
MOST_WARNINGS = 5
HOPELESS = 1000  # a book is refused if so many entries are unplayable before one is playable


def board_of(fen: str) -> chess.Board:
    """A board of Chess960 only if the castling rights need that. Takes X-FEN and Shredder-FEN."""
    board = chess.Board(fen, chess960=True)
    board.chess960 = board.has_chess960_castling_rights()
    return board


def _pgn_games(path: Path) -> list[str]:
    text = "".join(text_lines(path, "replace", MAX_BOOK_BYTES))  # names may be in any encoding
    text = re.sub(r"\n\s*\n", "\n\n", text)  # python-chess ends a game at a second blank line
    stream, games, start = io.StringIO(text), [], 0
    while chess.pgn.skip_game(stream):
        games.append(text[start : stream.tell()].strip())
        start = stream.tell()
    return games


def _fens(path: Path) -> list[str]:
    fens = []
    for number, words in fen_lines(text_lines(path, "strict", MAX_BOOK_BYTES)):
        if len(words) < 4 or words[0].count("/") != 7:
            raise InputError(f"{path}: line {number}: not a FEN with four fields or more")
        fens.append(without_operations(words))
    return fens


def _playable_fen(entry: str, is_pgn: bool) -> str | None:
    """None for PGN text that has neither moves nor a position. Raises ValueError if unplayable."""
    if is_pgn:
        end = chess.pgn.read_game(io.StringIO(entry), Visitor=chess.pgn.BoardBuilder)
        if end is None or not (end.move_stack or "[FEN " in entry):
            return None
        if end.uci_variant != "chess":
            raise ValueError("it is neither standard chess nor Chess960")
        entry = end.fen()
    board = board_of(entry)
    if not board.is_valid():
        raise ValueError(f"{entry} is not a legal position")
    if board.is_game_over() or board.is_fifty_moves():
        raise ValueError(f"the game is already over in {entry}")
    return board.fen()


class Book:
    def __init__(self, path: Path, seed: int = 0) -> None:
        validate_book_size(path)
        self.path, is_pgn = path, text_suffix(path) == ".pgn"
        entries = _pgn_games(path) if is_pgn else _fens(path)
        self.at_most = len(entries)  # some may turn out to be repeats, or unplayable
        self.identity = hashlib.sha256("\n".join(entries).encode()).hexdigest()
        self._unread = self._distinct(entries, is_pgn, seed)
        self._read: list[str] = []
        self._faults: list[str] = []
        self._warned = 0
        self.opening(READ_AHEAD)
        if not self._read:
            cause = self._faults[0] if self._faults else "the file holds no positions"
            raise InputError(f"{path}: {cause}")

    def opening(self, index: int) -> str | None:
        """A FEN for `board_of`, or None past the end."""
        while index >= len(self._read) and (fen := next(self._unread, None)):
            self._read.append(fen)
        if self._read:
            self._warn_of_new_faults()
        if index >= len(self._read):
            self.at_most = len(self._read)
            return None
        return self._read[index]

    def _warn_of_new_faults(self) -> None:
        for fault in self._faults[self._warned : MOST_WARNINGS]:
            log.warning(f"{self.path}: {fault}; it is left out")
        if self._warned <= MOST_WARNINGS < len(self._faults):
            log.warning(f"{self.path}: further unplayable openings are left out too")
        self._warned = len(self._faults)

    def _distinct(self, entries: list[str], is_pgn: bool, seed: int) -> Iterator[str]:
        seen: set[str] = set()
        # Books are often sorted. Unlike a Generator, RandomState is the same in every numpy.
        for index in np.random.RandomState(seed % 2**32).permutation(len(entries)):
            try:
                fen = _playable_fen(entries[index], is_pgn)
            except ValueError as error:
                self._faults.append(f"{'game' if is_pgn else 'position'} {index + 1}: {error}")
                if not seen and len(self._faults) == HOPELESS:
                    return
                continue
            if fen and (epd := fen.rsplit(" ", 2)[0]) not in seen:
                seen.add(epd)
                yield fen
