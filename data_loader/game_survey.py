"""The games of a chunk, and whether its record order can be trusted to delimit them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nnue_forge import native

# GameEntry in cpp/loader/game_survey.h.
GAME_ENTRY = np.dtype([("key", "u8"), ("record_count", "u8")])
# In shuffled data, almost no record is similar to its predecessor, or part of a long segment.
MIN_SIMILAR_RECORD_FRACTION = 0.1
MIN_GAME_RECORD_FRACTION = 0.1
# In interleaved, reversed or sorted data, many segments begin where a recent one ended.
MAX_RESUMED_SEGMENT_FRACTION = 0.2


@dataclass(frozen=True)
class GameSurvey:
    """A row of a data set's chunk table, and GameSurvey in cpp/loader/game_survey.h."""

    chunk: np.void
    games: NDArray[np.void]
    record_count: int
    segment_count: int
    similar_record_count: int
    resumed_segment_count: int

    @classmethod
    def from_chunk(cls, file: native.DataFile, chunk: np.void, legacy_rule: bool) -> "GameSurvey":
        span = int(chunk["offset"]), int(chunk["length"])
        games, *counts = native.survey_games(file, span, legacy_rule)
        return cls(chunk, games.view(GAME_ENTRY), *counts)

    @property
    def game_record_count(self) -> int:
        return int(self.games["record_count"].sum())

    @property
    def preserves_games(self) -> bool:
        """Whether the segments are whole games, and not fragments or chance sequences."""
        return (
            self.similar_record_count > MIN_SIMILAR_RECORD_FRACTION * self.record_count
            and self.game_record_count > MIN_GAME_RECORD_FRACTION * self.record_count
            and self.resumed_segment_count <= MAX_RESUMED_SEGMENT_FRACTION * self.segment_count
        )
