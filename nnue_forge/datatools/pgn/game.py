"""Reads one PGN game, and the evaluations in its comments."""

import contextlib
import io
import math
import re
from dataclasses import dataclass, field
from datetime import date

import chess
import chess.pgn

from nnue_forge.data_loader.scores import mate_in_moves, mate_in_plies
from nnue_forge.datatools.pgn.comments import Dialect, Search, dialects_of, read_search
from nnue_forge.datatools.pgn.perspective import Perspective, PerspectiveDetector
from nnue_forge.native import NO_SCORE
from nnue_forge.support.errors import InputError
from nnue_forge.uci.units import Units

# [%eval 0.31] and [%eval #-3]: White's, for the position after the move, mates in moves.
_EVAL_TAG = re.compile(r"\[%eval\s+([^\]]*)\]", re.I)
_EVAL = re.compile(
    r"(?:(?P<sign>[+-]?)[#M](?P<mate>[+-]?\d{1,6})|(?P<value>[+-]?\d{1,9}(?:\.\d+)?))"
    r"(?:,(?P<depth>\d{1,9}))?",
    re.I,
)
# In a game without any such value, [%eval] has whole centipawns, as ChessBase writes it.
_EVAL_IN_PAWNS = re.compile(r"\[%eval\s+[+-]?\d+\.\d", re.I)
_TAG_NAMES = (
    "White",
    "Black",
    "EngineWhiteName",
    "EngineBlackName",
    "Result",
    "FEN",
    "Variant",
    "Date",
)
_TAGS = {name.lower(): name for name in _TAG_NAMES}
_DATE = re.compile(r"(\d{4})(?:\D(\d\d?))?(?:\D(\d\d?))?")
_RESULTS = {"1-0": 1, "1/2-1/2": 0, "0-1": -1}
# With these the result says nothing about the position.
_ACCIDENTS = re.compile(r"time|illegal|abandon|stalled|unterminated|infraction|disconnect", re.I)

UNFINISHED = "without a result"
ACCIDENTAL = "decided by the clock or a fault"
NOT_CHESS = "of a variant or with null moves"


@dataclass
class Game:
    fen: str = ""
    moves: list[str] = field(default_factory=list)
    scores: list[int] = field(default_factory=list)  # for the mover, before each move
    result: int = 0  # for White
    left_out: str | None = None  # the reason
    units: set[Units] = field(default_factory=set)
    # By index into `scores`: the values that apply instead if the comments are White's.
    white_perspective_scores: dict[int, int] = field(default_factory=dict)
    detector: PerspectiveDetector = field(default_factory=PerspectiveDetector)

    def get_scores(self, perspective: Perspective) -> list[int]:
        if perspective is Perspective.MOVER:
            return self.scores
        return [self.white_perspective_scores.get(i, score) for i, score in enumerate(self.scores)]


class _Reader(chess.pgn.BaseVisitor[Game]):
    def __init__(
        self, units: Units | None, dialects: tuple[Dialect, ...], eval_in_pawns: bool
    ) -> None:
        self.given_units, self.dialects, self.eval_in_pawns = units, dialects, eval_in_pawns
        self.game, self.tags = Game(), chess.pgn.Headers({})
        self.board: chess.Board | None = None
        self.next_score = NO_SCORE  # for the position that the next move is played in

    def begin_headers(self) -> chess.pgn.Headers:
        return self.tags

    def visit_header(self, tagname: str, tagvalue: str) -> None:
        if name := _TAGS.get(tagname.lower()):
            self.tags[name] = tagvalue.strip()
        elif tagname.lower() == "termination" and _ACCIDENTS.search(tagvalue):
            self.game.left_out = ACCIDENTAL

    def end_headers(self) -> chess.pgn.SkipType | None:
        try:
            if self.tags.variant() is not chess.Board:
                self.game.left_out = NOT_CHESS
        except ValueError:
            self.game.left_out = NOT_CHESS
        if self.tags.get("Result") == "*":
            self.game.left_out = UNFINISHED
        played = _date(self.tags.get("Date", ""))
        names = (
            self.tags.get(f"Engine{side}Name") or self.tags.get(side, "")
            for side in ("Black", "White")
        )
        self.units = [self.given_units or Units.of_engine(name, played) for name in names]
        return chess.pgn.SKIP if self.game.left_out else None

    def visit_board(self, board: chess.Board) -> None:
        if self.board is None:
            if board.was_into_check():
                raise InputError("in its FEN, the side that is not to move is in check")
            self.board, self.game.fen = board, board.fen()

    def begin_variation(self) -> chess.pgn.SkipType:
        return chess.pgn.SKIP

    def visit_move(self, board: chess.Board, move: chess.Move) -> None:
        if not move:
            self.game.left_out = NOT_CHESS
        self.game.moves.append(move.uci())
        self.game.scores.append(self.next_score)
        self.next_score = NO_SCORE
        # Units may depend on the material, which a capture or promotion is about to change.
        changes = move.promotion or board.is_capture(move)
        self.before_move = board.copy(stack=False) if changes else board

    def visit_comment(self, comment: str | list[str]) -> None:
        comment = comment if isinstance(comment, str) else " ".join(comment)
        if search := read_search(comment, self.dialects):
            self._take_search(search)
        if "[%" in comment and (tag := _EVAL_TAG.search(comment)):
            self._take_eval(tag[1].strip())

    def _take_search(self, search: Search) -> None:
        assert self.board
        if not self.game.moves:
            raise InputError("a score comes before the first move, and not after its own")
        mover = not self.board.turn
        index, sign = len(self.game.moves) - 1, -1 if search.negative else 1
        if search.mate is None:
            self.game.units.add(self.units[mover])
            score = self.units[mover].score(sign * search.centipawns, self.before_move)
            inverted = -score
        elif search.dialect.mates_count_moves:
            score, inverted = mate_in_moves(sign * search.mate), mate_in_moves(-sign * search.mate)
        else:
            score = mate_in_plies(search.mate, sign > 0)
            inverted = -score
        if search.dialect.always_whites:
            self.game.scores[index] = score if mover == chess.WHITE else inverted
            return
        self.game.scores[index] = score
        if mover == chess.BLACK:
            self.game.white_perspective_scores[index] = inverted
        magnitude = search.centipawns if search.mate is None else math.inf
        self.game.detector.add_score(index, sign * magnitude)

    def _take_eval(self, text: str) -> None:
        assert self.board
        if not (value := _EVAL.fullmatch(text)):
            raise InputError(
                f"{text[:40]!r} in [%eval] is not pawns (0.25), centipawns (25,14) or a mate (#3)"
            )
        sign = 1 if self.board.turn == chess.WHITE else -1
        if value["mate"]:
            moves = -int(value["mate"]) if value["sign"] == "-" else int(value["mate"])
            self.next_score = mate_in_moves(sign * moves)
        elif self.eval_in_pawns or value["depth"] != "0":  # ChessBase's depth 0 means no search
            self.game.units.add(units := self.given_units or Units())
            centipawns = float(value["value"]) * (100 if self.eval_in_pawns else 1)
            self.next_score = units.score(sign * centipawns, self.board)

    def visit_result(self, result: str) -> None:
        if self.tags.setdefault("Result", result) not in (result, "?") and result in _RESULTS:
            raise InputError(f"it ends with {result}, but its Result tag says otherwise")
        self.tags["Result"] = result

    def handle_error(self, error: Exception) -> None:
        raise InputError(ascii(str(error)[:200])[1:-1]) from error

    def result(self) -> Game:
        if (result := _RESULTS.get(self.tags.get("Result", ""))) is None:
            self.game.left_out = self.game.left_out or UNFINISHED
        self.game.result = result or 0
        return self.game


def _date(tag: str) -> date | None:
    """An unknown month or day, as in 2018.??.??, counts as the first."""
    if found := _DATE.match(tag):
        with contextlib.suppress(ValueError):
            return date(int(found[1]), int(found[2] or 1), int(found[3] or 1))
    return None


def read_game(text: str, units: Units | None) -> Game:
    """Without `units`, the engines' names and the date give them."""
    reader = _Reader(units, dialects_of(text), bool(_EVAL_IN_PAWNS.search(text)))
    game = chess.pgn.read_game(io.StringIO(text), Visitor=lambda: reader)
    return game or Game(left_out=UNFINISHED)
