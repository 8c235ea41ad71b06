"""Counts what is in data files: in all of them, or in an even sample that needs no index."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnue_forge import native
from nnue_forge.data_loader.files import ChunkSpan, File, expand_all, identify, open_file
from nnue_forge.data_loader.filters import (
    CASTLING,
    EN_PASSANT,
    PIECE_COUNTS,
    PROMOTION,
    Filters,
    Floats,
)
from nnue_forge.datatools.games import Label
from nnue_forge.native import NO_SCORE, Format
from nnue_forge.support.errors import InputError
from nnue_forge.support.threads import ahead, over_chunks

READ_WHOLE_UP_TO = 128_000_000
SAMPLED_CHUNKS = 64
SCORES = np.arange(-32768, 32768)


class _Chunk(NamedTuple):
    file: File
    place: ChunkSpan
    weight: float  # how many chunks like it there are


@dataclass(frozen=True)
class Statistics:
    """The counts of cpp/tools/statistics.h, summed. Those of a sample are scaled to the whole."""

    files: list[File]
    bytes: int
    sampled_bytes: int | None
    games: float
    pieces: Floats
    results: Floats  # loss, draw and win for the side to move
    plies: Floats
    scores: Floats  # for each of SCORES
    outcomes: Floats  # [score, result], with the score 0 in the middle
    dropped: dict[str, float]  # by each filter in use, if it were the only one
    kept: float  # by all together

    @property
    def positions(self) -> float:
        return float(self.results.sum())

    @property
    def bulletformat_paths(self) -> list[Path]:
        return [file.path for file in self.files if file.format == Format.bulletformat]


def gather_statistics(
    patterns: Sequence[str], filters: Filters, everything: bool = False
) -> Statistics:
    files = [identify(path) for path in expand_all(patterns)]
    sizes = [file.path.stat().st_size for file in files]
    sampled = not everything and sum(sizes) > READ_WHOLE_UP_TO
    chunks = _sample(files, sizes) if sampled else _all_chunks(files)
    others = filters.native(np.ones(PIECE_COUNTS))

    def count(chunk: _Chunk) -> tuple[dict[str, Any], Label, Label]:
        reader, place = chunk.file.reader, chunk.place
        arrays, totals, first, last = native.chunk_statistics(
            reader, place, filters.simple_eval_skipping
        )
        counts: dict[str, Any] = {name: array.view(np.uint32) for name, array in arrays.items()}
        _, arriving, counts["tree_samples"] = native.expected_counts(reader, *place, others)
        counts["arriving"] = np.array(arriving)
        return counts | totals, first, last

    sums: dict[str, Any] = defaultdict(float)
    before: tuple[File, Label] | None = None
    for chunk, (counts, first, last) in over_chunks(count, chunks, lambda chunk: chunk.place[1]):
        if not sampled and before and before[0] is chunk.file:
            counts["games"] -= native.same_game(before[1], first)
        before = chunk.file, last
        for name, value in counts.items():
            sums[name] += chunk.weight * value
    if not sums["results"].any():
        raise InputError(f"{', '.join(patterns)}: there are no positions in it")

    by_pieces = filters.keep_by_pieces(sums["arriving"])
    return Statistics(
        files,
        sum(sizes),
        sum(chunk.place[1] for chunk in chunks) if sampled else None,
        **{name: sums[name] for name in ("games", "pieces", "results", "plies", "scores")},
        outcomes=sums["outcomes"].reshape(-1, 3),
        dropped=_dropped(filters, sums, by_pieces),
        kept=float(sums["arriving"] @ by_pieces + sums["tree_samples"]),
    )


def _all_chunks(files: Sequence[File]) -> list[_Chunk]:
    indexed = ahead(lambda file: open_file(file.path), files)
    return [_Chunk(file, place, 1.0) for file, whole in indexed for place in whole.places()]


def _sample(files: Sequence[File], sizes: Sequence[int]) -> list[_Chunk]:
    """One chunk from each of some equal stretches of the files, laid end to end."""
    stretch, starts = sum(sizes) / SAMPLED_CHUNKS, np.cumsum([0, *sizes])
    # Not evenly spaced, which could keep step with the sources of an interleaved file.
    points = (np.arange(SAMPLED_CHUNKS) + np.random.default_rng(0).random(SAMPLED_CHUNKS)) * stretch

    def find(point: float) -> _Chunk:
        i = int(np.searchsorted(starts, point, side="right")) - 1
        place = files[i].reader.chunk_near(int(point - starts[i]))
        return _Chunk(files[i], place, stretch / max(place[1], 1))

    return [chunk for _, chunk in ahead(find, points.tolist())]


def _dropped(filters: Filters, sums: dict[str, Any], by_pieces: Floats) -> dict[str, float]:
    def by_ply(**off: int) -> float:
        chances = replace(filters, random_fen_skipping=0, **off).keep_by_ply()  # type: ignore[arg-type]
        return float(sums["plies"][: len(chances)] @ (1 - chances[: len(sums["plies"])]))

    skipped = filters.random_fen_skipping
    dropped = {
        "unscored_skipping": sums["scores"][NO_SCORE - SCORES[0]],
        "placeholder_skipping": sums["placeholders"],
        "smart_fen_skipping": sums["tactical"],
        "wld_fen_skipping": sums["unlikely_results"],
        "early_fen_skipping": by_ply(soft_early_fen_skipping=0),
        "soft_early_fen_skipping": by_ply(early_fen_skipping=-1),
        "random_fen_skipping": sums["results"].sum() * skipped / (skipped + 1),
        "simple_eval_skipping": sums["balanced"],
        "piece_count_skipping": sums["pieces"] @ (1 - by_pieces),
    }
    dropped["few_pieces_skipping"] = sums["pieces"][: filters.few_pieces_skipping].sum()
    dropped["score_skipping"] = sums["scores"][np.abs(SCORES) > filters.score_skipping].sum()
    dropped["promotion_skipping"] = sums["moves"][[PROMOTION, EN_PASSANT]].sum()
    dropped["castling_skipping"] = sums["moves"][CASTLING]
    return {name: float(dropped[name]) for name in filters.in_use()}
