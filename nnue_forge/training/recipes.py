"""Recipes: settings in a TOML file, with an optional list of stages."""

import difflib
import glob
import importlib.metadata
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from nnue_forge.support.atomic import writing
from nnue_forge.support.errors import InputError
from nnue_forge.support.flags import declared, flag_of
from nnue_forge.support.sniff import naming
from nnue_forge.support.validation import read_toml, validated
from nnue_forge.training.nnue_pytorch_flags import RENAMED, refuse_optimizer
from nnue_forge.training.settings import Settings

Stage = dict[str, Any]  # the settings that were given

# These hold for a whole run, so a stage cannot have its own.
OF_THE_RUN = (
    *("arch", "engine", "features", "l1", "l2", "l3", "seed", "default_root_dir", "max_time"),
    *("resume_from_model", "resume_from_checkpoint"),
    *("init", "init_ft_inputs", "init_seed"),
    *("ls_keys", "ls_factors", "ls_remap_data", "ls_remap_min", "ls_remap_table"),
    *("accelerator", "gpus", "devices", "process_group_backend"),
)
_VERSION_KEY, _ARCHITECTURES_KEY = "nnue_forge_version", "architectures"
_LAMBDA_OF_WDL = {"wdl": "lambda_", "start_wdl": "start_lambda", "end_wdl": "end_lambda"}


@dataclass(frozen=True)
class ClassEntry:
    """A callback or logger, spelled as in Lightning's own configuration files."""

    class_path: str
    init_args: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Recipe:
    stages: list[Stage]  # each with the recipe's common settings; one, if it lists none
    callbacks: tuple[ClassEntry, ...] = ()
    loggers: tuple[ClassEntry, ...] = ()
    # Architecture configs by the value of `arch` that they take the place of.
    architectures: dict[str, dict[str, Any]] = field(default_factory=dict)


def _absolute_pattern(pattern: str) -> str:
    """The folder that is put before a glob may have [, * or ? in its own name."""
    path = Path(os.path.expanduser(pattern))
    if os.path.isabs(pattern) or path.exists():
        return str(path.absolute())
    if path.is_absolute():  # it began with ~
        home, _, pattern = pattern.partition("/")
        return str(Path(glob.escape(os.path.expanduser(home)), pattern))
    return str(Path(glob.escape(os.getcwd()), pattern))


def _is_path(name: str, value: str) -> bool:
    """A preset's name is none, and neither is a program that the PATH finds."""
    if name.endswith("arch"):
        return ".toml" in value.lower()
    return name != "teacher_engine" or Path(value).expanduser().exists()


def absolute(values: Stage) -> Stage:
    """With paths as a checkpoint keeps them, so that it can be resumed from any folder."""
    values = dict(values)
    for name in values.keys() & {"data", "validation_data"}:
        values[name] = tuple(map(_absolute_pattern, values[name]))
    for name in (
        "resume_from_model",
        "ls_remap_data",
        "teacher",
        "teacher_engine",
        "arch",
        "teacher_arch",
    ):
        if (path := values.get(name)) and _is_path(name, path):
            values[name] = str(Path(path).expanduser().absolute())
    return values


def overridden(before: Stage, given: Stage) -> Stage:
    """What a positional path means depends on two other settings, so the three go together."""
    if "data" in given and "data" in before:
        return before | {"validation_data": (), "data_weights": ()} | given
    if "validation_data" in given and "data" in before:
        return before | {"data": Settings(**before).training_paths} | given
    return before | given


def checked_settings(table: dict[str, Any]) -> Stage:
    """Settings from a recipe or from Python, under their flags' names in any spelling."""
    known = {setting.name.rstrip("_"): setting for setting in declared(Settings)}
    stage = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_").rstrip("_")
        if not (setting := known.get(RENAMED.get(name, name))):
            near = difflib.get_close_matches(name, known, 1)
            raise InputError(
                f"'{key}' is no setting" + "".join(f"; did you mean '{n}'?" for n in near)
            )
        if setting.name in stage:
            raise InputError(f"'{key}' is set twice")
        if setting.name == "optimizer_name":
            refuse_optimizer(str(value))
        if value is not None or setting.default is None:
            stage[setting.name] = setting.check(value)
    return _with_wdl_as_lambda(stage)


def _with_wdl_as_lambda(stage: Stage) -> Stage:
    """A run holds only lambda, so either spelling overrides a recipe's or checkpoint's other."""
    for wdl, lambda_ in _LAMBDA_OF_WDL.items():
        if (share := stage.pop(wdl, None)) is not None:
            if lambda_ in stage:
                raise InputError(
                    f"give {flag_of(wdl)}, the result's share,"
                    f" or {flag_of(lambda_)}, the score's; not both"
                )
            stage[lambda_] = round(1 - share, 12)
    return stage


def _class_entries(content: dict[str, Any], key: str) -> tuple[ClassEntry, ...]:
    tables = content.pop(key, [])
    if not isinstance(tables, list):
        tables = [tables]
    with naming(key):
        return tuple(validated(ClassEntry, table) for table in tables)


def load_recipe(path: Path) -> Recipe:
    """Reads the names of callbacks and loggers, and imports none of them."""
    content = read_toml(path)
    with naming(path):
        callbacks, loggers = _class_entries(content, "callbacks"), _class_entries(content, "logger")
        content.pop(_VERSION_KEY, None)
        with naming(_ARCHITECTURES_KEY):
            architectures = validated(
                dict[str, dict[str, Any]], content.pop(_ARCHITECTURES_KEY, {})
            )
        tables = content.pop("stage", [{}])
        if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
            raise InputError("write each stage as [[stage]]")
        common, stages = checked_settings(content), [checked_settings(table) for table in tables]
        for name in OF_THE_RUN:
            if any(name in stage for stage in stages):
                raise InputError(f"'{name}' holds for all stages; put it before the first")
    return Recipe([common | stage for stage in stages], callbacks, loggers, architectures)


def read_recipe(path: Path) -> list[Stage]:
    return load_recipe(path).stages


def write_recipe(stages: list[Settings], path: Path, architecture: dict[str, Any] | None) -> None:
    """Write every setting, so that the file starts the same run again."""
    tables = [
        {name.rstrip("_"): value for name, value in vars(stage).items() if value not in (None, ())}
        for stage in stages
    ]
    common = {
        name: value
        for name, value in tables[0].items()
        if name in OF_THE_RUN or all(table.get(name) == value for table in tables)
    }
    own = [{k: v for k, v in t.items() if k not in common and k not in OF_THE_RUN} for t in tables]
    common.pop("resume_from_checkpoint", None)
    text = tomli_w.dumps({_VERSION_KEY: importlib.metadata.version("nnue-forge")} | common)
    text += "".join(f"\n[[stage]]\n{tomli_w.dumps(table)}" for table in own if len(own) > 1)
    if architecture:
        text += "\n" + tomli_w.dumps({_ARCHITECTURES_KEY: {common["arch"]: architecture}})
    with writing(path) as out:
        out.write(text.encode(errors="replace"))
