"""Held-out loss over a run, for every combination of some settings.

python -m benchmarks.quality DATA l1=128 lr=1e-3,2e-3 seed=1,2,3
"""

import argparse
import ast
import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from nnue_forge.bench.step import ready_backend
from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.data_loader.filters import Filters
from nnue_forge.data_loader.holdout import split
from nnue_forge.data_loader.stream import BatchStream, chunk_order
from nnue_forge.data_loader.validation import collect
from nnue_forge.features.batch import Batch
from nnue_forge.features.sets import HALFKA_V2_HM
from nnue_forge.training.loss import Loss
from nnue_forge.training.net_loss import mean_loss
from nnue_forge.training.schedules import next_step
from nnue_forge.training.settings.loss import LossSettings
from nnue_forge.training.state import RunCounters

# One set of filters and one formula score every run, whatever it was trained with.
QUIET = Filters(wld_fen_skipping=False, early_fen_skipping=20, piece_count_skipping=False)


def quiet_positions(data: DataSet) -> Batch:
    return Batch.of(collect(data, data.calibrate(QUIET), 50000), HALFKA_V2_HM)


def curve(
    data: Path, held_out: Path | None, marks: list[float], flags: dict[str, Any]
) -> Iterator[float]:
    """The loss after each of `marks` positions."""
    length = {"epoch_size": int(marks[-1]), "max_epochs": 1, "seed": 1}
    settings, backend, workers = ready_backend({"data": (str(data),)} | length | flags)
    parts = split(settings.data, [str(held_out)] if held_out else [])
    assert parts.validation and settings.seed is not None
    positions = quiet_positions(parts.validation).to(backend.device)
    calibration = parts.training.calibrate(settings)
    order = chunk_order(parts.training, calibration, settings.seed)
    stream, place = (
        BatchStream(parts.training, calibration, order, settings.batch_size, workers),
        RunCounters(),
    )
    for mark in marks:
        while place.epoch_positions < mark - settings.batch_size / 2:
            batch = stream.next_batch()
            backend.step(batch, next_step(settings, place))
            place.step += 1
            place.epoch_positions += batch.size
        yield mean_loss(backend, Loss(LossSettings(), backend.device), [positions], lambda_=1)


def _value(text: str) -> Any:
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "grid", nargs="*", metavar="NAME=A,B", help="the seeds of a row are averaged"
    )
    parser.add_argument("--held-out", type=Path, help="default: games held out from the data")
    parser.add_argument("--marks", type=float, nargs="+", default=[2.5e6, 3.75e6, 5e6, 7.5e6])
    a = parser.parse_intermixed_args()
    pairs = (item.split("=") for item in a.grid)
    grid = {name: list(map(_value, values.split(","))) for name, values in pairs}
    seeds = grid.pop("seed", [1])
    for values in itertools.product(*grid.values()):
        flags = dict(zip(grid, values, strict=True))
        runs = torch.tensor(
            [list(curve(a.data, a.held_out, a.marks, flags | {"seed": s})) for s in seeds]
        )
        spread = f"(last: {runs[:, -1].min():.5f} to {runs[:, -1].max():.5f})" * (len(seeds) > 1)
        means = (f"{mean:.5f}" for mean in runs.mean(0))
        print(*(f"{name}={value}" for name, value in flags.items()), *means, spread, flush=True)


if __name__ == "__main__":
    main()
