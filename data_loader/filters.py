"""The filters' settings, and the tables that the loader gets from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from nnue_forge import native
from nnue_forge.support.validation import Within

Floats = NDArray[np.float64]
PIECE_COUNTS = 33
PROMOTION, CASTLING, EN_PASSANT = 1, 2, 3  # Move::Type in cpp/chess/position.h
LEAST_PIECE_COUNT_CHANCE = 0.025  # for the piece count that is most in excess
# The piece-count filter drops about 85% of positions. By default it is on only if so many pass the
# other filters that a net cannot learn the rest by heart. This is some 1.5 GB of Leela data.
PIECE_COUNT_SKIPPING_FROM = 250_000_000
_NEED_GAMES = {
    "placeholder_skipping": "",
    "smart_fen_skipping": " (for captures; checks are skipped)",
    "wld_fen_skipping": "",
    "promotion_skipping": "",
    "castling_skipping": "",
    "early_fen_skipping": "",
    "soft_early_fen_skipping": "",
}


@dataclass(frozen=True)
class Filters:
    """Filters"""

    smart_fen_skipping: Annotated[bool, "skip captures and positions in check"] = True
    wld_fen_skipping: Annotated[
        bool, "keep a position by the chance of its game's result, given its score"
    ] = True
    random_fen_skipping: Annotated[
        int, "keep one position in N + 1, by chance", Within(0, 1000)
    ] = 0
    early_fen_skipping: Annotated[int, "skip up to and including this ply", Within(-1, 65535)] = -1
    soft_early_fen_skipping: Annotated[
        int, "thin out the plies before this one; 0 is off", Within(-1, 65535)
    ] = 20
    simple_eval_skipping: Annotated[
        int, "skip positions whose material is more even than this", Within(-1, 30000)
    ] = -1
    promotion_skipping: Annotated[bool, "skip promotions and en passant, as bullet does"] = False
    castling_skipping: Annotated[bool, "skip positions whose move is castling"] = False
    score_skipping: Annotated[
        int, "skip scores larger in size than this; 0 is off", Within(0, 32767)
    ] = 0
    few_pieces_skipping: Annotated[int, "skip positions with fewer pieces", Within(0, 32)] = 0
    piece_count_skipping: Annotated[
        bool | None,
        "even out the piece counts; unset, on for large data while any of the first six is",
    ] = None
    placeholder_skipping: Annotated[
        bool | None,
        "skip scores of 0 after a large one in a decided game; unset, on while other filters are",
    ] = None
    unscored_skipping: Annotated[bool, "skip the score 32002, which marks a missing one"] = True
    tree_sample_accept: Annotated[
        float, "the chance to keep a search-tree sample, a record with ply 9999", Within(0, 1)
    ] = 1.0
    ply_x1: Annotated[
        float, "ply of point 1 on the curve of soft early skipping", Within(0, 65535)
    ] = 0.0
    ply_y1: Annotated[float, "the chance to be kept there", Within(0, 1)] = 0.1
    ply_x2: Annotated[
        float, "ply of point 2 on the curve of soft early skipping", Within(0, 65535)
    ] = 6.0
    ply_y2: Annotated[float, "the chance to be kept there", Within(0, 1)] = 0.15
    ply_x3: Annotated[
        float, "ply of point 3 on the curve of soft early skipping", Within(0, 65535)
    ] = 10.0
    ply_y3: Annotated[float, "the chance to be kept there", Within(0, 1)] = 0.25
    ply_x4: Annotated[
        float, "ply of point 4 on the curve of soft early skipping", Within(0, 65535)
    ] = 18.0
    ply_y4: Annotated[float, "the chance to be kept there", Within(0, 1)] = 0.75
    pc_y0: Annotated[float, "wanted relative frequency of 0 pieces", Within(-100, 100)] = 0.0
    pc_y1: Annotated[float, "wanted relative frequency of 8 pieces", Within(-100, 100)] = 0.4
    pc_y2: Annotated[float, "wanted relative frequency of 16 pieces", Within(-100, 100)] = 1.0
    pc_y3: Annotated[float, "wanted relative frequency of 24 pieces", Within(-100, 100)] = 1.0
    pc_y4: Annotated[float, "wanted relative frequency of 32 pieces", Within(-100, 100)] = 0.75

    def _follows_others(self, switch: bool | None) -> bool:
        """An unset switch is on while any of the main filters is, as in nnue-pytorch."""
        if switch is not None:
            return switch
        counts = (
            self.random_fen_skipping,
            self.early_fen_skipping + 1,
            self.soft_early_fen_skipping,
            self.simple_eval_skipping,
        )
        return self.smart_fen_skipping or self.wld_fen_skipping or max(counts) > 0

    def in_use(self) -> list[str]:
        """The names of the filters that are on."""
        on = {
            "unscored_skipping": self.unscored_skipping,
            "placeholder_skipping": self._follows_others(self.placeholder_skipping),
            "smart_fen_skipping": self.smart_fen_skipping,
            "wld_fen_skipping": self.wld_fen_skipping,
            "early_fen_skipping": self.early_fen_skipping >= 0,
            "soft_early_fen_skipping": self.soft_early_fen_skipping > 0,
            "random_fen_skipping": self.random_fen_skipping > 0,
            "simple_eval_skipping": self.simple_eval_skipping > 0,
            "promotion_skipping": self.promotion_skipping,
            "castling_skipping": self.castling_skipping,
            "score_skipping": self.score_skipping > 0,
            "few_pieces_skipping": self.few_pieces_skipping > 0,
            "piece_count_skipping": self._follows_others(self.piece_count_skipping),
        }
        return [name for name in on if on[name]]

    def note_on_bulletformat(self, paths: Sequence[Path]) -> str | None:
        """Which of the filters in use cannot apply to these files."""
        lost = [
            "--" + name.replace("_", "-") + _NEED_GAMES[name]
            for name in self.in_use()
            if name in _NEED_GAMES
        ]
        if not paths or not lost:
            return None
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        return (
            f"{paths[0]}{more}: bulletformat has no moves, plies or games, so these cannot apply"
            f" to it: {', '.join(lost)}"
        )

    def keep_by_ply(self) -> Floats:
        """The last entry serves all later plies. Random skipping is part of it."""
        soft = self.soft_early_fen_skipping
        ply = np.arange(max(soft, self.early_fen_skipping + 1, 0) + 1)
        x = self.ply_x1, self.ply_x2, self.ply_x3, self.ply_x4, soft
        y = self.ply_y1, self.ply_y2, self.ply_y3, self.ply_y4, 1
        curve = np.full(len(ply), y[0])
        for i in reversed(range(4)):  # where segments overlap, the first counts
            within = (ply >= x[i]) & (ply <= x[i + 1]) & (ply > x[0])
            curve[within] = np.interp(ply[within], x[i : i + 2], y[i : i + 2])
        chance = np.where(ply < soft, curve, 1)
        chance[ply <= self.early_fen_skipping] = 0
        return np.asarray(chance / (self.random_fen_skipping + 1))

    def evens_piece_counts(self, arriving: Floats) -> bool:
        """Whether the piece-count filter is on. `arriving` is as for `keep_by_pieces`."""
        if self.piece_count_skipping is not None or not self._follows_others(None):
            return bool(self.piece_count_skipping)
        if not np.array_equal(self.wanted_piece_counts(), Filters().wanted_piece_counts()):
            return True  # a --pc-y* flag asks for it
        return bool(arriving.sum() * (self.random_fen_skipping + 1) >= PIECE_COUNT_SKIPPING_FROM)

    def as_on_large_data(self) -> "Filters":
        """For a small sample that stands for a large data set."""
        return replace(self, piece_count_skipping=self._follows_others(self.piece_count_skipping))

    def keep_by_pieces(self, arriving: Floats) -> Floats:
        """For each piece count, the chance that gives the wanted distribution.

        `arriving` counts, by their pieces, the positions of the whole data that pass all other
        filters.
        """
        if not self.evens_piece_counts(arriving) or not arriving.any():
            return np.ones(PIECE_COUNTS)
        ratio = self.wanted_piece_counts() / np.maximum(arriving, 1e-30)
        least = ratio[(arriving > 0) & (ratio > 0)].min(initial=np.inf)
        return np.asarray(np.minimum(1, LEAST_PIECE_COUNT_CHANCE * ratio / least))

    def native(self, keep_by_pieces: Floats, boost: float = 1) -> native.Filter:
        """`boost`, up to random_fen_skipping + 1, keeps that many times more of every kind."""
        moves = [PROMOTION, EN_PASSANT] if self.promotion_skipping else []
        if self.castling_skipping:
            moves.append(CASTLING)
        enough_pieces = np.arange(PIECE_COUNTS) >= self.few_pieces_skipping
        return native.Filter(
            skip_unscored=self.unscored_skipping,
            skip_placeholders=self._follows_others(self.placeholder_skipping),
            skip_tactical=self.smart_fen_skipping,
            skip_unlikely=self.wld_fen_skipping,
            least_imbalance=self.simple_eval_skipping,
            largest_score=self.score_skipping or 32768,
            skipped_moves=sum(1 << kind for kind in moves),
            keep_by_ply=(boost * self.keep_by_ply()).tolist(),
            keep_by_pieces=(keep_by_pieces * enough_pieces).tolist(),
            tree_sample_copies=boost * self.tree_sample_accept,
        )

    def wanted_piece_counts(self) -> Floats:
        """Relative frequencies: a cubic Hermite curve through the five given ones."""
        y = np.array([self.pc_y0, self.pc_y1, self.pc_y2, self.pc_y3, self.pc_y4])
        slope = np.gradient(y)
        i = np.minimum(np.arange(PIECE_COUNTS) // 8, 3)
        u = np.arange(PIECE_COUNTS) / 8 - i
        blend = u * u * (3 - 2 * u)
        bend = u * (1 - u) * ((1 - u) * slope[i] - u * slope[i + 1])
        curve = np.maximum(0, (1 - blend) * y[i] + blend * y[i + 1] + bend)
        return curve if curve.any() else np.ones(PIECE_COUNTS)


EVERYTHING = Filters(
    smart_fen_skipping=False,
    wld_fen_skipping=False,
    soft_early_fen_skipping=0,
    unscored_skipping=False,
)
