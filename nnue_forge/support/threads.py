"""Work on chunks in several threads, in order and in bounded memory, under a progress bar."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tqdm import tqdm

from nnue_forge.support.cores import usable_cores

T = TypeVar("T")
R = TypeVar("R")

# For work whose results are large, and go to one disk.
MOST_WRITING_THREADS = 8


def progress(
    total: int | None,
    unit: str = "B",
    label: str | None = None,
    shown: bool = True,
    delay: float = 1,
) -> "tqdm[Any]":
    """On standard error, if that is a terminal and the work takes more than `delay` seconds."""
    hidden = None if shown else True
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        unit_scale=True,
        delay=delay,
        leave=False,
        disable=hidden,
    )


def ahead(
    work: Callable[[T], R], items: Iterable[T], most_threads: int = 1024
) -> Iterator[tuple[T, R]]:
    """Yield each item with its result. Only a few are worked on before they are asked for."""
    threads = min(usable_cores(), most_threads)
    pool = ThreadPoolExecutor(threads)
    pending: deque[tuple[T, Future[R]]] = deque()

    def oldest() -> tuple[T, R]:
        item, future = pending.popleft()
        return item, future.result()

    try:
        for item in items:
            pending.append((item, pool.submit(work, item)))
            if len(pending) > threads + threads // 2:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)


def over_chunks(
    work: Callable[[T], R], items: Sequence[T], size: Callable[[T], int], most_threads: int = 1024
) -> Iterator[tuple[T, R]]:
    """The same, with a bar that counts the `size` of each item in bytes."""
    with progress(sum(map(size, items))) as bar:
        for item, result in ahead(work, items, most_threads):
            yield item, result
            bar.update(size(item))
