"""nnue data filter and rescore: the same order, with positions dropped or scored afresh."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from nnue_forge.cli.data.common import add_action, add_files, add_force, add_output, report_written
from nnue_forge.cli.nets import add_arch_flag, given_net
from nnue_forge.data_loader.filters import Filters
from nnue_forge.native import LARGEST_BATCH
from nnue_forge.support.atomic import refuse_overwriting
from nnue_forge.support.flags import add_flags, given
from nnue_forge.support.validation import Within


@dataclass(frozen=True)
class Filtering:
    """Filtering"""

    seed: Annotated[int, "for the filters that work by chance", Within(0, 2**63 - 1)] = 0
    mark: Annotated[bool, "give the score 32002 in place of dropping, so games stay whole"] = False


@dataclass(frozen=True)
class Rescoring:
    """Rescoring"""

    batch_size: Annotated[int, "positions evaluated at once", Within(1, LARGEST_BATCH)] = 1 << 16
    keep_unscored: Annotated[bool, "leave the score 32002, which marks a skipped position"] = True
    accelerator: Annotated[Literal["auto", "cpu", "cuda"], "all give the same scores"] = "auto"


def register(actions: Any) -> None:
    parser = add_action(actions, "filter", "write what training's filters keep", run_filter)
    add_files(parser)
    add_output(parser)
    add_force(parser)
    add_flags(parser, Filtering)
    add_flags(parser, Filters)

    parser = add_action(actions, "rescore", "replace scores by a net's evaluation", run_rescore)
    add_files(parser)
    add_output(parser)
    add_force(parser)
    parser.add_argument("--net", type=Path, required=True, help="a net or a checkpoint")
    add_arch_flag(parser)
    add_flags(parser, Rescoring)


def run_filter(arguments: argparse.Namespace) -> None:
    from nnue_forge.datatools.filtering import write_filtered

    flags, filters = Filtering(**given(arguments, Filtering)), Filters(**given(arguments, Filters))
    read, kept, written = write_filtered(
        arguments.files, arguments.output, filters, flags.seed, flags.mark, arguments.force
    )
    more = f"; the filters kept {kept:,} of {read:,} ({kept / read:.2%})"
    report_written(arguments, arguments.output, written, more, kept=kept, read=read)


def run_rescore(arguments: argparse.Namespace) -> None:
    from nnue_forge.datatools.rescore import rescore
    from nnue_forge.training.evaluators import evaluator_of

    flags = Rescoring(**given(arguments, Rescoring))
    refuse_overwriting(arguments.net.expanduser(), arguments.output)
    evaluator = evaluator_of(given_net(arguments.net, arguments), flags.accelerator)
    positions = rescore(
        arguments.files,
        arguments.output,
        evaluator,
        flags.batch_size,
        unscored_too=not flags.keep_unscored,
        force=arguments.force,
    )
    report_written(arguments, arguments.output, positions)
