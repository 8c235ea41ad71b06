"""Who plays: the baseline, the nets that were named, and the snapshots of runs as they appear."""

import contextlib
import logging
import os
from collections import deque
from dataclasses import replace
from pathlib import Path

from nnue_forge.formats.files import KINDS
from nnue_forge.match.elo import Sprt
from nnue_forge.match.engine import confirm
from nnue_forge.match.head_to_head import HeadToHead
from nnue_forge.match.pgn import printable
from nnue_forge.match.players import NetCopies, UnreadableError
from nnue_forge.match.results import FILE_DIGESTS, FOLDER, Heading, Results, migrate_results
from nnue_forge.match.rules import Player, Rules, Side
from nnue_forge.match.settings import GAMES, OWN, MatchSettings
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import digest_of
from nnue_forge.training.history import Snapshot, require_runs, runs_in
from nnue_forge.uci.book import Book

log = logging.getLogger("nnue")


def _is_run(word: str) -> bool:
    path = Path(word)
    return word != OWN and (path.is_dir() or not (path.is_file() or path.suffix.lower() in KINDS))


def side_identity(side: Side) -> list[object]:
    options = sorted((name.lower(), value) for name, value in side.options)
    return [side.engine.name, digest_of(side.engine.path), options, side.net_option]


class Tournament:
    """A gauntlet: each player has a pairing with the one baseline."""

    def __init__(self, settings: MatchSettings, rules: Rules, book: Book, nets: NetCopies) -> None:
        self.settings, self.rules, self.book, self.nets = settings, rules, book, nets
        self.sprt = None
        self.pairs = -(-(settings.games or GAMES) // 2)
        if settings.sprt:
            self.sprt = Sprt(settings.sprt[0], settings.sprt[1], settings.normalised)
            if not settings.games:
                self.pairs = book.at_most
        given = [str(player) for player in settings.players]
        self.pairings: dict[str, HeadToHead] = {}
        self.queue: deque[Snapshot] = deque()
        self.roots = [Path(word) for word in given if _is_run(word)]
        self.growing = settings.follow
        self.baseline: Player | None = None
        self.baseline_is_snapshot = False
        self._seen: dict[Path, tuple[int, int]] = {}
        self._contents: dict[Path, tuple[Path, str]] = {}
        self._conditions: dict[str, object] = {}

        if settings.follow and not self.roots:
            raise InputError("--follow needs a run's folder among the players")
        for root in self.roots:
            if settings.follow:
                if not root.exists():
                    log.warning(f"{root}: no such folder yet")
            elif not any(run.snapshots() or run.final_nets() for run in require_runs(root)):
                raise InputError(f"{root}: the run has no net yet; --follow waits for one")
        words = [word for word in given if not _is_run(word)]
        if len(words) == 1 and not self.roots:
            words.append(OWN)
        if words:
            self._enter_named(words[:-1], words[-1])
        self.scan()
        self._try_later_runs()

    def _try_later_runs(self) -> None:
        """A run that the engine does not load is named now, and not when its turn comes."""
        for net in list({net.path.parent: net for net in self.queue}.values())[1:]:
            with contextlib.suppress(UnreadableError):
                side = self.rules.player_side
                player = self.nets.player(net.path, printable(str(net.path)), side)
                confirm(player)
                self.nets.discard(player)

    def _named(self, word: str, side: Side) -> Player:
        if word == OWN:
            return Player(OWN, side)
        return self.nets.player(Path(word), printable(word), side)

    def _enter_named(self, words: list[str], baseline_word: str) -> None:
        """All nets are confirmed before a results file is touched."""
        players = [self._named(word, self.rules.player_side) for word in dict.fromkeys(words)]
        baseline = self._named(baseline_word, self.rules.baseline_side)
        probes = [confirm(player) for player in players]
        if baseline_word in words:
            baseline = replace(baseline, name=f"{baseline.name} (baseline)")
        self._set_baseline(baseline, confirm(baseline))
        for player, probe in zip(players, probes, strict=True):
            identity = player.identity if player.net else probe
            if player.net and self.rules.two_engines:
                identity += f" {probe}"  # the baseline's probe says nothing of this engine
            self._enter(player, Path(FOLDER), identity)

    def _set_baseline(self, player: Player, probe: str) -> None:
        rules = self.rules
        self.baseline = player
        name, digest, options, net_option = side_identity(rules.baseline_side)
        # The probe stands for what no hash here covers: a script's engine, and nets beside it.
        self._conditions = {
            "engine": [name, digest, probe],
            "options": options,
            "limit": rules.clock or (rules.nodes, rules.timeout),
            "adjudicate": rules.adjudicate,
            "book": self.book.identity,
            "baseline": player.identity,
        }
        if net_option or rules.player_side != rules.baseline_side:
            self._conditions["sides"] = [side_identity(rules.player_side), net_option]
        if rules.option_files:
            self._conditions[FILE_DIGESTS] = [file.sha256 for file in rules.option_files]

    @property
    def title(self) -> str:
        baseline = self.baseline
        name = baseline.name if baseline and baseline.net else "the engine's own net"
        return f"Elo against {name} ({self.rules.engine_names}, {self.rules.limit})"

    def _enter(
        self, player: Player, folder: Path, identity: str, net: Snapshot | None = None
    ) -> HeadToHead:
        where = (net.path.name, net.step, self._seen[net.path][0]) if net else (player.name,)
        heading = Heading(self._conditions, identity, self.title, *where)
        directory = Path(self.settings.results or folder)
        migrate_results(directory, heading, self.rules.option_files)
        results = Results(directory, heading, self.settings.fresh)
        pairing = HeadToHead(player, results, self.book, self.pairs, self.sprt)
        if pairing.reused:
            log.info(
                f"{player.name}: {2 * pairing.reused:,} games are already in {results.path.parent}"
            )
        self.pairings[player.name] = pairing
        return pairing

    def scan(self) -> None:
        """Queue the nets that are new, or have been written anew."""
        growing = False
        for root in self.roots:
            runs = runs_in(root)
            # last.nnue changes every few minutes, so following leaves it until the end.
            settled = not self.settings.follow or (bool(runs) and all(r.finished for r in runs))
            growing |= not settled
            for run in runs:
                for net in run.snapshots() + (run.final_nets() if settled else []):
                    try:
                        status = os.stat(net.path)
                    except FileNotFoundError:
                        continue
                    if self._seen.get(net.path) != (stamp := (status.st_mtime_ns, status.st_size)):
                        self._seen[net.path] = stamp
                        self.queue.append(net)
        self.growing = growing

    def admit(self) -> None:
        """Take the next net of the queue. Only those in play have a copy on the disk."""
        net = self.queue.popleft()
        folder, name = net.path.parents[1], printable(str(net.path))
        try:
            side = self.rules.player_side if self.baseline else self.rules.baseline_side
            player = self.nets.player(net.path, name, side)
        except UnreadableError as error:
            log.warning(f"{error}; it is left out")
            return
        if self._contents.get(net.path) not in (None, (folder, player.identity)):
            log.info(f"{name} has been overwritten, and starts again")
            self.pairings.pop(name, None)
            del self._contents[net.path]
        if (folder, player.identity) in self._contents.values():  # as last.nnue often is
            self.nets.discard(player)
            return
        self._contents[net.path] = folder, player.identity
        probe = confirm(player)
        if self.baseline:
            self._enter(player, folder / FOLDER, player.identity, net)
        else:
            self._set_baseline(player, probe)
            self.baseline_is_snapshot = True
