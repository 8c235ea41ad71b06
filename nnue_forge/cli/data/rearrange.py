"""nnue data head, interleave and shuffle: the same records, fewer or in another order."""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from nnue_forge.cli.data.common import add_action, add_files, add_force, add_output, report_written
from nnue_forge.native import Format
from nnue_forge.support.errors import InputError
from nnue_forge.support.flags import add_flags, given
from nnue_forge.support.validation import Within


@dataclass(frozen=True)
class Head:
    """Length"""

    positions: Annotated[int, "how many to take", Within(1, 10**15)] = 10


@dataclass(frozen=True)
class Shuffle:
    """Shuffling"""

    seed: Annotated[int, "the same seed and memory give the same order", Within(0, 2**63 - 1)] = 0
    memory: Annotated[int, "megabytes to shuffle in; the rest waits on disk", Within(16, 10**7)] = (
        1000
    )
    keep_games: Annotated[
        bool, "shuffle whole games; of single positions, none can be held out for validation"
    ] = True


def register(actions: Any) -> None:
    parser = add_action(actions, "head", "print or copy the first positions of a file", run_head)
    parser.add_argument("file", type=Path)
    add_output(parser, required=False)
    add_force(parser)
    add_flags(parser, Head)

    text = "merge files game by game, so that every stretch holds them in proportion"
    parser = add_action(actions, "interleave", text, run_interleave)
    add_files(parser)
    add_output(parser)
    add_force(parser)

    parser = add_action(actions, "shuffle", "put games in a random order", run_shuffle)
    add_files(parser)
    add_output(parser)
    add_force(parser)
    add_flags(parser, Shuffle)


def run_head(arguments: argparse.Namespace) -> None:
    from nnue_forge.data_loader.files import identify
    from nnue_forge.datatools.convert import head, stream_head

    count = Head(**given(arguments, Head)).positions
    if arguments.output:
        positions = head(arguments.file, arguments.output, count, arguments.force)
        report_written(arguments, arguments.output, positions)
    elif arguments.json:
        raise InputError("--json reports on a written file, so it needs --output")
    else:
        file = identify(arguments.file)
        stream_head(file, Format.plain, lambda text: sys.stdout.write(text.decode()), count)


def run_interleave(arguments: argparse.Namespace) -> None:
    from nnue_forge.datatools.interleave import interleave

    positions = interleave(arguments.files, arguments.output, force=arguments.force)
    report_written(arguments, arguments.output, positions)


def run_shuffle(arguments: argparse.Namespace) -> None:
    from nnue_forge.datatools.shuffle import shuffle

    flags = Shuffle(**given(arguments, Shuffle))
    positions = shuffle(
        arguments.files,
        arguments.output,
        flags.seed,
        flags.memory * 10**6,
        apart=not flags.keep_games,
        force=arguments.force,
    )
    report_written(arguments, arguments.output, positions)
