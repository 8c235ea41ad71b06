"""The net that a command is given."""

import argparse
from pathlib import Path

from nnue_forge.architecture.description import Architecture
from nnue_forge.architecture.shapes import named
from nnue_forge.formats.net import Net
from nnue_forge.nets.network import load


def add_arch_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--arch",
        help="the description of a raw net; for a file that hides its scales, their preset",
    )


def given_arch(arguments: argparse.Namespace) -> Architecture | None:
    return named(arguments.arch) if arguments.arch else None


def given_net(path: Path, arguments: argparse.Namespace) -> Net:
    return load(path, arguments.arch).quantised()
