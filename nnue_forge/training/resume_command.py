"""The shell command that continues a run."""

import os
import shlex
import sys
from pathlib import Path

from nnue_forge.support.flags import flag_of
from nnue_forge.training.recipes import Stage, absolute

_PER_COMMAND = ("resume_from_checkpoint", "max_time")


def _quote_argument(argument: str) -> str:
    """Bytes that cannot be printed, such as invalid UTF-8, need the shell's $'...' notation."""
    if argument.isprintable():
        return shlex.quote(argument)
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in "\\'" else f"\\x{byte:02x}"
        for byte in os.fsencode(argument)
    )
    return f"$'{''.join(escaped)}'"


def build_recipe_arguments(config: Path, overrides: Stage) -> list[str]:
    """A recipe overrides a checkpoint, so the flags that overrode the recipe are repeated too."""
    overrides = absolute(overrides)
    arguments = [*overrides.pop("data", ()), "--config", str(config.absolute())]
    for name, value in overrides.items():
        flag = flag_of(name)
        if name in _PER_COMMAND or value == ():
            continue
        if isinstance(value, bool):
            arguments.append(flag if value else f"--no-{flag.removeprefix('--')}")
        elif isinstance(value, tuple):
            arguments += [flag, *map(str, value)]
        else:
            arguments += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
    return arguments


def format_resume_command(checkpoint: Path, recipe_arguments: list[str]) -> str:
    program = ["python", sys.argv[0]] if sys.argv[0].endswith(".py") else ["nnue-train"]
    arguments = [*program, *recipe_arguments, "--resume-from-checkpoint", str(checkpoint)]
    return " ".join(map(_quote_argument, arguments))
