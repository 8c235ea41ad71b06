"""python -m nnue_forge.match.make_book ENGINE TARGET [COUNT] makes the built-in book."""

import functools
import random
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import chess
import chess.engine

from nnue_forge.support.atomic import writing

PLIES = 8
CHOICES = 8  # each move is drawn from the best so many,
WORST_LOSS = 50  # of those that lose at most so many centipawns
BALANCE = 80  # a deeper search has to put the final position within this of 0


def openings(engine: chess.engine.SimpleEngine) -> Iterator[str]:
    @functools.cache
    def good_moves(epd: str) -> list[chess.Move]:
        lines = engine.analyse(chess.Board(epd), chess.engine.Limit(depth=4), multipv=CHOICES)
        scores = {line["pv"][0]: line["score"].relative.score(mate_score=30000) for line in lines}
        return [move for move in scores if scores[move] >= max(scores.values()) - WORST_LOSS]

    draw, seen = random.Random(0), set()
    while True:
        board = chess.Board()
        while board.ply() < PLIES and not board.is_checkmate():
            board.push(draw.choice(good_moves(board.epd())))
        if board.epd() not in seen and not board.is_check():
            seen.add(board.epd())
            found = engine.analyse(
                board, chess.engine.Limit(nodes=4000), info=chess.engine.INFO_SCORE
            )
            if abs(found["score"].relative.score(mate_score=30000)) <= BALANCE:
                yield board.fen()


def main(command: str, target: str, count: str = "20000") -> None:
    with chess.engine.SimpleEngine.popen_uci(command) as engine:
        lines = [f"{fen}\n" for fen in islice(openings(engine), int(count))]
    with writing(Path(target)) as out:
        out.write("".join(lines).encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
