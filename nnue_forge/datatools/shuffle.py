"""A uniform shuffle of more than memory holds.

Each game goes to one of many piles on disk, by chance. Each pile is then shuffled in turn, in the
same way if it is still too large.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from nnue_forge.datatools.games import Games, batched
from nnue_forge.datatools.rewriting import rewriting
from nnue_forge.support.atomic import scratch
from nnue_forge.support.threads import progress

PILES = 256


def shuffle(
    patterns: Sequence[str],
    target: Path,
    seed: int,
    memory: int,
    apart: bool = False,
    force: bool = False,
) -> int:
    """Return the number of positions. With `apart` they are shuffled singly, and not as games."""
    with rewriting(patterns, target, force) as job, scratch(target) as folder:
        folder.mkdir()
        parts = (games for _, games in job.games(job.parts, apart))
        for games in shuffled(parts, np.random.default_rng(seed), memory, folder / "pile"):
            job.output.write(games)
    return job.positions


def shuffled(
    parts: Iterable[Games], rng: np.random.Generator, memory: int, stem: Path, top: bool = True
) -> Iterator[Games]:
    """The piles' names begin with `stem`."""
    piles = [stem.with_name(f"{stem.name}-{i}") for i in range(PILES)]
    dealt = False
    for batch, is_last in batched(parts, memory):
        if is_last and not dealt:
            yield from batch.in_order(rng.permutation(len(batch)))
            return
        _deal(batch, piles, rng)
        dealt = True
        del batch
    sizes = {pile: pile.stat().st_size for pile in piles if pile.exists()}
    with progress(sum(sizes.values()), label="shuffling", shown=top) as bar:
        for pile, size in sizes.items():
            yield from shuffled(_read_pile(pile), rng, memory, pile, top=False)
            bar.update(size)


def _deal(batch: Games, piles: Sequence[Path], rng: np.random.Generator) -> None:
    chosen = rng.integers(PILES, size=len(batch), dtype=np.uint8)
    order = np.argsort(chosen, kind="stable")
    cuts = np.cumsum(np.bincount(chosen, minlength=PILES))[:-1]
    for pile, share in zip(piles, np.split(order, cuts), strict=True):
        if len(share):
            games = batch.take(share)
            with pile.open("ab") as file:
                file.write(np.int64(len(games)).tobytes())
                file.write(games.ends.data)
                file.write(games.data.data)


def _read_pile(pile: Path) -> Iterator[Games]:
    """A pile is deleted once it is read, so the disk holds about one copy of the data."""
    with pile.open("rb") as file:
        while count := int.from_bytes(file.read(8), "little"):
            ends = np.frombuffer(file.read(8 * count), np.int64)
            yield Games(np.frombuffer(file.read(ends[-1]), np.uint8), ends)
    pile.unlink()
