"""nnue: tools for nets and training data."""

from collections.abc import Sequence

from nnue_forge.cli import bench, data, distill, doctor, evaluate, info, loss, match, plot, verify
from nnue_forge.cli.command import Parser, dashed, edge


def main(arguments: Sequence[str] | None = None) -> None:
    parser = Parser(prog="nnue", description="Tools for nets and training data.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in distill, info, evaluate, loss, verify, match, plot, data, bench, doctor:
        module.register(commands)
    parser.set_defaults(notes_to_stderr=True)
    namespace = parser.parse_args(dashed(arguments))
    with edge(namespace.notes_to_stderr):
        namespace.run(namespace)


if __name__ == "__main__":
    main()
