"""Times training commands from outside, by when their lines appear."""

import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
RECIPE_PATH = ROOT / "recipes" / "stockfish.toml"


@dataclass(frozen=True)
class Timed:
    epoch_ends: list[float]  # seconds from the start of the command
    peak_bytes: int
    output: str

    def rate(self, epoch_size: int) -> float:
        """Positions a second after the first epoch, with all that is done between epochs."""
        return epoch_size * (len(self.epoch_ends) - 1) / (self.epoch_ends[-1] - self.epoch_ends[0])


def timed(command: list[object], epoch_end: str, folder: Path, **environment: str) -> Timed:
    with tempfile.TemporaryDirectory() as root:
        start = time.perf_counter()
        process = subprocess.Popen(
            [*map(str, command), "--default-root-dir", root],
            cwd=folder,
            env=os.environ | {"PYTHONUNBUFFERED": "1"} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        lines = [(time.perf_counter() - start, line) for line in process.stdout or ()]
        _, status, usage = os.wait4(process.pid, 0)
    output = "".join(line for _, line in lines)
    if status:
        raise RuntimeError(f"{command} failed:\n{output}")
    ends = [moment for moment, line in lines if re.match(epoch_end, line)]
    return Timed(ends, 1024 * usage.ru_maxrss, output)


def train(data: Path, *flags: object, **environment: str) -> Timed:
    return timed([sys.executable, "train.py", data, *flags], r"Epoch \d+:", ROOT, **environment)


def train_recipe(data: Path, batch_size: int, epoch_steps: int, *flags: object) -> Timed:
    """Three epochs of Stockfish's recipe without validation, which is 2% of its positions."""
    length = "--batch-size", batch_size, "--epoch-size", epoch_steps * batch_size, "--max-epochs", 3
    return train(data, "--config", RECIPE_PATH, *length, "--validation-size", 0, *flags)
