"""nnue distill: a run whose positions a teacher net makes and labels."""

import argparse
import time
from dataclasses import fields
from pathlib import Path
from typing import Any

from nnue_forge.data_loader.filters import Filters
from nnue_forge.support.errors import InputError
from nnue_forge.support.flags import add_flags, declared, given, seconds
from nnue_forge.training.settings import Settings
from nnue_forge.training.settings.distillation import DISTILL_DEFAULTS, FINITE_DISTILL_DEFAULTS

_NOT_HERE = {"data", "validation_data", "data_weights", "teacher", "teacher_engine", "num_workers"}
_NOT_HERE |= {field.name for field in fields(Filters)}


def register(commands: Any) -> None:
    text = "train a net on positions that another net makes and labels"
    parser = commands.add_parser("distill", help=text, description=text)
    parser.add_argument(
        "teacher", nargs="?", metavar="TEACHER", help="a net; without one, that of --engine"
    )
    parser.add_argument(
        "--starts", dest="data", nargs="+", default=[], help="data files or .epd books to play from"
    )
    add_flags(parser, Settings, {setting.name for setting in declared(Settings)} - _NOT_HERE)
    parser.set_defaults(run=run, notes_to_stderr=False)


def _resumes(flags: dict[str, Any]) -> bool:
    from nnue_forge.training.auto_resume import select_run
    from nnue_forge.training.folder import SETTINGS
    from nnue_forge.training.recipes import read_recipe
    from nnue_forge.training.stored_run import has_teacher

    checkpoint = flags.get("resume_from_checkpoint")
    if checkpoint and checkpoint.lower() == "auto":
        root = Path(flags.get("default_root_dir", Settings.default_root_dir)).expanduser()
        directory = select_run(root, [flags]).directory
        if not directory or has_teacher(flags):
            return directory is not None
        return any(map(has_teacher, read_recipe(directory / SETTINGS)))
    return bool(checkpoint)


def run(arguments: argparse.Namespace) -> None:
    started = time.monotonic()
    flags = {name: x for name, x in given(arguments, Settings).items() if x is not None}
    if not arguments.teacher and "engine" in flags:
        flags["teacher_engine"] = flags.pop("engine") if "arch" in flags else flags["engine"]
    from nnue_forge.bench.length import length_within
    from nnue_forge.training.optimizers import implied_by
    from nnue_forge.training.run import train

    if not _resumes(flags):  # a resumed run has its own settings
        if not flags.keys() & {"teacher", "teacher_engine"}:
            raise InputError("give a net as the teacher, or --engine for that engine's own")
        flags = DISTILL_DEFAULTS | implied_by(flags) | flags
        if "max_time" in flags and "max_epochs" not in flags:
            flags |= length_within(flags, started + seconds(flags["max_time"]))
        if "max_epochs" in flags:
            flags = FINITE_DISTILL_DEFAULTS | flags
    train(started=started, **flags)
