"""Train an NNUE net, for Stockfish or for another engine."""

import time
from collections.abc import Sequence
from pathlib import Path

from nnue_forge.cli.command import Parser, dashed, edge
from nnue_forge.support.flags import add_flags, given
from nnue_forge.training.nnue_pytorch_flags import TRAIN, add_their_flags, adopt
from nnue_forge.training.settings import Settings


def main(arguments: Sequence[str] | None = None) -> None:
    started = time.monotonic()
    parser = Parser(description=__doc__, usage="%(prog)s DATA... [flags]")
    parser.add_argument("--config", type=Path, metavar="TOML", help="a recipe; flags override it")
    add_flags(parser, Settings)
    add_their_flags(parser, TRAIN)
    with edge():
        namespace = parser.parse_intermixed_args(dashed(arguments))
        adopt(namespace)
        flags = given(namespace, Settings)
        # Imported only now, since torch and Lightning take seconds, which --help can do without.
        from nnue_forge.training.run import train

        train(config=namespace.config, started=started, **flags)


if __name__ == "__main__":
    main()
