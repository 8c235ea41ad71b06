"""Merges files so that every stretch of the output holds them in proportion, each in its order."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nnue_forge.datatools.games import Games, batched
from nnue_forge.datatools.rewriting import rewriting

# Games are merged by how far into its file each lies, in batches that take this much memory.
MEMORY = 256 << 20


def interleave(
    patterns: Sequence[str], target: Path, memory: int = MEMORY, force: bool = False
) -> int:
    """Return the number of positions."""
    with rewriting(patterns, target, force) as job:
        parts = sorted(job.parts, key=lambda part: (part.number + 0.5) / len(part.file.chunks))
        sizes = {file.path: sum(file.places()[-1]) for file in job.data.files}
        depths: list[NDArray[np.float64]] = []  # how far into its file each game lies, 0 to 1

        def games_noting_depths() -> Iterator[Games]:
            for part, games in job.games(parts):
                within = (np.arange(len(games)) + 0.5) / max(len(games), 1)
                depths.append((part.place[0] + part.length * within) / sizes[part.file.path])
                yield games

        for batch, _ in batched(games_noting_depths(), memory):
            own, later = np.split(np.concatenate(depths), [len(batch)])
            depths[:] = [later]
            for games in batch.in_order(np.argsort(own, kind="stable")):
                job.output.write(games)
            del batch
    return job.positions
