"""nnue verify: a real engine loads the net and prints what we predict."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from nnue_forge.cli.nets import add_arch_flag, given_arch
from nnue_forge.data_loader.fens import read_fens
from nnue_forge.uci.options import parse_options


def register(commands: Any) -> None:
    text = "check that an engine loads a net and evaluates as predicted"
    parser = commands.add_parser("verify", help=text, description=text)
    parser.add_argument(
        "nets",
        nargs="+",
        type=Path,
        metavar="NET",
        help="a .nnue, .pt or .ckpt; or a main and a small net, to load together",
    )
    parser.add_argument("--engine", required=True, help="a Stockfish binary")
    positions = parser.add_mutually_exclusive_group()
    positions.add_argument("--fens", type=Path, help="positions to use instead of the bundled ones")
    positions.add_argument("--data", type=Path, help="a data file to take 500 positions from")
    parser.add_argument(
        "--option",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a UCI option; may be repeated",
    )
    add_arch_flag(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from nnue_forge.uci.process import Engine
    from nnue_forge.uci.verify import positions_from, verify

    options, engine = parse_options(arguments.option), Engine.open(arguments.engine)
    samples = None
    if arguments.fens:
        samples = np.concatenate([part for _, part in read_fens(arguments.fens)])
    elif arguments.data:
        samples = positions_from(arguments.data)
    for path, count in verify(arguments.nets, engine, samples, options, given_arch(arguments)):
        print(f"OK: {engine.name} loads {path} and prints our values in all {count} positions")
