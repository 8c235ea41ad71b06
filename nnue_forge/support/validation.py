"""Checks a table from a file against a dataclass. pydantic is imported only when that is done."""

import difflib
import functools
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from nnue_forge.support.errors import InputError
from nnue_forge.support.text import open_text

T = TypeVar("T")

LARGEST_TOML = 1 << 20


@dataclass(frozen=True)
class Within:
    """The range of a number, as in Annotated[int, Within(1, 8)]."""

    least: float
    most: float

    def check(self, value: Any) -> Any:
        for number in value if isinstance(value, tuple) else [value]:
            if number is not None and not self.least <= number <= self.most:
                raise ValueError(f"{number} is not within {self.least:,} to {self.most:,}")
        return value

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_after_validator_function(self.check, handler(source))


def read_toml(path: Path) -> dict[str, Any]:
    with open_text(path) as file:
        text = file.read(LARGEST_TOML)
    if len(text) == LARGEST_TOML:
        raise InputError(f"{path}: the file has to be under 1 MiB")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


@functools.cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _keys_beside(kind: Any, location: tuple[Any, ...]) -> list[str]:
    """The keys that are allowed in the table where `location` ends."""
    schema = whole = _adapter(kind).json_schema()
    for step in (*location[:-1], None):
        schema = schema.get("anyOf", [schema])[0]
        if "$ref" in schema:
            schema = whole["$defs"][schema["$ref"].rpartition("/")[2]]
        if step is not None:
            schema = schema["items"] if isinstance(step, int) else schema["properties"][step]
    return list(schema["properties"])


def validated(kind: Callable[..., T], table: Any, strict: bool | None = None) -> T:
    """Raises InputError with the first wrong key, and what is allowed there."""
    from pydantic import ValidationError

    try:
        return _adapter(kind).validate_python(table, extra="forbid", strict=strict)
    except ValidationError as error:
        first = error.errors()[0]
    location = first["loc"]
    key = ".".join(str(step + 1) if isinstance(step, int) else step for step in location)
    if first["type"] == "unexpected_keyword_argument":
        keys = _keys_beside(kind, location)
        near = difflib.get_close_matches(str(location[-1]), keys, 1)
        cause = f"did you mean '{near[0]}'?" if near else f"the keys are {', '.join(keys)}"
        raise InputError(f"'{key}' is no key; {cause}")
    if first["type"] == "missing":
        raise InputError(f"'{key}' is missing")
    if first["type"] == "value_error":
        cause = str(first["ctx"]["error"])
    else:
        cause = f"{first['input']!r:.60} {first['msg'].replace('Input should', 'has to')}"
    raise InputError(f"'{key}': {cause}" if key else cause)
