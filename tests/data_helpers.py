"""Games from python-chess, and other trainers' formats written from their specification."""

import random
import struct
from typing import NamedTuple

import chess


class Game(NamedTuple):
    start: chess.Board
    moves: list
    scores: list  # White's
    result: int  # White's

    def steps(self):
        board = self.start.copy()
        for move, score in zip(self.moves, self.scores, strict=True):
            yield board, move, score
            board.push(move)

    def records(self):
        """As in .plain: fen, move, score, ply and result, for the side to move."""
        for board, move, score in self.steps():
            sign = 1 if board.turn else -1
            yield board.fen(), move.uci(), sign * score, board.ply(), sign * self.result


def played(seed, games, longest=120, chess960=False):
    """Random games that favour special moves. With `chess960`, every second one is of that."""
    rng = random.Random(seed)
    for number in range(games):
        shuffled = chess960 and number % 2
        board = chess.Board.from_chess960_pos(rng.randrange(960)) if shuffled else chess.Board()
        hidden, start, moves = rng.randrange(12), None, []
        while board.ply() < longest and (legal := list(board.legal_moves)):
            if board.ply() == hidden:
                start, moves = board.copy(stack=False), []
            special = [m for m in legal if board.is_en_passant(m) or board.is_castling(m)]
            moves.append(rng.choice(special if special and rng.random() < 0.7 else legal))
            board.push(moves[-1])
        if start:
            scores = [rng.randrange(-900, 900) for _ in moves]
            yield Game(start, moves, scores, rng.randrange(-1, 2))


def _placement(board, castlers=0):
    nibbles = 0
    for i, square in enumerate(chess.SquareSet(board.occupied)):
        kind = 6 if castlers >> square & 1 else board.piece_type_at(square) - 1
        nibbles |= (kind + 8 * (not board.color_at(square))) << 4 * i
    return struct.pack("<Q", board.occupied) + nibbles.to_bytes(16, "little")


def _marlin_record(b, score, result):
    state = (not b.turn) << 7 | (b.ep_square if b.has_legal_en_passant() else 64)
    labels = struct.pack("<BBHhBx", state, b.halfmove_clock, b.fullmove_number, score, result + 1)
    return _placement(b, b.clean_castling_rights()) + labels


def as_marlinformat(game):
    return b"".join(_marlin_record(board, score, game.result) for board, _, score in game.steps())


def as_bullet_text(game, write_fen=chess.Board.fen):
    result = (game.result + 1) / 2
    return "".join(f"{write_fen(b)} | {s} | {result}\n" for b, _, s in game.steps()).encode()


def as_viriformat(game):
    out = _marlin_record(game.start, 0, game.result)
    for board, move, score in game.steps():
        target, flags = move.to_square, 0
        if board.is_castling(move):
            flags = 2 << 14
            if not board.chess960:
                target = chess.square(7 * (target > move.from_square), chess.square_rank(target))
        elif board.is_en_passant(move):
            flags = 1 << 14
        elif move.promotion:
            flags = 3 << 14 | (move.promotion - chess.KNIGHT) << 12
        out += struct.pack("<Hh", move.from_square | target << 6 | flags, score)
    return out + bytes(4)


def as_bulletformat(game):
    out = b""
    for board, _, score in game.steps():
        own, sign = (board, 1) if board.turn else (board.mirror(), -1)
        kings = own.king(chess.WHITE), own.king(chess.BLACK) ^ 56
        out += _placement(own) + struct.pack(
            "<hBBB3x", sign * score, sign * game.result + 1, *kings
        )
    return out


def read_plain(path):
    words = [line.partition(" ")[2] for line in path.read_text().splitlines()]
    return [(*words[i : i + 2], *map(int, words[i + 2 : i + 5])) for i in range(0, len(words), 6)]
