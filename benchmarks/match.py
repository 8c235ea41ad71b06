"""Times nnue match and nnue plot, as users call them, on a small and a large input."""

import argparse
import json
import os
import re
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.timings import BIN, run
from nnue_forge.match.results import FOLDER, Heading, Results, read_pairs
from nnue_forge.match.settings import BUILT_IN_BOOK
from nnue_forge.support.cores import usable_cores
from nnue_forge.training.logs import COLUMNS
from nnue_forge.uci.process import Engine


def time_match(label: str, *flags: object) -> None:
    """Outside the engine is all the cores' time that the engines did not use, idle time too."""
    Path("times").write_text("")
    command = [BIN / "nnue", "match", "a.nnue", "--engine", "timed", "--fresh", "--json", *flags]
    start = time.perf_counter()
    output = subprocess.check_output([*map(str, command)])
    seconds = time.perf_counter() - start
    games = json.loads(output)["players"][0]["games"]
    used = re.findall(r"(\d+)m([\d.]+)s", Path("times").read_text())
    outside = 1 - sum(60 * int(m) + float(s) for m, s in used) / (seconds * usable_cores())
    label = f"nnue match, {games} games, {label}"
    speed = f"{games / seconds:.2f} games/s, {outside:.0%} outside the engine"
    print(f"{label:58}{seconds:7.2f} s, {speed}", flush=True)


def time_plot(runs: int, epochs: int, snapshots: int, pairs: int) -> None:
    """On made-up logs, with results from the games that were just played."""
    played = [pair for path in Path(FOLDER).iterdir() for pair in read_pairs(path)]
    roots = [Path(f"run-{runs}-{i}") for i in range(runs)]
    for root in roots:
        folder = root / "lightning_logs" / "version_0"
        folder.mkdir(parents=True)
        (folder / "settings.toml").write_text("batch_size = 10000\n")
        lines = [",".join(COLUMNS)]
        for step in range(1000, 10_000 * epochs + 1, 1000):
            epoch, loss = (step - 1) // 10_000, 0.002 + 0.1 / step**0.5
            lines.append(f"{epoch},{step},{loss},,,1e-3,1e6,0")
            if step % 10_000 == 0:
                lines.append(f"{epoch},{step},,{loss},{loss},,,")
        (folder / "metrics.csv").write_text("\n".join(lines))
        for i in range(1, snapshots + 1):
            heading = Heading({}, str(i), "Elo", "last.nnue", 10_000 * epochs * i // snapshots)
            results = Results(folder / FOLDER, heading)
            for k in range(pairs):
                results.add(played[k % len(played)])
    label = f"nnue plot, {runs} x {epochs} epochs, {2 * runs * snapshots * pairs:,} games"
    run(label, BIN / "nnue", "plot", *roots)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", required=True, help="Stockfish 14 or later, with its own net")
    engine, cores = Engine.open(parser.parse_args().engine), usable_cores()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        engine.run(["export_net a.nnue"])
        program, times = shlex.quote(str(engine.path)), shlex.quote(f"{folder}/times")
        Path("timed").write_text(f"#!/bin/sh\n{program}\ntimes >> {times}\n")
        Path("timed").chmod(0o755)
        Path("large.epd").write_text(BUILT_IN_BOOK.read_text() * 50)
        print(f"{engine.name}, {cores} cores")
        time_match("1,000 nodes", "--games", 2, "--nodes", 1000)
        time_match(
            "a book of a million lines", "--games", 2, "--nodes", 1000, "--book", "large.epd"
        )
        time_match("1,000 nodes", "--games", 60 * cores, "--nodes", 1000, "--pgn", "a.pgn")
        time_match("10,000 nodes", "--games", 20 * cores)
        time_match("1+0.02 s", "--games", 3 * cores, "--tc", "1+0.02")
        time_plot(1, 10, 0, 0)
        time_plot(4, 800, 40, 500)


if __name__ == "__main__":
    main()
