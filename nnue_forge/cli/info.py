"""nnue info: what a net, checkpoint or description is; without any, the table of presets."""

import argparse
import json
from pathlib import Path
from typing import Any

from nnue_forge.architecture.description import Architecture
from nnue_forge.architecture.shapes import design_of, scales_of
from nnue_forge.architecture.tables import presets
from nnue_forge.cli.nets import add_arch_flag, given_arch
from nnue_forge.formats.explain import file_layout, formula
from nnue_forge.formats.files import holds_floats, read_net
from nnue_forge.support.sniff import digest_of


def register(commands: Any) -> None:
    text = "say what a net or checkpoint is and which engines load it, or list the architectures"
    parser = commands.add_parser("info", help=text, description=text)
    parser.add_argument("file", type=Path, nargs="?", help="a net or a checkpoint")
    add_arch_flag(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=run)


def _facts(arch: Architecture) -> dict[str, Any]:
    return {
        "arch": arch.name,
        "features": arch.features.name(),
        "l1": arch.width,
        "l2": arch.l2,
        "l3": arch.l3,
        "stacks": arch.stacks.count,
        "layers": design_of(arch),
        "scales": scales_of(arch),
        "compression": "leb128" if arch.file.leb128 else "none",
        "engines": list(arch.engines),
        "option": arch.option,
    }


def _read(path: Path, given: Architecture | None) -> tuple[Architecture, dict[str, Any]]:
    if not holds_floats(path):
        net = read_net(path, given)
        digest = digest_of(path)
        return net.arch, {"holds": "integers", "description": net.description, "sha256": digest}
    from nnue_forge.nets.files import load
    from nnue_forge.training.state import TrainingState

    stored = load(path, given)
    facts: dict[str, Any] = {
        "holds": "float weights" + (f" of {stored.imported_from}" if stored.imported_from else ""),
        "features": stored.model.feature_name,
        "description": stored.description,
    }
    if state := TrainingState.of(stored, path):
        place = state.place
        facts |= {"holds": "a run that can go on", "epochs": place.epoch, "steps": place.step}
    return stored.model.arch, facts


def table() -> list[tuple[str, ...]]:
    rows = [
        (arch.name, arch.features.name(), arch.outline, str(arch.stacks.count), arch.loaded_by)
        for arch in presets().values()
    ]
    return [("--arch", "Features", "Sizes", "Stacks", "Loaded by"), *rows]


def _print_table() -> None:
    widths = [max(map(len, column)) for column in zip(*table(), strict=True)]
    for row in table():
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def run(arguments: argparse.Namespace) -> None:
    arch, found = given_arch(arguments), dict[str, Any]()
    if arguments.file:
        arch, found = _read(arguments.file, arch)
    if not arch:
        if arguments.json:
            print(json.dumps([_facts(preset) for preset in presets().values()]))
        else:
            _print_table()
        return
    facts = _facts(arch) | found
    if arguments.json:
        print(json.dumps(facts))
        return
    lines = {"Holds": facts["holds"]} if found else {}
    lines |= {
        "Architecture": arch.name,
        "Features": facts["features"],
        "Layers": ", ".join(filter(None, [arch.outline, facts["layers"]])),
        "Stacks": str(arch.stacks.count),
        "Loaded by": f"{arch.loaded_by}, with the option {arch.option}",
    }
    if found:
        lines["Description"] = repr(facts["description"])  # it may hold a terminal's control codes
    if "steps" in facts:
        lines["Trained for"] = f"{facts['epochs']:,} epochs, {facts['steps']:,} steps"
    if "sha256" in facts:
        lines["SHA-256"] = facts["sha256"]
    print("\n".join(f"{name + ':':14}{text}" for name, text in lines.items()))
    if arch.file.format == "raw":
        print("", "File, little-endian:", *file_layout(arch), sep="\n")
        print("", "Evaluation, for the side to move:", *formula(arch), sep="\n")
