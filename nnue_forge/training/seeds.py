"""Finds the runs that are seeds of one experiment: they have the same settings otherwise."""

import re
from collections.abc import Sequence
from itertools import takewhile

from nnue_forge.training.history import Run
from nnue_forge.training.settings import OPERATIONAL, Settings

# Seeds, and what says where a run is made and written, but not what it learns.
_IGNORED = OPERATIONAL - {"max_epochs"} | {"seed", "init_seed"}


def _experiment(stage: Settings) -> dict[str, object]:
    settings = {name: value for name, value in vars(stage).items() if name not in _IGNORED}
    if stage.has_teacher and stage.max_time:  # `nnue distill` fits the epochs to that time
        settings["epoch_size"] = stage.max_time
    return settings


def seed_groups(runs: Sequence[Run]) -> list[list[Run]]:
    """All the runs, in their order. One that repeats a seed of its group begins another."""
    groups: list[list[Run]] = []
    for run in runs:
        for group in groups:
            same = list(map(_experiment, run.stages)) == list(map(_experiment, group[0].stages))
            same = same and run.architectures == group[0].architectures
            if same and all(run.stages[0].seed != other.stages[0].seed for other in group):
                group.append(run)
                break
        else:
            groups.append([run])
    return groups


def _shared_start(words: Sequence[Sequence[str]]) -> list[str]:
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*words, strict=False))
    return [column[0] for column in columns]


def joined(names: Sequence[str]) -> str:
    """In a shell's manner: runs/seed{11,12}/logs."""
    if len(names) == 1:
        return names[0]
    words = [re.findall(r"\d+|\D", name) for name in names]  # numbers stay whole
    start = _shared_start(words)
    end = _shared_start([word[len(start) :][::-1] for word in words])[::-1]
    middles = ("".join(word[len(start) : len(word) - len(end)]) for word in words)
    return "".join([*start, "{", ",".join(middles), "}", *end])
