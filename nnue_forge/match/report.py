"""What a match shows: its progress, and the standings as a table or as JSON."""

import logging
import math
import shutil
import statistics
import sys
import time
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from nnue_forge.match.elo import SPRT_BOUND, Rating, mean_score
from nnue_forge.match.head_to_head import HeadToHead
from nnue_forge.match.pgn import printable
from nnue_forge.match.tournament import Tournament
from nnue_forge.training.history import runs_in
from nnue_forge.training.seeds import joined, seed_groups

log = logging.getLogger("nnue")

BAR_SECONDS, LINE_SECONDS = 0.25, 30
LOPSIDED = 0.95


def _elo(rating: Rating) -> str:
    return f"{rating.elo:+.1f} [{rating.low:+.1f}, {rating.high:+.1f}]"


def _state(pairing: HeadToHead) -> str:
    counts = pairing.totals.counts
    llr = f", LLR {pairing.sprt.llr(counts):+.2f}" if pairing.sprt else ""
    return f"Elo {_elo(Rating.of(counts))}{llr}"


class Progress:
    """Shows a bar on a terminal, and elsewhere a line now and then."""

    def __init__(self, tournament: Tournament) -> None:
        self.tournament, self.shown = tournament, time.monotonic()
        columns, rows = shutil.get_terminal_size()  # tqdm hides on a terminal that has no size
        self.bar: tqdm[Any] = tqdm(
            bar_format="{percentage:3.0f}%|{bar}| {n:,}/{total:,} games, {remaining} left{postfix}",
            total=2 * tournament.pairs,
            file=sys.stderr,
            leave=False,
            ncols=columns - 1,
            nrows=rows,
            smoothing=0,
            disable=None,
        )

    def show(self, pairing: HeadToHead) -> None:
        tournament, counts = self.tournament, pairing.totals.counts
        due = time.monotonic() - self.shown >= (LINE_SECONDS if self.bar.disable else BAR_SECONDS)
        one_of_several = pairing.done and bool(tournament.roots or len(tournament.pairings) > 1)
        if not sum(counts) or not (due or one_of_several):
            return
        self.shown = time.monotonic()
        if self.bar.disable or one_of_several:
            log.info(f"{pairing.player.name}: {2 * sum(counts):,} games, {_state(pairing)}")
        pairings = tournament.pairings.values()
        queued = len(tournament.queue) * min(tournament.pairs, tournament.book.at_most)
        self.bar.total = 2 * (sum(each.planned for each in pairings) + queued)
        self.bar.n = 2 * sum(each.finished for each in pairings)
        self.bar.initial = 2 * sum(each.reused for each in pairings)
        self.bar.set_postfix_str(_state(pairing))


@dataclass(frozen=True)
class _Seeds:
    name: str
    nets: list[str]
    mean_elo: float
    standard_deviation: float


class Standings:
    def __init__(self, tournament: Tournament) -> None:
        self.tournament = tournament
        played = [pairing for pairing in tournament.pairings.values() if pairing.counted]
        self.rows = [(pairing, Rating.of(pairing.totals.counts)) for pairing in reversed(played)]
        self.rows.sort(key=lambda row: -row[1].elo)  # of equals, the later snapshot first

    @property
    def _baseline_competes(self) -> bool:
        """A baseline from outside a run only measures the run's nets, and is never "Best"."""
        return self.tournament.baseline_is_snapshot or not self.tournament.roots

    def _leaders(self) -> list[str]:
        """The best, and then those that the games do not tell from it."""
        ratings = [(pairing.player.name, rating) for pairing, rating in self.rows]
        if self.tournament.baseline and self._baseline_competes:
            ratings.append((self.tournament.baseline.name, Rating(0, 0, 0)))
        ratings.sort(key=lambda row: -row[1].elo)
        return [name for name, rating in ratings if not ratings[0][1].clearly_above(rating)]

    def _seeds(self) -> list[_Seeds]:
        """Of each run, the latest net that has played counts. The best group comes first."""
        elos = {pairing.player.name: rating.elo for pairing, rating in self.rows}
        if self.tournament.baseline and self.tournament.baseline_is_snapshot:
            elos[self.tournament.baseline.name] = 0
        latest = {}
        for run in {r.folder: r for root in self.tournament.roots for r in runs_in(root)}.values():
            for net in sorted(run.snapshots() + run.final_nets(), key=lambda net: net.step):
                if (name := printable(str(net.path))) in elos:
                    latest[run] = name
        found = []
        for group in seed_groups(list(latest)):
            if len(group) > 1:
                nets = [latest[run] for run in group]
                own = [elos[net] for net in nets]
                name = printable(joined([str(run.folder) for run in group]))
                found.append(_Seeds(name, nets, statistics.mean(own), statistics.stdev(own)))
        return sorted(found, key=lambda seeds: -seeds.mean_elo)

    def warn(self) -> None:
        tournament, all_totals = self.tournament, [pairing.totals for pairing, _ in self.rows]
        if tournament.book.at_most < tournament.pairs and tournament.settings.games:
            log.warning(
                f"{tournament.book.path}: its {tournament.book.at_most:,} different openings"
                f" allow only {2 * tournament.book.at_most:,} games"
            )
        if repeats := sum(totals.repeats for totals in all_totals):
            log.warning(f"{repeats:,} pairs repeated the games of another, and do not count")
        if len(all_totals) > 1 and not 1 - LOPSIDED <= mean_score(all_totals[0].counts) <= LOPSIDED:
            log.warning("such lopsided scores rank badly; name a baseline of nearer strength")

    def text(self) -> str:
        lines = [self.tournament.title]
        table = [("Elo [95% interval]", "Score", "Games", "Won-drawn-lost", "Forfeits", "Net")]
        verdicts = []
        for pairing, rating in self.rows:
            totals, name = pairing.totals, pairing.player.name
            record = "-".join(map(str, reversed(totals.losses_draws_wins)))
            score, games = f"{mean_score(totals.counts):.1%}", f"{2 * sum(totals.counts):,}"
            table.append((_elo(rating), score, games, record, str(totals.forfeits), name))
            if sprt := pairing.sprt:
                elo = sprt.elo1 if pairing.accepted == "H1" else sprt.elo0
                unit = "normalised Elo" if sprt.normalised else "Elo"
                said = (
                    f"accepts {pairing.accepted} ({elo:+g} {unit})"
                    if pairing.accepted
                    else "is undecided"
                )
                llr = f"LLR {sprt.llr(totals.counts):+.2f} of ±{SPRT_BOUND:.2f}"
                verdicts.append(f"The SPRT {said} for {name}: {llr}")
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for *cells, name in table:
            lines.append("  ".join([*map(str.rjust, cells, widths), name]))
        for seeds in self._seeds():
            lines.append(
                f"Mean of {len(seeds.nets)} seeds: {seeds.mean_elo:+.1f}, standard deviation"
                f" {seeds.standard_deviation:.1f}, for the latest nets of {seeds.name}"
            )
        best, *close = self._leaders()
        doubt = f"{len(close)} others" if len(close) > 1 else "".join(close)
        doubt = f", but these games do not tell it from {doubt}" if close else ""
        label = "Best" if self._baseline_competes else "Best apart from the baseline"
        return "\n".join([*lines, *verdicts, f"{label}: {best}{doubt}"])

    def as_json(self) -> dict[str, Any]:
        tournament, rules = self.tournament, self.tournament.rules
        best, *close = self._leaders()
        return {
            "engine": rules.player_side.engine.name,
            "baseline_engine": rules.baseline_side.engine.name,
            "nodes": rules.nodes,
            "clock": rules.clock,
            "baseline": tournament.baseline and tournament.baseline.name,
            "best": best,
            "close_to_best": close,
            "players": [self._player(pairing, rating) for pairing, rating in self.rows],
            "seeds": list(map(vars, self._seeds())),
        }

    @staticmethod
    def _player(pairing: HeadToHead, rating: Rating) -> dict[str, Any]:
        totals, sprt = pairing.totals, pairing.sprt
        test = sprt and vars(sprt) | {"llr": sprt.llr(totals.counts), "accepted": pairing.accepted}
        return {
            "name": pairing.player.name,
            "sha256": pairing.player.identity if pairing.player.net else None,
            **{name: x if math.isfinite(x) else None for name, x in vars(rating).items()},
            "score": mean_score(totals.counts),
            "games": 2 * sum(totals.counts),
            **dict(zip(("losses", "draws", "wins"), totals.losses_draws_wins, strict=True)),
            "pairs": totals.counts,
            "forfeits": totals.forfeits,
            "repeated_pairs": totals.repeats,
            "complete": pairing.done,
            "sprt": test,
        }
