"""nnue data: inspect, make and rearrange training data."""

from typing import Any

from nnue_forge.cli.data import check, convert, generate, info, rearrange, relabel


def register(commands: Any) -> None:
    text = "inspect, generate, convert, mix, filter or rescore training data"
    parser = commands.add_parser("data", help=text, description=text)
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    for module in info, check, generate, convert, rearrange, relabel:
        module.register(actions)
