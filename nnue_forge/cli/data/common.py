"""Flags and reports that several actions share."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

Run = Callable[[argparse.Namespace], None]
OUTPUT_HELP = "a .binpack, .bin, .plain, .vf, .bullet or .marlin"


def add_action(actions: Any, name: str, text: str, run: Run) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = actions.add_parser(name, help=text, description=text)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=run)
    return parser


def add_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", help="files, folders or quoted globs")


def add_output(parser: argparse.ArgumentParser, required: bool = True) -> None:
    text = OUTPUT_HELP if required else f"{OUTPUT_HELP}; unset, the positions are printed"
    parser.add_argument("-o", "--output", type=Path, required=required, metavar="FILE", help=text)


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace the output if it exists")


def add_units(parser: Any, otherwise: str) -> None:
    text = "what 100 centipawns are: a number of internal units, or a Stockfish release such as"
    parser.add_argument("--units", metavar="N|RELEASE", help=f"{text} sf17.1; unset, {otherwise}")


def report_written(
    arguments: argparse.Namespace, target: Path, positions: int, more: str = "", **facts: object
) -> None:
    if arguments.json:
        print(json.dumps({"output": str(target), "positions": positions, **facts}))
    else:
        print(f"Wrote {positions:,} positions to {target}{more}")
