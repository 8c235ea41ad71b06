"""Writes the first inputs of a fuzz target: corpus.py TARGET FOLDER."""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
from data_helpers import as_bullet_text, as_bulletformat, as_marlinformat, as_viriformat, played

from nnue_forge import native
from nnue_forge.datatools.convert import convert
from nnue_forge.support.errors import InputError

EDGE_CASES = Path(__file__).parents[1] / "data" / "edge-cases.plain"
ENCODERS = {
    "viri": as_viriformat,
    "bullet": lambda game: as_bulletformat(game)[-320:],
    "marlin": lambda game: as_marlinformat(game)[:320],
    "bullet_text": lambda game: b"".join(as_bullet_text(game).splitlines(keepends=True)[:5]),
}
TEXT_CASES = {
    "c_chess_csv": "samples.csv",
    "bracket_epd": "bracket-result.epd",
    "result_epd": "result-only.epd",
    "evaluation_csv": "evaluations.csv",
    "lichess_jsonl": "cloud-evals.jsonl",
}


def inputs(target):
    if target in TEXT_CASES:
        path = EDGE_CASES.parent / "cases" / TEXT_CASES[target]
        yield from path.read_bytes().splitlines(keepends=True)
        return
    if target == "leb128":
        for spread in 10, 300, 10**9:
            values = np.random.default_rng(0).integers(-spread, spread, 40, dtype=np.int32)
            yield native.encode_leb128(values).tobytes()
        return
    if target in ENCODERS:
        yield from map(ENCODERS[target], played(seed=0, games=40, longest=150, chess960=True))
        return
    lines = EDGE_CASES.read_text().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as folder:
        source, converted = Path(folder, "source.plain"), Path(folder, f"piece.{target}")
        for start in range(0, len(lines), 48):
            source.write_text("".join(lines[start : start + 48]))
            with contextlib.suppress(InputError):  # a piece may start past ply 16383
                convert(source, converted, force=True)
                yield converted.read_bytes()[8 if target == "binpack" else 0 :]


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True)
    for number, content in enumerate(inputs(sys.argv[1])):
        (folder / str(number)).write_bytes(content)
