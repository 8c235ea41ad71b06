"""Users' Lightning callbacks and loggers. They are no settings, so no checkpoint can name code."""

import pkgutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pytorch_lightning.callbacks import Callback, Checkpoint
from pytorch_lightning.loggers import Logger

from nnue_forge.support.errors import InputError
from nnue_forge.training.recipes import ClassEntry, Recipe

T = TypeVar("T")


def _built(entry: ClassEntry, base: type[T]) -> T:
    try:
        kind = pkgutil.resolve_name(entry.class_path)
        if not (isinstance(kind, type) and issubclass(kind, base)):
            raise TypeError(f"it is no {base.__name__} of pytorch_lightning")
        return kind(**entry.init_args)
    except Exception as error:  # whatever the class's own code raises
        raise InputError(f"{entry.class_path}: {' '.join(str(error).split())}") from error


def _all_of(base: Any, entries: Iterable[ClassEntry], given: Any) -> list[Any]:
    objects = list(given) if isinstance(given, Iterable) else [given] if given else []
    for item in objects:
        if not isinstance(item, base):
            raise InputError(f"{item!r} is no {base.__name__} of pytorch_lightning")
    return [_built(entry, base) for entry in entries] + objects


@dataclass(frozen=True)
class Extensions:
    callbacks: list[Callback]
    loggers: list[Logger]
    # The arguments with which a resumed run gets the recipe's callbacks and loggers again.
    recipe_arguments: list[str] = field(default_factory=list)

    @staticmethod
    def of(
        recipe: Recipe, callbacks: Any, logger: Any, recipe_arguments: list[str]
    ) -> "Extensions":
        """The recipe's, then those that were given as objects."""
        callbacks = _all_of(Callback, recipe.callbacks, callbacks)
        if any(isinstance(callback, Checkpoint) for callback in callbacks):
            raise InputError(
                "ModelCheckpoint cannot save the backend's optimizer; the run keeps last.ckpt,"
                " best.nnue, and snapshots by --network-save-period"
            )
        loggers = _all_of(Logger, recipe.loggers, logger)
        has_classes = recipe.callbacks or recipe.loggers
        return Extensions(callbacks, loggers, recipe_arguments if has_classes else [])
