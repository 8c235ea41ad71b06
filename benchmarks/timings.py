"""Times every command, as users call it, on a small and a large input."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.commands import train
from nnue_forge.data_loader.files import BUNDLED_SAMPLE
from nnue_forge.datatools.convert import convert

BIN = Path(sys.executable).parent


def run(label: str, *command: object, text: str = "") -> None:
    start = time.perf_counter()
    subprocess.run([*map(str, command)], input=text.encode(), stdout=subprocess.DEVNULL, check=True)
    print(f"{label:58}{time.perf_counter() - start:7.2f} s", flush=True)


def time_nets(data: Path, engine: Path | None) -> None:
    for arch in "sf17-small", "sf17", "sf19", "sf15.1":
        flags = "--arch", arch, "--max-epochs", 1, "--epoch-size", 500_000, "--validation-size", 0
        run(
            f"nnue-train, {arch}, 500,000 positions",
            BIN / "nnue-train",
            data,
            *flags,
            "--default-root-dir",
            arch,
        )
        ckpt = Path(arch, "lightning_logs/version_0/checkpoints/last.ckpt")
        run(
            f"nnue-serialize, {arch}, .ckpt of {ckpt.stat().st_size / 1e6:.0f} MB to .nnue",
            BIN / "nnue-serialize",
            ckpt,
            "a.nnue",
        )
        run(f"nnue-serialize, {arch}, .nnue to .ckpt", BIN / "nnue-serialize", "a.nnue", "a.ckpt")
        for name in "a.nnue", ckpt:
            run(f"nnue info, {arch}, {Path(name).suffix}", BIN / "nnue", "info", name)
        run(f"nnue plot, {arch}", BIN / "nnue", "plot", "a.nnue")
    convert(BUNDLED_SAMPLE, Path("sample.plain"))
    fens = [
        line[4:] for line in Path("sample.plain").read_text().splitlines(True) if line[0] == "f"
    ]
    for count in 1, 1_000_000:
        with Path("a.fen").open("w") as out:
            out.writelines(fens[i % len(fens)] for i in range(count))
        run(
            f"nnue eval, sf15.1, {count:,} positions",
            BIN / "nnue",
            "eval",
            "a.nnue",
            "--fens",
            "a.fen",
        )
    if engine:
        run("nnue verify, sf15.1", BIN / "nnue", "verify", "a.nnue", "--engine", engine)


def time_data(data: Path, converter: Path | None) -> None:
    run("nnue data check", BIN / "nnue", "data", "check", data)
    run(
        "nnue data convert, bundled sample to .bin",
        BIN / "nnue",
        "data",
        "convert",
        BUNDLED_SAMPLE,
        "s.bin",
    )
    for source, target in (
        (data, "a.bin"),
        (data, "a.plain"),
        ("a.bin", "b.binpack"),
        ("a.plain", "c.binpack"),
    ):
        kinds = f"{Path(source).suffix} to {Path(target).suffix}"
        run(f"nnue data convert, {kinds}", BIN / "nnue", "data", "convert", source, target)
        if converter:
            run(
                f"  Stockfish's converter, {kinds}",
                converter,
                text=f"convert {source} their-{target}\nquit\n",
            )
            Path(f"their-{target}").unlink()


def time_overhead(data: Path) -> None:
    """Epochs of about ten seconds, with the usual work between them and with none."""
    epoch = 250 * 16384
    flags = "--arch", "sf15.1", "--epoch-size", epoch, "--max-epochs", 5, "--seed", 1
    bare = train(data, *flags, "--validation-size", 0, "--checkpoint-interval", 1e9)
    full = train(data, *flags, "--checkpoint-interval", 20, "--network-save-period", 4)
    for label, result in (
        ("no validation", bare),
        ("validation, last.ckpt every 20 s, a snapshot", full),
    ):
        print(f"{label}: {result.rate(epoch):,.0f} positions/s, {result.peak_bytes / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve(), help="a .binpack")
    parser.add_argument("--engine", type=Path, help="the full path of Stockfish 15.1")
    parser.add_argument("--converter", type=Path, help="the full path of its tools branch's binary")
    a = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for command in "nnue-train", "nnue-serialize", "nnue":
            run(f"{command} --help", BIN / command, "--help")
        run("nnue doctor", BIN / "nnue", "doctor")
        time_nets(a.data, a.engine)
        time_data(a.data, a.converter)
        time_overhead(a.data)


if __name__ == "__main__":
    main()
