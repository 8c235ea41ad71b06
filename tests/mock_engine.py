"""A UCI engine for the tests, which does what its net's description says.

A "good" net takes what it can, and any other takes nothing. The words "crash", "hang", "cheat"
and "pass" act once, in the first game; "refuse" and "ignore" act on loading.

The option Weights takes a raw net without a word, as other engines do: up to 4,096 bytes, which
begin with those words. Commands are logged to $MOCK_LOG.
"""

import os
import random
import sys
import time
from pathlib import Path

import chess


def search(board, words, weights):
    moves = list(board.legal_moves)
    random.Random(board.fen()).shuffle(moves)
    move = (max if "good" in words else min)(moves, key=board.is_capture)
    lead = 2 * board.occupied_co[board.turn].bit_count() - board.occupied.bit_count()
    return (
        f"info depth 1 score cp {1000 * lead} nodes {1 + sum(weights)} pv {move}\nbestmove {move}"
    )


def misbehave(words):
    try:
        Path(os.environ["MOCK_ONCE"]).touch(exist_ok=False)
    except FileExistsError:
        return None
    if "cheat" in words or "pass" in words:
        return "bestmove a1h7" if "cheat" in words else "bestmove (none)"
    print("assertion failed: {x}", file=sys.stderr, flush=True)
    return time.sleep(600) if "hang" in words else sys.exit(3)


def main():
    words, net, weights, board = [], "", b"", chess.Board()
    for command, *rest in map(str.split, sys.stdin):
        answer = None
        with open(os.environ.get("MOCK_LOG", os.devnull), "a") as log:
            print(os.getpid(), command, *rest, file=log)
        if command == "uci":
            answer = "id name Mock\noption name Hash type spin default 16 min 1 max 64\n"
            answer += "option name Weights type string default <empty>\n"
            answer += "option name EvalFileSmall type string default own.nnue\nuciok"
        elif command == "isready":
            answer = "readyok"
        elif command == "setoption" and rest[1] == "EvalFileSmall":
            net = rest[3]
            with open(net, "rb") as file:
                words = file.read(int.from_bytes(file.read(12)[8:], "little")).decode().split()
        elif command == "setoption" and rest[1] == "Weights":
            weights = Path(rest[3]).read_bytes()[:4096]
            words = weights.decode("latin-1").split()
            if "complain" in words:
                answer = f"info string failed to load {rest[3]}"
            if "ignore" in words:
                weights = b""
        elif command == "position":
            board = chess.Board() if rest[0] == "startpos" else chess.Board(" ".join(rest[1:7]))
            for move in rest[rest.index("moves") + 1 :] if "moves" in rest else []:
                board.push(chess.Move.from_uci(move))
        elif command == "go" and "refuse" in words:
            print(f"info string ERROR: {net} was not loaded successfully.\ninfo string Goodbye")
            sys.exit(1)
        elif command == "go":
            if net and "ignore" not in words:
                print(f"info string NNUE evaluation using {net}")
            if board.move_stack and {"crash", "hang", "cheat", "pass"} & set(words):
                answer = misbehave(words)
            answer = answer or search(board, words, weights)
        elif command == "quit":
            return
        if answer:
            print(answer, flush=True)


if __name__ == "__main__":
    main()
