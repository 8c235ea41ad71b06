"""nnue loss: the loss of any nets on the same positions."""

import argparse
import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from nnue_forge.cli.nets import add_arch_flag, given_arch
from nnue_forge.data_loader.filters import Filters
from nnue_forge.support.flags import add_flags, given
from nnue_forge.support.validation import Within
from nnue_forge.training.settings import Settings

_FORMULA = {"lambda_", "wdl", "in_offset", "in_scaling", "out_offset", "out_scaling", "pow_exp"}
_FORMULA |= {"qp_asymmetry", "w1", "w2", "tb_remap_base", "tb_remap_scale", "tb_remap_decay"}


@dataclass(frozen=True)
class Sampling:
    """Positions"""

    positions: Annotated[int, "the most to take", Within(1, 20_000_000)] = 1_000_000


def register(commands: Any) -> None:
    text = "print the loss of nets on the same positions"
    parser = commands.add_parser("loss", help=text, description=text)
    parser.add_argument("nets", type=Path, nargs="+", metavar="NET", help="a net or a checkpoint")
    parser.add_argument("--data", nargs="+", required=True, help="files, folders or quoted globs")
    add_arch_flag(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_flags(parser, Sampling)
    add_flags(parser, Settings, _FORMULA | {field.name for field in fields(Filters)})
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from nnue_forge.training.net_loss import losses_of
    from nnue_forge.training.recipes import checked_settings

    size = Sampling(**given(arguments, Sampling)).positions
    settings = Settings(**checked_settings(given(arguments, Settings)), validation_size=size)
    results = losses_of(arguments.nets, settings, given_arch(arguments))
    rows = []
    for path, (loss, count) in zip(arguments.nets, results, strict=True):
        rows.append({"net": str(path), "loss": loss, "positions": count})
        if not arguments.json:
            print(f"{loss:.6f} on {count:,} positions: {path}", flush=True)
    if arguments.json:
        print(json.dumps(rows))
