"""A custom architecture is embedded in settings.toml, because its own file may change."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli_w

from nnue_forge.architecture.description import Architecture
from nnue_forge.architecture.shapes import named
from nnue_forge.architecture.tables import Table, from_table, presets, to_table
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import naming


def _drop_none_values(value: Any) -> Any:
    """TOML has no null. Every optional field of an Architecture defaults to None."""
    if not isinstance(value, dict):
        return value
    return {key: _drop_none_values(item) for key, item in value.items() if item is not None}


def encode_custom_architecture(arch: Architecture) -> Table | None:
    """Return the complete config, or None if `arch.name` resolves to it without any file."""
    if arch.name.partition(",")[0] in presets():
        with contextlib.suppress(InputError):
            if named(arch.name) == arch:
                return None
    return _drop_none_values(to_table(arch))


@contextlib.contextmanager
def extract_architecture(table: Table, recipe_path: Path) -> Iterator[str]:
    """Yield a value for `arch`: a temporary file with the config, which retains its own name."""
    with naming(f"{recipe_path}: architectures"):
        arch = from_table(table)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "architecture.toml")
        path.write_bytes(tomli_w.dumps(_drop_none_values(to_table(arch))).encode())
        yield str(path)
