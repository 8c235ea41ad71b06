"""One player against the baseline: which opening is next, and when it is decided."""

from collections.abc import Iterator

from nnue_forge.match.elo import Sprt
from nnue_forge.match.results import PairCounts, Results, read_pairs
from nnue_forge.match.rules import Pair, Player
from nnue_forge.uci.book import Book


class HeadToHead:
    """Pairs count in the book's order, whenever they end.

    Short games thus do not come first, and the result does not depend on the number of cores.
    """

    def __init__(
        self, player: Player, results: Results, book: Book, pairs: int, sprt: Sprt | None
    ) -> None:
        self.player, self.results, self.book, self.sprt = player, results, book, sprt
        self.totals = PairCounts()
        self.accepted: str | None = None  # "H0" or "H1", once the SPRT has decided
        self.counted: list[str] = []  # the openings of the pairs in `totals`
        self._pairs = pairs
        self._waiting, results.earlier = results.earlier, {}
        self.finished = 0  # openings whose pairs have been counted
        self._count()
        self._handed_out = self.reused = self.finished

    @property
    def planned(self) -> int:
        return self.finished if self.accepted else min(self._pairs, self.book.at_most)

    @property
    def done(self) -> bool:
        return self.finished >= self.planned

    def next_opening(self) -> str | None:
        while self._handed_out < self.planned:
            opening = self.book.opening(self._handed_out)
            self._handed_out += 1
            if opening not in self._waiting and self._handed_out > self.finished:
                return opening
        return None

    def record(self, pair: Pair) -> None:
        self.results.add(pair)
        self._waiting[pair.opening] = pair
        self._count()

    def pairs(self) -> Iterator[Pair]:
        """The pairs that count, in the book's order."""
        kept = {pair.opening: pair for pair in read_pairs(self.results.path)}
        return (kept[opening] for opening in self.counted if opening in kept)

    def _count(self) -> None:
        while not self.done:
            if not (pair := self._waiting.pop(self.book.opening(self.finished) or "", None)):
                return
            self.finished += 1
            if self.totals.add(pair):
                self.counted.append(pair.opening)
                self.accepted = self.sprt.accepted(self.totals.counts) if self.sprt else None
        self._waiting.clear()
