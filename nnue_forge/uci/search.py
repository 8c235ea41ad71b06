"""A running UCI engine, whose crashes and hangs become messages with its own last words."""

import asyncio
import logging
import re
import signal
import subprocess
from collections import deque
from collections.abc import Awaitable, Coroutine, Iterable
from pathlib import Path
from typing import Any, TypeVar

import chess
import chess.engine

from nnue_forge.support.errors import InputError
from nnue_forge.uci.process import end_politely

T = TypeVar("T")

START_SECONDS = 120  # all cores may be loading nets at once
_SCORE = re.compile(r"info (?!string).*\bscore\s+(cp|mate)\s+([-+]?\d+)")
_ROUTINE = re.compile(r"info (?!string)|info string NNUE eval|(bestmove|option|id) |\w+ok$|\s*$")
_FAILURE = re.compile(
    r"\b(error|fail\w*|invalid|unable|cannot|can't|could ?n[o']t|not (found|loaded)|mismatch)\b",
    re.IGNORECASE,
)
_ABOUT_A_NET = re.compile(r"nnue|\bnet(work)?\b|evalfile|weights", re.IGNORECASE)


def exact_score(line: str) -> chess.engine.Score | None:
    """The score of an info line. A bound is none: the true score may lie far beyond it."""
    found = _SCORE.match(line)
    if not found or "lowerbound" in line or "upperbound" in line:
        return None
    kind = chess.engine.Cp if found[1] == "cp" else chess.engine.Mate
    return kind(int(found[2]))


class FaultError(Exception):
    """The engine has crashed, hung or played no legal move. Its process has been ended."""

    def __init__(self, text: str, hung: bool = False) -> None:
        super().__init__(text)
        self.hung = hung


class _Listener(chess.engine.UciProtocol):
    """Keeps the last lines. Having python-chess parse them all would cost more than the search."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: deque[str] = deque(maxlen=200)

    def line_received(self, line: str) -> None:
        self.lines.append(line)

    def error_line_received(self, line: str) -> None:
        self.lines.append(line)


class Searcher:
    """One engine process, with its own event loop, which runs only while it is waited for."""

    def __init__(self, path: Path) -> None:
        for name in "chess.engine", "asyncio":  # they log every line that they did not expect
            logging.getLogger(name).setLevel(logging.CRITICAL)
        self._loop = asyncio.new_event_loop()
        starting = _Listener.popen([str(path)], setpgrp=True, stderr=subprocess.STDOUT)
        try:
            self._transport, self._engine = self._loop.run_until_complete(starting)
        except OSError as error:
            self._loop.close()
            raise FaultError(f"cannot be started: {error.strerror}") from error
        self.path, self.alive, self.lines = path, True, self._engine.lines

    def initialize(self) -> None:
        self._answer(self._engine.initialize(), START_SECONDS)

    def configure(self, options: Iterable[tuple[str, str]]) -> None:
        for name, value in options:
            if not (option := self._engine.options.get(name)):
                raise self.fault(f"has no option '{name}'")
            # python-chess would send any word for a switch.
            if option.type == "check" and (value := value.lower()) not in ("true", "false"):
                raise self.fault(f"wants true or false for '{name}'")
            setting = self._engine.configure({option.name: value})
            self._answer(setting, START_SECONDS, "cannot take this option")
        self._answer(self._engine.ping(), START_SECONDS)

    def search(
        self, board: chess.Board, limit: chess.engine.Limit, seconds: float, game: object = None
    ) -> tuple[chess.Move, chess.engine.Score | None]:
        """The move, and the mover's last exact score. A new `game` sends ucinewgame."""
        if board.chess960 and "UCI_Chess960" not in self._engine.options:
            raise InputError(f"{self.path}: it cannot play Chess960, as {board.fen()} needs")
        self.lines.clear()
        # Moves before the last capture or pawn move cannot matter, and take time to send.
        recent = board.copy(stack=board.halfmove_clock)
        played = self._answer(self._engine.play(recent, limit, game=game), seconds)
        if not played.move:
            raise self.fault("gave no move")
        for line in reversed(self.lines):
            if (score := exact_score(line)) is not None:
                return played.move, score
        return played.move, None

    def validate_net_loaded(self, net_paths: Iterable[str]) -> None:
        """Raise FaultError if `lines` report a failure to load a net; many engines then play on."""
        # A path is masked, so that it counts as a mention of the net and never as a failure.
        masks = [re.compile(rf"(?<!\w){re.escape(path)}(?!\w)") for path in net_paths]
        for line in list(self.lines):
            text = line
            for mask in masks:
                text = mask.sub("net", text)
            if _FAILURE.search(text) and _ABOUT_A_NET.search(text):
                self.lines.append(line)  # `fault` quotes the last lines
                raise self.fault("has not loaded its net")

    def _answer(
        self, request: Coroutine[Any, Any, T], seconds: float, refusal: str = "broke the rules"
    ) -> T:
        try:
            return self._loop.run_until_complete(_within(seconds, request))
        except TimeoutError:
            raise self.fault(f"gave no answer within {seconds:.3g} s", hung=True) from None
        except chess.engine.EngineTerminatedError:
            status = self._transport.get_returncode() or 0
            how = f"with status {status}" if status >= 0 else f"by {signal.strsignal(-status)}"
            raise self.fault(f"ended {how}") from None
        except chess.engine.EngineError as error:
            raise self.fault(f"{refusal} ({error})") from None

    def fault(self, what: str, hung: bool = False) -> FaultError:
        """End the engine, and return the error that tells `what` it did and what it last said."""
        self.close()
        lines = list(dict.fromkeys(x for x in reversed(self.lines) if not _ROUTINE.match(x)))[::-1]
        lines = [line for line in lines if "not loaded" in line] or lines[-3:]
        said = " ".join(" / ".join(lines).replace("info string ", "").split())[-500:]
        said = "".join(c if c.isprintable() else "?" for c in said)
        return FaultError(f"{what} and said: {said}" if said else what, hung)

    def end_process(self) -> None:
        """Needs no event loop, so a signal handler may call it during a search."""
        if self.alive:
            end_politely(self._transport.get_extra_info("subprocess"))

    def close(self) -> None:
        if self.alive:
            self.end_process()
            self.alive = False
            if stdin := self._transport.get_pipe_transport(0):
                stdin.close()  # which ends an engine that a script has started elsewhere
            self._loop.run_until_complete(asyncio.wait([self._engine.returncode], timeout=5))
            self._transport.close()
            self._loop.close()


async def _within(seconds: float, request: Awaitable[T]) -> T:
    async with asyncio.timeout(seconds):
        return await request
