"""nnue data convert."""

import argparse
import glob
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnue_forge.cli.data.common import OUTPUT_HELP, add_action, add_force, add_units, report_written
from nnue_forge.support.errors import InputError
from nnue_forge.support.text import text_suffix

if TYPE_CHECKING:
    from nnue_forge.uci.units import Units


def register(actions: Any) -> None:
    text = "convert any data file, or PGN with evaluations, to another format"
    parser = add_action(actions, "convert", text, run)
    parser.add_argument(
        "source", type=Path, help="a file; for PGN also a tar archive, a directory or a quoted glob"
    )
    parser.add_argument("target", type=Path, help=OUTPUT_HELP)
    add_force(parser)
    text_flags = parser.add_argument_group("PGN, and text with one position per line")
    add_units(text_flags, "by the format, and in PGN by the engines' names and the date")
    text_flags.add_argument(
        "--scores-for-white",
        action="store_true",
        help="PGN comments such as {+0.25/12} are White's where the games do not show the side",
    )
    text_flags.add_argument(
        "--skip-damaged", action="store_true", help="leave out games or lines that cannot be read"
    )


def run(arguments: argparse.Namespace) -> None:
    from nnue_forge.data_loader.folders import is_pgn_source
    from nnue_forge.data_loader.formats import LINE_TEXT_EXTENSIONS
    from nnue_forge.datatools.convert import convert

    source, target = arguments.source, arguments.target
    is_glob = not source.exists() and glob.escape(str(source)) != str(source)
    if is_pgn_source(source) or source.is_dir() or is_glob:
        return _run_on_pgn(arguments)
    if arguments.scores_for_white:
        raise InputError(f"{source}: --scores-for-white is for PGN")
    if text_suffix(source) in LINE_TEXT_EXTENSIONS:
        return _run_on_text(arguments)
    if arguments.units or arguments.skip_damaged:
        extensions = ", ".join(LINE_TEXT_EXTENSIONS)
        raise InputError(f"{source}: --units and --skip-damaged are for PGN and {extensions}")
    report_written(arguments, target, convert(source, target, arguments.force))


def _parse_units(arguments: argparse.Namespace) -> "Units | None":
    from nnue_forge.uci.units import Units

    return None if arguments.units is None else Units.named(arguments.units)


def _run_on_text(arguments: argparse.Namespace) -> None:
    from nnue_forge.datatools.convert_text import convert_text

    source, target = arguments.source, arguments.target
    position_count, damaged_count = convert_text(
        source, target, _parse_units(arguments), arguments.skip_damaged, arguments.force
    )
    more = f"; lines left out: {damaged_count:,} damaged" if damaged_count else ""
    facts = {"left_out": {"damaged": damaged_count}} if damaged_count else {}
    report_written(arguments, target, position_count, more, **facts)


def _run_on_pgn(arguments: argparse.Namespace) -> None:
    from nnue_forge.datatools.pgn.convert import convert_pgn

    source, target, units = arguments.source, arguments.target, _parse_units(arguments)
    done = convert_pgn(
        source, target, units, arguments.scores_for_white, arguments.skip_damaged, arguments.force
    )
    more = f", from {done.games:,} games"
    if done.overridden_count:
        side = "the mover's" if arguments.scores_for_white else "White's"
        more += f", {done.overridden_count:,} of them with {side} scores"
    if done.left_out:
        more += f"; games left out: {done.describe_left_out()}"
    report_written(
        arguments, target, done.positions, more, games=done.games, left_out=done.left_out
    )
