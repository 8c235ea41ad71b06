"""A UCI engine that plays the first legal move, and misbehaves on request.

$MOCK_NAME sets its name. With $MOCK_PAWN, a Python expression in `m` (material / 58), `eval` prints
internal units and centipawns as Stockfish 19 does.
"""

import os
import sys
import time

import chess

options = {"Fault": "", "From": "1", "Until": "1000000", "Log": os.devnull, "EvalFile": ""}
POINTS = dict(zip("pnbrqk", (1, 3, 3, 5, 9, 0), strict=True))
board, game = chess.Board(), 0
for line in sys.stdin:
    word, *rest = line.split()
    if word == "uci":
        for name in options:
            print(f"option name {name} type string default unset")
        print(f"id name {os.environ.get('MOCK_NAME', 'Mock')}\nuciok")
    elif word == "setoption":
        options[rest[1]] = " ".join(rest[3:])
        if rest[1] == "EvalFile" and not os.path.exists(options["EvalFile"]):
            print(f"info string could not open {options['EvalFile']}")
    elif word == "eval" and "MOCK_PAWN" in os.environ:
        material = sum(POINTS[piece.symbol().lower()] for piece in board.piece_map().values())
        pawn = eval(os.environ["MOCK_PAWN"], {"m": min(max(material, 17), 78) / 58})
        value = 1500 + 37 * material
        print(
            f"NNUE evaluation  {value if board.turn else -value:+} (side to move, internal units)"
        )
        print(f"NNUE evaluation  {value / pawn:+.2f} (white side)")
    elif word == "isready":
        print("readyok")
    elif word == "ucinewgame":
        with open(options["Log"], "a+") as log:  # it outlives the process
            log.write(f"{os.getpid()}\n")
            log.seek(0)
            game = len(log.readlines())
    elif word == "position":
        fen, _, moves = " ".join(rest[1:]).partition("moves")
        board = chess.Board(fen)
        for move in moves.split():
            board.push_uci(move)
    elif word == "go":
        fault = options["Fault"] if int(options["From"]) <= game <= int(options["Until"]) else ""
        if fault == "crash":
            sys.exit("the table is on fire")
        if fault == "net":
            print("info string ERROR: the network is invalid, using the classical evaluation")
        if fault == "hang":
            print("info string let me think", flush=True)
            time.sleep(600)
        if fault != "mute":
            print(f"info depth 1 score cp {2000 if board.turn else -2000}")
            print("info depth 2 score cp 7 lowerbound\ninfo depth 2 score mate -9 upperbound")
        print("bestmove", "a1h8" if fault == "illegal" else min(map(str, board.legal_moves)))
    elif word == "quit":
        break
    sys.stdout.flush()
