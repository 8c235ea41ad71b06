"""nnue-forge beside a built checkout of nnue-pytorch (5441e7a), on the same cores and data.

Both train `sfnnv20` under recipes/stockfish.toml, whose values are that commit's defaults.
"""

import argparse
import dataclasses
import json
import os
import re
import shlex
import subprocess
from pathlib import Path
from typing import Any

from benchmarks.commands import RECIPE_PATH, timed, train_recipe
from nnue_forge.architecture.shapes import named
from nnue_forge.bench.loader import time_loader
from nnue_forge.data_loader.filters import EVERYTHING, Filters
from nnue_forge.training.recipes import read_recipe
from nnue_forge.training.settings import Settings

RECIPE = read_recipe(RECIPE_PATH)[0]
FEATURES = named(RECIPE["arch"]).features
PEER_FEATURES = "Full_Threats+PP_3Wide+K32H3"
FILTER_NAMES = {field.name for field in dataclasses.fields(Filters)}
FILTER_CASES = {
    "the recipe's filters": Filters(**{k: v for k, v in RECIPE.items() if k in FILTER_NAMES}),
    "default filters": Filters(piece_count_skipping=True),  # as on large data
    "no filters": EVERYTHING,
}
# The batch size, and the steps of an epoch for nnue-pytorch and for nnue-forge.
LENGTHS = {"cpu": (16384, 5, 40), "cuda": (131072, 200, 500)}

# Its C++ alone, with no tensors made, and for long enough that its prefilled buffers do not count.
PEER_LOADER = """
import json, sys, time
from data_loader import stream
from data_loader.config import DataloaderSkipConfig as Config
from data_loader.dataset import SparseBatchProvider
path, features, ours = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
shared = {name: value for name, value in ours.items() if hasattr(Config, name)}
config = Config(ours["smart_fen_skipping"], ours["wld_fen_skipping"], decided_score=0, **shared)
provider = SparseBatchProvider(features, [path], 16384, config=config)
handle = provider._get_stream()
for batch_count in 256, 512:
    start = time.perf_counter()
    for _ in range(batch_count):
        stream.destroy_sparse_batch(stream.fetch_next_sparse_batch(handle))
print(batch_count * 16384 / (time.perf_counter() - start), flush=True)
"""


def compare_loaders(peer: Path, python: list[str], data: Path) -> None:
    """On one core, for a GPU run and for a CPU run."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    for case, filters in FILTER_CASES.items():
        values: dict[str, Any] = dataclasses.asdict(filters)
        command = [*python, "-c", PEER_LOADER, str(data), PEER_FEATURES, json.dumps(values)]
        peer_rate = float(subprocess.check_output(command, cwd=peer).split()[-1])
        settings = Settings(data=(str(data),), arch=RECIPE["arch"], num_workers=1, **values)
        for backend in "triton", "cpu":
            rate = time_loader(dataclasses.replace(settings, backend=backend), 4)["kept_per_second"]
            print(
                f"loader for {backend}, {case}: {rate / 1e6:.2f} M kept/s"
                f" against {peer_rate / 1e6:.3f} M: {rate / peer_rate:.1f}x",
                flush=True,
            )


def compare_training(peer: Path, python: list[str], data: Path, device: str) -> None:
    batch_size, peer_steps, steps = LENGTHS[device]
    owners = enumerate(FEATURES.stacks.owners)
    stack_table = ",".join(f"{key}:{owner}" for key, owner in owners if key != owner)
    command: list[object] = [*python, "train.py", data, "--accelerator", device]
    command += ["--batch-size", batch_size, "--epoch-size", peer_steps * batch_size]
    command += ["--max-epochs", 2, "--ls-remap-table", stack_table, "--decided-score", 0]
    command += ["--num-workers", max(1, len(os.sched_getaffinity(0)) - 1)]
    peer_run = timed(command, r"Epoch.*Train.*100%", peer)
    # Its own figure for the second epoch leaves out its compilation and its checkpoint.
    peer_rate = batch_size * float(re.findall(r"([\d.]+)it/s", peer_run.output)[-1])
    run = train_recipe(data, batch_size, steps, "--accelerator", device)
    rate = run.rate(steps * batch_size)
    print(
        f"training on {device}: {rate:,.0f} positions/s in {run.peak_bytes / 1e9:.2f} GB of host"
        f" memory against {peer_rate:,.0f} in {peer_run.peak_bytes / 1e9:.2f} GB:"
        f" {rate / peer_rate:.1f}x",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["loader", *LENGTHS])
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer", type=Path, required=True)
    parser.add_argument("--python", required=True, help="a command for a Python with its packages")
    arguments = parser.parse_args()
    common = arguments.peer, shlex.split(arguments.python), arguments.data.resolve()
    if arguments.what == "loader":
        compare_loaders(*common)
    else:
        compare_training(*common, arguments.what)


if __name__ == "__main__":
    main()
