"""nnue plot: pictures of runs, and of a net."""

import argparse
from pathlib import Path
from typing import Any

from nnue_forge.cli.nets import add_arch_flag, given_net
from nnue_forge.formats.files import KINDS
from nnue_forge.support.errors import InputError


def register(commands: Any) -> None:
    text = "draw the loss and Elo curves of runs, or the weights and neurons of a net"
    parser = commands.add_parser("plot", help=text, description=text)
    parser.add_argument(
        "paths",
        type=Path,
        nargs="+",
        metavar="PATH",
        help="runs' folders, roots or folders of roots, or one .nnue, .pt or .ckpt",
    )
    add_arch_flag(parser)
    parser.add_argument(
        "--no-grouping",
        dest="group_seeds",
        action="store_false",
        help="give each run its own colour, although some differ only in their seeds",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("plot.png"),
        help="a .png, .svg, .pdf or .jpg (default: plot.png)",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from nnue_forge.plot.curves import curves
    from nnue_forge.plot.file import image_format, save

    image_format(arguments.output)
    nets = [path for path in arguments.paths if path.suffix.lower() in KINDS and not path.is_dir()]
    if nets and len(arguments.paths) > 1:
        raise InputError(f"{nets[0]}: a net gets a picture of its own; give nothing beside it")
    if nets:
        from nnue_forge.plot.net import portrait

        figure = portrait(given_net(nets[0], arguments), str(nets[0]))
    else:
        figure = curves(arguments.paths, arguments.group_seeds)
    save(figure, arguments.output)
    print(f"Wrote {arguments.output}")
