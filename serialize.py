"""Convert a net among .ckpt, .pt and the file that its engine loads (.nnue, or a raw .bin)."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nnue_forge.cli.command import Parser, dashed, edge
from nnue_forge.data_loader.filters import Filters
from nnue_forge.support.flags import add_flags, given
from nnue_forge.training.nnue_pytorch_flags import SERIALIZE, add_their_flags, adopt


def _parser() -> Parser:
    parser = Parser(description=__doc__, usage="%(prog)s SOURCE TARGET [flags]")
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("source", type=Path)
    add("target", type=Path)
    add("--arch", help="carry the net to this preset or .toml file; a raw source needs its own")
    for size in "--l1", "--l2", "--l3":
        add(size, type=int, help="the source's width; with --arch, the target's")
    add("--features", help="likewise; with ^ the net keeps or gains virtual rows, without it not")
    add("--description", help="the text in the net's header (default: the source's)")
    add("--force", action="store_true", help="replace a target that is not an earlier export")
    add(
        "--out-sha",
        action=switch,
        help="write nn-HASH.nnue, in the target folder or beside the target",
    )
    add(
        "--ft-compression",
        "--compression",
        type=str.lower,
        choices=["none", "leb128"],
        help="the coding of the transformer (default: the one that its engines need)",
    )
    add("--ft-optimize", action=switch, help="reorder neurons, so that engines run faster")
    add("--ft-optimize-data", metavar="DATA", nargs="+", default=[], help="positions for that")
    add("--ft-optimize-count", metavar="N", type=int, help="how many of them (default: 100000)")
    add("--ft-perm", type=Path, metavar="FILE", help="apply the order of neurons in this .npy")
    add_flags(parser, Filters, hidden=True)  # for the positions of --ft-optimize
    add_their_flags(parser, SERIALIZE)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    with edge():
        flags = _parser().parse_args(dashed(arguments))
        adopt(flags)
        # Imported only now, since torch takes a second, which --help can do without.
        from nnue_forge.architecture.shapes import ShapeFlags
        from nnue_forge.nets.convert import Conversion, convert
        from nnue_forge.nets.reorder import QUIET, Reordering

        job = Conversion(
            flags.source,
            flags.target,
            flags.arch,
            ShapeFlags(flags.features, flags.l1, flags.l2, flags.l3),
            Reordering(
                optimize=bool(flags.ft_optimize),
                data=flags.ft_optimize_data,
                count=flags.ft_optimize_count,
                permutation=flags.ft_perm,
                filters=replace(QUIET, **given(flags, Filters)),
            ),
            compression=flags.ft_compression,
            description=flags.description,
            out_sha=bool(flags.out_sha),
            force=flags.force,
        )
        path, arch = convert(job)
        print(f"Wrote {path}: {arch.name}, for {arch.loaded_by}")


if __name__ == "__main__":
    main()
