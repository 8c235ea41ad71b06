"""What training does for --random-fen-skipping, beside taking the flag literally."""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.data_loader.filters import Filters
from nnue_forge.data_loader.stream import BatchStream, chunk_order
from nnue_forge.datatools.convert import convert
from nnue_forge.features.batch import array_field
from nnue_forge.features.sets import HALFKA_V2_HM

BATCH, BATCHES, NUMBERS = 16384, 600, 30000
BIN_RECORD = np.dtype(
    [("board", "V32"), ("score", "<i2"), ("move", "<u2"), ("ply", "<u2"), ("rest", "V2")]
)


def with_games_as_scores(source: Path, folder: Path) -> Path:
    """The games get the numbers up to NUMBERS in turn, so a few count as one."""
    convert(source, folder / "a.bin")
    records = np.memmap(folder / "a.bin", BIN_RECORD, "r+")
    records["score"] = 1 + np.cumsum(np.diff(records["ply"].astype(int), prepend=0) <= 0) % NUMBERS
    records.flush()
    convert(folder / "a.bin", folder / "a.binpack")
    return folder / "a.binpack"


def measure(data: DataSet, skipping: int, literal: bool) -> str:
    calibration = data.calibrate(
        Filters(wld_fen_skipping=False, piece_count_skipping=False, random_fen_skipping=skipping)
    )
    if literal:
        calibration = replace(calibration, pool_filter=calibration.filter)
    start, meetings, bands = time.perf_counter(), 0, np.zeros(8)
    stream = BatchStream(data, calibration, chunk_order(data, calibration, 0), BATCH, workers=1)
    for _ in range(BATCHES):
        buffer = next(stream)
        games = np.bincount(array_field(buffer, HALFKA_V2_HM, BATCH, "score").astype(int))
        meetings += int(games @ (games - 1))
        bands += np.diff(array_field(buffer, HALFKA_V2_HM, BATCH, "stack_offsets"))
    seconds, count = time.perf_counter() - start, BATCH * BATCHES
    stream.close()
    return (
        f"skipping {skipping}, {'literal' if literal else 'training'}:"
        f" {count / seconds / 1e6:.2f} M/s;"
        f" a position meets {meetings / count:.3f} of its game;"
        f" bands in %: {np.round(100 * bands / count, 2)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        data = DataSet.open([with_games_as_scores(parser.parse_args().data, Path(folder))])
        for skipping, literal in (0, True), (3, True), (3, False), (10, True), (10, False):
            print(measure(data, skipping, literal), flush=True)


if __name__ == "__main__":
    main()
