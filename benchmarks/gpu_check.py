"""Everything that needs a GPU, in minutes and with no network, as one report."""

import argparse
import contextlib
import gc
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchmarks.commands import RECIPE_PATH, ROOT, train, train_recipe
from nnue_forge.bench.loader import time_loader
from nnue_forge.bench.step import time_step
from nnue_forge.data_loader.files import BUNDLED_SAMPLE
from nnue_forge.training.recipes import read_recipe
from nnue_forge.training.settings import Settings

BATCH = 16384


def _enlarged_sample(folder: Path) -> Path:
    """So many chunks that the loader's pool has its real size, and its threads all have work."""
    path = folder / "copies.binpack"
    path.write_bytes(BUNDLED_SAMPLE.read_bytes() * 200)
    return path


def _training_flags(arch: str, batch: int, steps: int) -> list[object]:
    flags: list[object] = ["--arch", arch, "--batch-size", batch, "--epoch-size", steps * batch]
    return [*flags, "--max-epochs", 3, "--backend", "triton", "--piece-count-skipping"]


def production(data: Path) -> Iterator[str]:
    """`nnue-train` under Stockfish's recipe, by the time of its second and third epochs."""
    batch, steps, cores = 131072, 300, sorted(os.sched_getaffinity(0))
    for arch, count in ("sfnnv20", 16), ("sf19", 16), ("sfnnv20", 4):
        os.sched_setaffinity(0, cores[:count])
        try:
            with _device_memory_peak() as peak:
                run = train_recipe(data, batch, steps, "--arch", arch, "--backend", "triton")
        finally:
            os.sched_setaffinity(0, cores)
        yield (
            f"{arch}, {len(cores[:count])} cores: {run.rate(steps * batch) / 1e6:.2f} M/s in"
            f" {peak[0] / 1e9:.2f} GB of the device"
        )


def _time_step(data: Path, **flags: object) -> dict[str, Any]:
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return time_step({"data": (str(data),), "backend": "triton", "seed": 0} | flags, 0.5)


def steps(data: Path) -> Iterator[str]:
    """On ready batches."""
    for arch, batch in (
        ("sfnnv20", 131072),
        ("sf19", 131072),
        ("sf15.1", BATCH),
        ("sf15.1", 65536),
        ("single", BATCH),
        ("float-stack", BATCH),
    ):
        r = _time_step(data, arch=arch, batch_size=batch)
        yield (
            f"{arch}, batch {batch}: {r['positions_per_second'] / 1e6:.1f} M/s,"
            f" {r['floor_ratio']:.2f} floors; validation"
            f" {r['validation_positions_per_second'] / 1e6:.0f} M/s;"
            f" {r['memory_bytes'] / 1e9:.2f} GB"
        )
        yield "  " + ", ".join(f"{name} {1e3 * ms:.0f} us" for name, ms in r["stage_ms"].items())
    bandwidth, flops = r["bytes_per_second"] / 1e12, r["flops_per_second"] / 1e12
    yield f"Ceilings: {bandwidth:.2f} TB/s, {flops:.0f} TFLOP/s"


def host(data: Path) -> Iterator[str]:
    recipe = read_recipe(RECIPE_PATH)[0]
    settings = replace(Settings(**recipe), data=(str(data),), num_workers=1)
    yield f"One loader thread: {time_loader(settings, 3)['kept_per_second'] / 1e6:.2f} M/s"


@contextlib.contextmanager
def _device_memory_peak() -> Iterator[list[int]]:
    """What other processes take of the device, their CUDA contexts included."""
    free, peak, done = torch.cuda.mem_get_info()[0], [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            peak[0] = max(peak[0], free - torch.cuda.mem_get_info()[0])

    with ThreadPoolExecutor(1) as pool:
        pool.submit(watch)
        try:
            yield peak
        finally:
            done.set()


def live(data: Path) -> Iterator[str]:
    """With the default filters, against the step on ready batches."""
    for arch, count in ("sf15.1", 2000), ("sf17", 1000), ("sf19", 600):
        run = train(data, *_training_flags(arch, BATCH, count))
        rate, ready = run.rate(count * BATCH), _time_step(data, arch=arch)["positions_per_second"]
        yield f"{arch}: {rate / 1e6:.1f} M/s, {rate / ready:.0%} of its step"


def correctness(data: Path) -> Iterator[str]:
    """Nothing here is timed, so it all runs at once."""
    pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    commands = [
        [*pytest, "tests/test_features.py", "tests/test_freezing.py", "-k", "device or triton"]
    ]
    commands += [[*pytest, "tests/test_gpu_startup.py", "tests/test_bench.py", "-m", "gpu"]]
    pytest.append("tests/test_backends.py")
    choices = "full_size", "over_gloo", "(gpu or triton) and not full_size and not over_gloo"
    commands += [[*pytest, "-k", choice] for choice in choices]
    if sanitizer := shutil.which("compute-sanitizer"):
        ours = "regex=expand_boards|transformer_|fc0_|fused_head|update|list|label_"
        options = ["--error-exitcode=1", "--kernel-name", ours]
        # With no caching allocator, each tensor's own bounds are checked.
        uncached = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"]
        test = [*pytest, "-k", "(equals_the_reference or every_design) and triton"]
        commands += [
            [*uncached, sanitizer, f"--tool={tool}", *options, *test]
            for tool in ("memcheck", "racecheck")
        ]
    else:
        yield "compute-sanitizer is not installed"
    quality = [sys.executable, "-m", "benchmarks.quality", str(data), "l1=1024", "batch_size=2048"]
    commands += [[*quality, "backend=triton", "seed=1,2,3"]]
    commands += [[*quality, "backend=reference", f"seed={seed}"] for seed in (1, 2, 3)]

    def run(command: list[str]) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["timeout", "130", *command],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    with ThreadPoolExecutor(len(commands)) as pool:
        for done in pool.map(run, commands):
            shown = done.stdout.splitlines()[-40 if done.returncode else -3 :]
            yield f"{'FAILED' if done.returncode else 'passed'}: {' '.join(done.args[3:])}"
            yield from (f"  {line}" for line in shown)


# The most wanted come first. Each run checks its kernels, so no figure is of wrong ones.
SECTIONS = {section.__name__: section for section in (production, steps, correctness, live, host)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="without it, copies of the bundled sample")
    parser.add_argument("--report", type=Path, default=ROOT / "gpu-report.txt")
    parser.add_argument("--only", nargs="+", choices=SECTIONS)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("error: there is no CUDA device")
    start, failed = time.monotonic(), False
    with arguments.report.open("w") as report, tempfile.TemporaryDirectory() as folder:
        data = arguments.data.resolve() if arguments.data else _enlarged_sample(Path(folder))

        def say(line: str) -> None:
            for stream in report, sys.stdout:
                print(line, file=stream, flush=True)

        say(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {data.name}")
        for name in arguments.only or SECTIONS:
            say(f"\n{name}, from {time.monotonic() - start:.0f} s")
            try:
                for line in SECTIONS[name](data):
                    say(line)
                    failed |= line.startswith("FAILED")
            except Exception:  # the other sections are still worth their time
                say(f"FAILED\n{traceback.format_exc()}")
                failed = True
        say(f"\n{'FAILED' if failed else 'Passed'} in {time.monotonic() - start:.0f} s")
    sys.exit(failed)


if __name__ == "__main__":
    main()
