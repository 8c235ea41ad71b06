"""The pool: how many chunks are shuffled together, and how much of each is kept.

Random skipping serves only to keep the positions of one game out of one batch. How often they meet
depends on the number of games that the batch is drawn from, and not on how thinly each is sampled.
So training mixes the chunks that random skipping would need to fill the pool, and keeps all that
the other filters pass, as far as memory allows.
"""

import math
from dataclasses import dataclass

# The pool is to hold this many positions even if random skipping were taken literally,
WANTED_POSITIONS = 1 << 20
FEWEST_CHUNKS, MOST_CHUNKS = 8, 64
# and under heavy random skipping it takes further chunks, to fill at least one large batch.
LARGE_BATCH = 1 << 17
MOST_CHUNKS_FOR_A_BATCH = 256

MOST_POSITIONS = 1 << 23  # of 40 bytes each; the next pool is decoded while one is in use
MOST_BOOST = 64  # bounds the copies of search-tree samples that the calibration did not meet


@dataclass(frozen=True)
class Pool:
    chunks: int
    boost: float  # it keeps this many times as much as literal random skipping would


def plan_pool(kept_per_chunk: float, random_skipping: int) -> Pool:
    """`kept_per_chunk` is with random skipping taken literally."""
    chunks = min(max(math.ceil(WANTED_POSITIONS / kept_per_chunk), FEWEST_CHUNKS), MOST_CHUNKS)
    if random_skipping:
        chunks = max(chunks, min(math.ceil(LARGE_BATCH / kept_per_chunk), MOST_CHUNKS_FOR_A_BATCH))
    room = MOST_POSITIONS / (chunks * kept_per_chunk)
    return Pool(chunks, max(1, min(random_skipping + 1, room, MOST_BOOST)))
