"""Replaces scores by an evaluator's. Positions, moves, results and their order stay."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nnue_forge import native
from nnue_forge.data_loader.scores import LARGEST_EVALUATION, Evaluator
from nnue_forge.datatools.games import Packed
from nnue_forge.datatools.rewriting import Part, rewriting
from nnue_forge.features.batch import SAMPLE, Samples
from nnue_forge.native import NO_SCORE
from nnue_forge.support.threads import MOST_WRITING_THREADS, ahead, over_chunks

# Gives a value for each position, in internal units for the side to move.
Scores = NDArray[np.int16]


def rescore(
    patterns: Sequence[str],
    target: Path,
    evaluator: Evaluator,
    batch_size: int,
    unscored_too: bool = False,
    force: bool = False,
) -> int:
    """Return the number of positions. Those marked as unscored stay so, unless `unscored_too`."""
    with rewriting(patterns, target, force) as job:

        def read(part: Part) -> Samples:
            return native.all_samples(part.file.reader, part.place).view(SAMPLE)

        def evaluate(samples: Samples) -> Scores:
            values = np.clip(evaluator(samples), -LARGEST_EVALUATION, LARGEST_EVALUATION)
            marked = (samples["score"] == NO_SCORE) & (not unscored_too)
            return np.where(marked, NO_SCORE, values).astype(np.int16)

        def pack(scored: tuple[Part, Scores]) -> Packed:
            (file, place, _), scores = scored
            format = job.output.format
            return Packed.of(native.pack_chunk(file.reader, place, format, scores=scores))

        chunks = over_chunks(read, job.parts, lambda part: part.length, MOST_WRITING_THREADS)
        scores = _in_batches(evaluate, (samples for _, samples in chunks), batch_size)
        for _, packed in ahead(pack, zip(job.parts, scores, strict=True), MOST_WRITING_THREADS):
            job.output.write(packed.games)
            job.positions += packed.positions
    return job.positions


def _in_batches(
    evaluate: Callable[[Samples], Scores], chunks: Iterable[Samples], size: int
) -> Iterator[Scores]:
    """Yield the scores of each chunk. Every batch but the last is full, whatever the chunks are."""
    lengths: deque[int] = deque()
    batch, filled = np.empty(size, SAMPLE), 0
    scores = [np.empty(0, np.int16)]

    def finished_chunks() -> Iterator[Scores]:
        while lengths and lengths[0] <= sum(map(len, scores)):
            own, rest = np.split(np.concatenate(scores), [lengths.popleft()])
            scores[:] = [rest]
            yield own

    for samples in chunks:
        lengths.append(len(samples))
        while len(samples):
            taken, samples = samples[: size - filled], samples[size - filled :]
            # As bytes, because numpy copies a structured array field by field.
            batch[filled : filled + len(taken)].view(np.uint8)[:] = taken.view(np.uint8)
            filled += len(taken)
            if filled == size:
                scores.append(evaluate(batch))
                filled = 0
        yield from finished_chunks()
    if filled:
        scores.append(evaluate(batch[:filled]))
    yield from finished_chunks()
