"""nnue match: games between nets or between engines."""

import argparse
import dataclasses
import json
import re
from typing import Any

from nnue_forge.cli.nets import add_arch_flag
from nnue_forge.match.settings import BUILT_IN_BOOK, GAMES, NODES, MatchSettings


def _clock(text: str) -> tuple[float, float]:
    parts = re.fullmatch(r"(\d{1,6}(?:\.\d*)?|\.\d+)(?:\+(\d{1,6}(?:\.\d*)?|\.\d+))?", text)
    if not parts or not float(parts[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not seconds + increment, such as 10+0.1")
    return float(parts[1]), float(parts[2] or 0)


def register(commands: Any) -> None:
    text = "play games between nets, or rank the snapshots of a run"
    parser = commands.add_parser(
        "match",
        help=text,
        description=f"{text}. All play the baseline: the last player that is no folder, or else the"
        " run's first snapshot. A single net plays the engine's own.",
    )
    add = parser.add_argument
    add(
        "players",
        nargs="+",
        metavar="PLAYER",
        help="a .nnue, .pt, .ckpt or raw net, a run's folder, or `own` for the engine's own net",
    )
    add("--engine", required=True, help="a UCI engine")
    add("--net-option", metavar="NAME", help="the UCI option that takes a net (default: EvalFile)")
    add("--baseline-engine", metavar="ENGINE", help="another engine for the baseline")
    add("--baseline-net-option", metavar="NAME", help="another --net-option for the baseline")
    for flag, whom in {
        "--option": "both sides",
        "--player-option": "all but the baseline",
        "--baseline-option": "the baseline",
    }.items():
        text = f"a UCI option for {whom}; may be repeated"
        add(flag, action="append", default=[], metavar="NAME=VALUE", help=text)
    add(
        "--games",
        type=int,
        help=f"for each net (default: {GAMES}; with --sprt, all that the book allows)",
    )
    add("--nodes", type=int, help=f"for each move (default: {NODES})")
    add("--tc", type=_clock, help="play by the clock: seconds + increment, such as 10+0.1")
    add(
        "--sprt",
        nargs=2,
        type=float,
        metavar=("ELO0", "ELO1"),
        help="stop when the games decide between these two",
    )
    add(
        "--normalised",
        "--normalized",
        action="store_true",
        help="--sprt's bounds are normalised Elo, as on fishtest",
    )
    add("--book", default=BUILT_IN_BOOK, help="openings, as EPD or .pgn (default: built in)")
    add("--seed", type=int, default=0, help="of the openings' order")
    add("--follow", action="store_true", help="play a run's new snapshots until it has finished")
    add("--concurrency", type=int, help="games at once (default: all cores)")
    add(
        "--no-adjudication",
        dest="adjudication",
        action="store_false",
        help="play on when both sides agree on the result",
    )
    add(
        "--timeout",
        type=float,
        help="seconds after which a search by nodes has hung (default: 30 + nodes / 10000)",
    )
    add("--results", help="where games are kept (default: matches, in the run or here)")
    add("--fresh", action="store_true", help="discard the games that were kept of this match")
    add("--pgn", help="write the games to this file")
    add("--force", action="store_true", help="let --pgn replace the games that its file holds")
    add_arch_flag(parser)
    add("--json", action="store_true", help="print the standings as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from nnue_forge.match.play import play_match
    from nnue_forge.match.report import Standings

    def show(standings: Standings) -> None:
        print(json.dumps(standings.as_json(), indent=2) if arguments.json else standings.text())

    names = [field.name for field in dataclasses.fields(MatchSettings)]
    play_match(MatchSettings(**{name: getattr(arguments, name) for name in names}), show)
