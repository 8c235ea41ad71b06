"""nnue eval: the engine's exact integer evaluation."""

import argparse
import sys
from pathlib import Path
from typing import Any

from nnue_forge.cli.nets import add_arch_flag, given_net
from nnue_forge.nets.evaluate import evaluate
from nnue_forge.support.cores import usable_cores


def register(commands: Any) -> None:
    text = "print a net's exact evaluation of positions, in internal units for the side to move"
    parser = commands.add_parser("eval", help=text, description=text)
    parser.add_argument("net", type=Path, help="a net or a checkpoint")
    add_arch_flag(parser)
    parser.add_argument("--fens", type=Path, required=True, help="a FEN or EPD on each line")
    parser.add_argument(
        "--raw", action="store_true", help="print psqt and positional, 16 to a unit"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from nnue_forge.data_loader.fens import read_fens

    net = given_net(arguments.net, arguments)
    for fens, samples in read_fens(arguments.fens):
        result = evaluate(net, samples, usable_cores())
        columns = (result.psqt, result.positional) if arguments.raw else (result.value(net.arch),)
        rows = zip(fens, *(map(str, column.tolist()) for column in columns), strict=True)
        sys.stdout.write("\n".join(map("\t".join, rows)) + "\n")
