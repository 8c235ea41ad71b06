"""--ft-optimize beside nnue-pytorch's search (9f72946), judged on positions that neither saw."""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.commands import ROOT
from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.data_loader.validation import collect
from nnue_forge.formats.files import read_net
from nnue_forge.nets.reorder import JUDGING_POSITIONS, POSITIONS, QUIET, zero_bits, zero_share


def seconds(command: list[object], folder: Path) -> float:
    start = time.perf_counter()
    done = subprocess.run([*map(str, command)], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[1]} failed: {done.stderr[-300:]}")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "net", "data":
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--peer", type=Path, required=True)
    parser.add_argument("--python", required=True, help="a command for a Python with its packages")
    parser.add_argument("--peer-counts", type=int, nargs="*", default=[10240], help="its positions")
    a = parser.parse_args()
    net, data = read_net(a.net), DataSet.open([str(a.data)])
    samples = collect(data, data.calibrate(QUIET), POSITIONS + JUDGING_POSITIONS)
    judging = samples[-JUDGING_POSITIONS:]
    zeros = zero_bits(net, judging)
    print(f"{net.arch.name}, as it is: {zero_share(zeros):.2%}", flush=True)
    with tempfile.TemporaryDirectory() as name:
        ours, matrix, order = (Path(name, file) for file in ("a.nnue", "zeros.npy", "order.npy"))
        flags = "--ft-optimize", "--ft-optimize-data", a.data
        taken = seconds([sys.executable, "serialize.py", a.net, ours, *flags], ROOT)
        share = zero_share(zero_bits(read_net(ours), judging))
        print(f"nnue-forge, the whole command: {share:.2%} in {taken:.0f} s", flush=True)
        for count in a.peer_counts:
            bits = np.unpackbits(zero_bits(net, samples[:count]).view(np.uint8), axis=1)
            np.save(matrix, bits.T.reshape(count, -1).astype(bool))
            command = ["ftperm.py", "--no-cupy", "--l1", net.arch.width, "find_perm"]
            taken = seconds(
                [*shlex.split(a.python), *command, "--data", matrix, "--out", order], a.peer
            )
            share = zero_share(zeros[np.load(order)])
            print(
                f"nnue-pytorch, its search on {count:,}: {share:.2%} in {taken:.0f} s", flush=True
            )


if __name__ == "__main__":
    main()
