"""Applies training's filters once, and writes what they keep."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnue_forge import native
from nnue_forge.data_loader.filters import Filters
from nnue_forge.datatools.games import Packed
from nnue_forge.datatools.rewriting import Part, rewriting
from nnue_forge.support.threads import MOST_WRITING_THREADS, over_chunks


class Filtered(NamedTuple):
    """Numbers of positions."""

    read: int
    kept: int
    written: int


def write_filtered(
    patterns: Sequence[str],
    target: Path,
    filters: Filters,
    seed: int = 0,
    mark: bool = False,
    force: bool = False,
) -> Filtered:
    """With `mark`, the positions that are not kept stay, without their scores."""
    with rewriting(patterns, target, force, filtered=True) as job:
        fitted = job.data.calibrate(filters).filter

        def sift(numbered: tuple[int, Part]) -> tuple[Packed, int, int]:
            number, (file, place, _) = numbered
            chosen = native.choose(file.reader, place, fitted, seed, number)
            packed = native.pack_chunk(
                file.reader, place, job.output.format, kept=chosen, mark=mark
            )
            return Packed.of(packed), int(np.count_nonzero(chosen)), len(chosen)

        kept = read = written = 0
        parts = list(enumerate(job.parts))
        results = over_chunks(sift, parts, lambda p: p[1].length, MOST_WRITING_THREADS)
        for _, (packed, chunk_kept, chunk_read) in results:
            job.output.write(packed.games)
            read, kept, written = read + chunk_read, kept + chunk_kept, written + packed.positions
    return Filtered(read, kept, written)
