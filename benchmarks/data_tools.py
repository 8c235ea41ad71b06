"""Times each `nnue data` action, through the command, on a small and a large input.

    python -m benchmarks.data_tools --engine /usr/games/stockfish

The small input is the bundled sample, and the large one is copies of it. Both are in the page
cache. The net for `rescore` is the engine's own unless --net names one.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import chess
import chess.pgn
import numpy as np

from nnue_forge.data_loader.files import BUNDLED_SAMPLE
from nnue_forge.datatools.convert import head
from nnue_forge.uci.process import Engine

SAMPLE_POSITIONS = 280_000
Timing = tuple[int, list[object]]  # positions, and the arguments after `nnue data`

# The command reports its own peak, because the system's figure starts from the parent's.
_MEASURED = """
import sys
from nnue_forge.cli.main import main
if __name__ == "__main__":
    main(sys.argv[1:])
    print(next(line for line in open("/proc/self/status") if "VmHWM" in line))
"""


def run(arguments: list[object], folder: Path) -> tuple[float, float]:
    """Return the seconds, and the main process's peak memory in MB."""
    start = time.perf_counter()
    command = [sys.executable, "-c", _MEASURED, "data", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(f"nnue data {arguments} failed:\n{done.stderr}")
    for output in folder.glob("out.*"):
        output.unlink()
    return seconds, int(done.stdout.split()[-2]) * 1024 / 1e6


def copies(path: Path, content: bytes, count: int) -> Path:
    with path.open("wb") as out:
        out.writelines([content] * count)
        os.fsync(out.fileno())
    return path


def _placement(board: chess.Board) -> bytes:
    """As bulletformat and viriformat begin; castling rights are left out."""
    pieces = (piece for _, piece in sorted(board.piece_map().items()))
    codes = (piece.piece_type - 1 + 8 * (not piece.color) for piece in pieces)
    nibbles = sum(code << 4 * i for i, code in enumerate(codes))
    return board.occupied.to_bytes(8, "little") + nibbles.to_bytes(16, "little")


def other_formats(folder: Path) -> tuple[int, dict[str, bytes]]:
    """Some of the sample's games, up to any special move, as PGN, viriformat and bulletformat."""
    head(BUNDLED_SAMPLE, folder / "games.plain", 20_000)
    words = [line.partition(" ")[2] for line in (folder / "games.plain").read_text().splitlines()]
    games: list[tuple[chess.Board, list[tuple[chess.Move, int]]]] = []
    board = chess.Board(None)
    for fen, uci, score, *_ in zip(*[iter(words)] * 6, strict=True):
        if board.board_fen() != fen.split()[0]:
            games.append(((board := chess.Board(fen)).copy(), []))
        move = chess.Move.from_uci(uci)
        if not (move.promotion or board.is_castling(move) or board.is_en_passant(move)):
            games[-1][1].append((move, int(score)))
            board.push(move)

    pgn, viri, bullet = "", b"", b""
    for board, moves in games:
        node: chess.pgn.GameNode = chess.pgn.Game({"FEN": board.fen(), "Result": "1/2-1/2"})
        viri += _placement(board) + bytes([64 + 128 * (not board.turn), 0, 1, 0, 0, 0, 1, 0])
        for move, value in moves:
            node = node.add_variation(move, comment=f"{value / 208:+.2f}/5 0.001s")
            word = move.from_square | move.to_square << 6
            viri += np.array([word, value if board.turn else -value], "<i2").tobytes()
            bullet += _placement(board if board.turn else board.mirror())
            bullet += np.array([value, 1, 0, 0], "<i2").tobytes()
            board.push(move)
        viri += bytes(4)
        pgn += node.game().accept(chess.pgn.StringExporter()) + "\n\n"
    return len(bullet) // 32, {"pgn": pgn.encode(), "vf": viri, "bf": bullet}


def timings(folder: Path, engine: str, net: Path) -> Iterator[tuple[str, Timing, Timing]]:
    sample, out = BUNDLED_SAMPLE.read_bytes(), ("-o", "out.binpack")
    files = {n: copies(folder / f"{n}.binpack", sample, n) for n in (1, 10, 100, 400)}

    def both(large: int, action: str, *flags: object) -> tuple[Timing, Timing]:
        small: Timing = SAMPLE_POSITIONS, [action, files[1], *flags]
        return small, (large * SAMPLE_POSITIONS, [action, files[large], *flags])

    yield "info", *both(400, "info")
    yield "info --all", *both(400, "info", "--all")
    yield "info --plot", *both(400, "info", "--plot", "out.png")
    yield "check", *both(400, "check")
    first: list[object] = ["head", files[400], *out, "--positions"]
    yield "head", (10, [*first, 10]), (10**7, [*first, 10**7])
    twins = {n: copies(folder / f"twin-{n}.binpack", sample, n) for n in (1, 400)}
    small, large = (
        (2 * n * SAMPLE_POSITIONS, ["interleave", files[n], twins[n], *out]) for n in (1, 400)
    )
    yield "interleave", small, large
    yield "shuffle", *both(400, "shuffle", *out)
    yield "shuffle --memory 64", *both(400, "shuffle", *out, "--memory", 64)
    yield "shuffle --no-keep-games", *both(100, "shuffle", *out, "--no-keep-games")
    yield "filter", *both(400, "filter", *out)
    yield "filter --mark", *both(100, "filter", *out, "--mark")
    yield "rescore", *both(10, "rescore", *out, "--net", net)
    yield "convert, .binpack to .bin", *both(100, "convert", "out.bin")

    positions, contents = other_formats(folder)
    for name, suffix, count in (
        ("viriformat", "vf", 1000),
        ("bulletformat", "bf", 500),
        ("PGN", "pgn", 20),
    ):
        made = {n: copies(folder / f"{n}.{suffix}", contents[suffix], n) for n in (1, count)}
        small, large = ((n * positions, ["convert", made[n], out[1]]) for n in made)
        yield f"convert, {name} to .binpack", small, large
        if suffix != "pgn":
            small, large = ((n * positions, ["check", made[n]]) for n in made)
            yield f"check, {name}", small, large

    for depth, count in (5, 20_000), (8, 5_000):
        play = ["generate", "--engine", engine, *out, "--seed", 1, "--depth", depth, "--positions"]
        yield f"generate --depth {depth}", (500, [*play, 500]), (count, [*play, count])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="stockfish")
    parser.add_argument("--net", type=Path)
    parser.add_argument("--only", default="", help="the rows whose name has this text")
    arguments = parser.parse_args()
    engine = Engine.open(arguments.engine)
    print(
        "| `nnue data` | Small | Large | Positions/s, large | Peak memory |\n|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not arguments.net:
            engine.run(["export_net own.nnue"], name)
        net = arguments.net.absolute() if arguments.net else folder / "own.nnue"
        for row, small, large in timings(folder, str(engine.path), net):
            if arguments.only in row:
                (short, _), (long, peak) = run(small[1], folder), run(large[1], folder)
                cells = row, f"{small[0]:,}: {short:.1f} s", f"{large[0]:,}: {long:.1f} s"
                rate = round(float(f"{large[0] / long:.2g}"))
                print("|", " | ".join((*cells, f"{rate:,}", f"{peak:.0f} MB")), "|", flush=True)


if __name__ == "__main__":
    main()
