"""nnue data check."""

import argparse
import json
import sys
from typing import Any

from nnue_forge.cli.data.common import add_action, add_files


def register(actions: Any) -> None:
    add_files(add_action(actions, "check", "decode every position, and report all damage", run))


def run(arguments: argparse.Namespace) -> None:
    from nnue_forge.datatools.check import check

    results = []
    for checked in check(arguments.files):
        results.append(checked)
        for problem in checked.problems:
            print(f"error: {problem}", file=sys.stderr)
        if not checked.problems and not arguments.json:
            print(f"{checked.file}: OK, {checked.positions:,} positions", flush=True)
    if arguments.json:
        print(json.dumps([checked._asdict() for checked in results]))
    if any(checked.problems for checked in results):
        sys.exit(1)
