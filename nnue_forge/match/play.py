"""A match from start to end: keeps the workers busy, and reports however it ends."""

import contextlib
import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from nnue_forge.architecture.shapes import named
from nnue_forge.match.head_to_head import HeadToHead
from nnue_forge.match.pgn import PgnFile, as_pgn, has_match_id
from nnue_forge.match.players import NetCopies
from nnue_forge.match.report import Progress, Standings
from nnue_forge.match.results import fingerprint
from nnue_forge.match.rules import Pair, Rules, Side
from nnue_forge.match.settings import NODES, MatchSettings
from nnue_forge.match.tournament import Tournament, side_identity
from nnue_forge.match.worker import MatchWorker, PairToPlay
from nnue_forge.support.atomic import refuse_overwriting
from nnue_forge.support.cores import usable_cores
from nnue_forge.support.errors import InputError
from nnue_forge.support.processes import Workers, unless_failed
from nnue_forge.support.sniff import digest_of
from nnue_forge.uci.book import Book
from nnue_forge.uci.option_files import find_option_files, is_any_newer
from nnue_forge.uci.options import parse_options
from nnue_forge.uci.process import Engine

log = logging.getLogger("nnue")

SLOWEST_NODES_PER_SECOND = 10_000
SCAN_SECONDS = 1


def _side(engine: Engine, texts: Sequence[str], net_option: str | None) -> Side:
    options = parse_options(texts)
    for name, _ in options:
        if name.lower().startswith("evalfile") or name.lower() == (net_option or "").lower():
            raise InputError(f"--option: {name} is set by naming the net as a player")
    return Side(engine, options, net_option, find_option_files(engine.path, options))


def _rules(settings: MatchSettings) -> Rules:
    engine = Engine.open(str(settings.engine))
    players = _side(engine, [*settings.option, *settings.player_option], settings.net_option)
    if settings.baseline_engine:
        engine = Engine.open(str(settings.baseline_engine))
    net_option = settings.baseline_net_option or settings.net_option
    baseline = _side(engine, [*settings.option, *settings.baseline_option], net_option)
    nodes = None if settings.tc else settings.nodes or NODES
    timeout = settings.timeout or 30 + (nodes or 0) / SLOWEST_NODES_PER_SECOND
    return Rules(players, baseline, nodes, settings.tc, settings.adjudication, timeout)


def _games_at_once(rules: Rules) -> int:
    options = rules.player_side.options + rules.baseline_side.options
    threads = [int(n) for name, n in options if name.lower() == "threads" and n.isdecimal()]
    return max(1, usable_cores() // max([1, *threads]))


def _match_id(settings: MatchSettings, rules: Rules, book: Book, pgn_path: Path) -> str:
    """The same for a command that goes on with a match, also to more games."""
    paths = map(Path, settings.players)
    players = [digest_of(path) if path.is_file() else str(path) for path in paths]
    sides = [side_identity(rules.player_side), side_identity(rules.baseline_side)]
    identity = [players, sides, rules.limit, rules.adjudicate, book.identity, settings.seed]
    old_id = fingerprint(identity)  # version 0.4.0 omitted the digests of the options' files
    if has_match_id(pgn_path, old_id) and not is_any_newer(rules.option_files, pgn_path):
        return old_id
    return fingerprint([*identity, *(file.sha256 for file in rules.option_files)])


def _hand_out(tournament: Tournament, workers: Workers[HeadToHead, PairToPlay, Pair]) -> None:
    while workers.free:
        for pairing in tournament.pairings.values():
            if tournament.baseline and (opening := pairing.next_opening()):
                workers.start(pairing, PairToPlay(opening, pairing.player, tournament.baseline))
                break
        else:
            for pairing in tournament.pairings.values():
                if pairing.done and pairing not in workers.busy.values():
                    tournament.nets.discard(pairing.player)
            if not tournament.queue:
                return
            tournament.admit()


def _show_faults(tournament: Tournament, pairing: HeadToHead, pair: Pair) -> None:
    for halves, game in zip(pair.halves, pair.games, strict=True):
        if game.fault and (loser := tournament.baseline if halves else pairing.player):
            log.warning(f"{loser.name} forfeits a game from {pair.opening}: {game.fault}")


def _play(tournament: Tournament, workers: Workers[HeadToHead, PairToPlay, Pair]) -> None:
    progress, next_scan, idle = Progress(tournament), 0.0, False
    with progress.bar, contextlib.closing(workers):
        while True:
            _hand_out(tournament, workers)
            if (
                all(pairing.done for pairing in tournament.pairings.values())
                and not tournament.queue
            ):
                if not tournament.growing:
                    return
                if not idle:
                    log.info("Waiting for the next snapshot; Ctrl-C ends with the standings")
            idle = not workers.busy
            for pairing, result in workers.finished(SCAN_SECONDS):
                wanted, pair = not pairing.done, unless_failed(result)
                pairing.record(pair)
                _show_faults(tournament, pairing, pair)
                if wanted:
                    progress.show(pairing)
            if tournament.growing and (start := time.monotonic()) >= next_scan:
                tournament.scan()
                next_scan = start + max(SCAN_SECONDS, 50 * (time.monotonic() - start))  # long logs


def _pgn_games(tournament: Tournament, match_id: str) -> Iterator[str]:
    if baseline := tournament.baseline:
        for pairing in tournament.pairings.values():
            names = pairing.player.name, baseline.name
            yield from as_pgn(tournament.rules, match_id, *names, pairing.pairs())


def play_match(
    settings: MatchSettings, report: Callable[[Standings], object] = lambda _: None
) -> Standings:
    """`report` gets the standings however the match ends, also by Ctrl-C or an error."""
    book, rules = Book(Path(settings.book), settings.seed), _rules(settings)
    pgn = None
    if settings.pgn:
        pgn_path, option_paths = Path(settings.pgn), [file.path for file in rules.option_files]
        if pgn_path.suffix.lower() == ".pgn":  # PgnFile rejects any other suffix
            for source in book.path, *map(Path, settings.players), *option_paths:
                refuse_overwriting(source, pgn_path)
        pgn = PgnFile(pgn_path, _match_id(settings, rules, book, pgn_path), settings.force)
    with tempfile.TemporaryDirectory(prefix="nnue-match-") as folder:
        nets = NetCopies(Path(folder), named(settings.arch) if settings.arch else None)
        tournament = Tournament(settings, rules, book, nets)
        concurrency = settings.concurrency or _games_at_once(rules)
        try:
            _play(tournament, Workers(MatchWorker(rules, nets.folder), concurrency))
        except KeyboardInterrupt:
            log.info("Stopped; the same command goes on from here")
            raise
        finally:
            standings = Standings(tournament)
            if standings.rows:
                try:
                    if pgn:
                        pgn.write(_pgn_games(tournament, pgn.match_id))
                finally:  # a full disk must not cost the standings, nor a closed terminal the PGN
                    standings.warn()
                    report(standings)
    if not standings.rows:
        roots = ", ".join(map(str, tournament.roots))
        raise InputError(
            f"{roots}: no net is left to play; for a run with one net, add a baseline such as `own`"
        )
    return standings
