"""nnue data generate."""

import argparse
import contextlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nnue_forge.cli.data.common import add_action, add_force, add_output, add_units, report_written
from nnue_forge.cli.nets import add_arch_flag, given_net
from nnue_forge.datatools.selfplay.settings import SelfPlay
from nnue_forge.support.atomic import refuse_overwriting
from nnue_forge.support.errors import InputError
from nnue_forge.support.flags import add_flags, flag_of, given


def register(actions: Any) -> None:
    parser = add_action(actions, "generate", "make data from an engine's or a net's self-play", run)
    player = parser.add_mutually_exclusive_group(required=True)
    player.add_argument("--engine", metavar="PATH", help="any UCI engine")
    player.add_argument("--net", type=Path, help="or a net, whose quick play is far faster")
    add_arch_flag(parser)
    add_output(parser)
    add_force(parser)
    add_units(parser, "as the engine's `eval` shows, or else by its name")
    add_flags(parser, SelfPlay)


@contextlib.contextmanager
def _signals_noted() -> Iterator[list[int]]:
    """Ctrl-C, SIGTERM and SIGHUP are only added to the yielded list, unless they are ignored."""
    received: list[int] = []
    before = {
        number: signal.signal(number, lambda sent, _: received.append(sent))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def run(arguments: argparse.Namespace) -> None:
    flags, target = given(arguments, SelfPlay), arguments.output
    settings = SelfPlay(**flags)
    with _signals_noted() as received:
        rest: Any = {"stopping": lambda: bool(received), "force": arguments.force}
        if arguments.net:
            from nnue_forge.datatools.selfplay.from_net import generate_from_net

            for name in flags.keys() - {"positions", "seed", "book"}:
                raise InputError(f"{flag_of(name)} is for --engine, and not for --net")
            refuse_overwriting(arguments.net.expanduser(), target)
            played = generate_from_net(
                given_net(arguments.net, arguments), target, settings, **rest
            )
        else:
            from nnue_forge.datatools.selfplay.generate import generate
            from nnue_forge.uci.process import Engine
            from nnue_forge.uci.units import Units

            units = None if arguments.units is None else Units.named(arguments.units)
            played = generate(Engine.open(arguments.engine), target, settings, units, **rest)
    facts = {"games": played.games, "failed_games": played.failed_games, "seed": played.seed}
    origin = f", from {played.games:,} games" if played.games else f", with seed {played.seed}"
    if played.path != target:
        origin += f"; {target} is unchanged until the same command completes the run"
    report_written(arguments, played.path, played.positions, origin, **facts)
    if played.error:
        raise InputError(played.error)
    if played.positions < settings.positions:
        sys.exit(128 + received[0])
