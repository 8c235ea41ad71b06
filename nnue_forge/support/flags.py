"""Flags from the declarations in a settings class, and the check on their values."""

import argparse
import dataclasses
import functools
import os
import re
import typing
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Literal

from nnue_forge.support.errors import InputError
from nnue_forge.support.validation import validated

HUGE = 10**15  # the bound of a count that has no real limit


@dataclass(frozen=True)
class Setting:
    name: str
    group: str
    help: str
    default: Any
    type: type
    many: bool
    choices: tuple[str, ...]
    annotation: Any  # the whole declaration, with its range

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    @property
    def shown_default(self) -> str:
        if self.default in (None, ()):
            return ""
        return ("off", "on")[self.default] if self.type is bool else str(self.default)

    def check(self, value: Any) -> Any:
        """Return the value as the settings class holds it, or raise InputError."""
        if not self.many:
            value = self._spelled(value)
        elif isinstance(value, Iterable) and not isinstance(value, str | dict):
            value = tuple(map(self._spelled, value))
        else:
            value = (self._spelled(value),)
        try:
            return validated(self.annotation, value, strict=True)
        except InputError as error:
            raise InputError(f"{self.flag}: {error}") from error

    def _spelled(self, item: Any) -> Any:
        """Take a path or a number for text, 1e8 for an integer, and a choice in any case."""
        if self.type is str and (isinstance(item, os.PathLike) or type(item) in (int, float)):
            return str(item)
        if self.type is int and isinstance(item, float) and item.is_integer():
            return int(item)
        return item.lower() if self.choices and isinstance(item, str) else item


def flag_of(name: str) -> str:
    return "DATA" if name == "data" else "--" + name.rstrip("_").replace("_", "-")


def declared(settings: type) -> Iterator[Setting]:
    hints = typing.get_type_hints(settings, include_extras=True)
    for field in dataclasses.fields(settings):
        kind, help, *_ = typing.get_args(hints[field.name])
        origin, options = typing.get_origin(kind), typing.get_args(kind)
        if origin in (tuple, UnionType):
            kind = next(option for option in options if option is not NoneType)
        owner = next(c for c in settings.__mro__ if field.name in vars(c))
        yield Setting(
            field.name,
            str(owner.__doc__),
            help,
            field.default,
            str if origin is Literal else kind,
            origin is tuple,
            options if origin is Literal else (),
            hints[field.name],
        )


def _integer(text: str) -> int:
    """Takes 1e8 too."""
    try:
        return int(text)
    except ValueError:
        if re.fullmatch(r"[\d.]+e\+?\d\d?", text.lower()) and float(text).is_integer():
            return int(float(text))
        raise


_integer.__name__ = "integer"  # argparse's word for the type


def _or_none(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    @functools.wraps(parse, updated=())
    def parse_optional(text: str) -> Any:
        return None if text == "None" else parse(text)

    return parse_optional


def add_flags(
    parser: argparse.ArgumentParser,
    settings: type,
    only: set[str] | None = None,
    hidden: bool = False,
) -> None:
    """Flags that are not given stay out of the namespace, so that a checkpoint can supply them."""
    groups: dict[str, Any] = {}
    for setting in declared(settings):
        if only is not None and setting.name not in only:
            continue
        default = f" (default: {setting.shown_default})" if setting.shown_default else ""
        options: dict[str, Any] = {"help": setting.help + default, "default": argparse.SUPPRESS}
        if hidden:
            options["help"] = argparse.SUPPRESS
        if setting.group not in groups:
            groups[setting.group] = parser.add_argument_group(setting.group)
        if setting.name == "data":
            groups[setting.group].add_argument("data", nargs="*", metavar="DATA", **options)
            continue
        if setting.type is bool:
            options["action"] = argparse.BooleanOptionalAction
        elif setting.choices:
            options |= {"type": str.lower, "metavar": "|".join(setting.choices)}
        else:
            options["type"] = _integer if setting.type is int else setting.type
            options["metavar"] = {int: "N", float: "X", str: "TEXT"}[setting.type]
        if setting.default is None and "type" in options:
            options["type"] = _or_none(options["type"])
        if setting.many:
            options |= {"nargs": "+", "action": "extend"}
        groups[setting.group].add_argument(setting.flag, dest=setting.name, **options)


def given(namespace: argparse.Namespace, settings: type) -> dict[str, Any]:
    """The settings that were given as flags, checked."""
    values = {}
    for setting in declared(settings):
        if (value := getattr(namespace, setting.name, [])) != []:
            values[setting.name] = setting.check(value)
    return values


def seconds(duration: str) -> float:
    if not re.fullmatch(r"(\d+:){0,3}\d+(\.\d+)?", duration):
        raise InputError(f"--max-time: '{duration}' is not [[[DD:]HH:]MM:]SS")
    parts = reversed(duration.split(":"))
    return sum(float(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))
