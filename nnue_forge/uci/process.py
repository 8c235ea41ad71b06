"""Runs an engine on a list of commands. Engines keep stale nets, so each use is a new process."""

import contextlib
import itertools
import os
import re
import select
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import chess

from nnue_forge.architecture.description import Architecture
from nnue_forge.architecture.tables import loaded_by_release
from nnue_forge.formats.files import read_net
from nnue_forge.formats.net import Net
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import naming
from nnue_forge.uci.options import Options

ANSWER_SECONDS = 20
MAX_OUTPUT_BYTES = 1 << 20  # for each command
GRACE_SECONDS = 2  # to obey `quit`, and again to obey SIGTERM
GAMES_PATH = "/usr/local/games:/usr/games"  # Debian installs engines here, often outside $PATH


def end_politely(process: "subprocess.Popen[Any]") -> None:
    """Send `quit`, then SIGTERM, then SIGKILL. The engine has to lead a process group.

    Stockfish 18 keeps its net in shared memory, which stays behind if it is killed. Signals go to
    the whole group, since the engine may be a script. A signal handler may call this.
    """
    if process.stdin:
        with contextlib.suppress(OSError, ValueError):  # the pipe is full, broken or closed
            os.set_blocking(process.stdin.fileno(), False)
            os.write(process.stdin.fileno(), b"stop\nquit\n")
    with contextlib.suppress(ProcessLookupError, PermissionError):  # the group is gone
        for number in signal.SIGTERM, signal.SIGKILL:
            deadline = time.monotonic() + GRACE_SECONDS
            while time.monotonic() < deadline:
                process.poll()
                os.killpg(process.pid, 0)
                time.sleep(0.005)
            os.killpg(process.pid, number)


def _encode_lines(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))


def _exchange_lines(
    process: "subprocess.Popen[bytes]",
    lines: Sequence[str],
    reply: str,
    reply_count: int,
    timeout_seconds: float,
) -> bytes:
    """Send `lines`, and return the output once it has `reply` `reply_count` times, or ends.

    Writes and reads alternate, so that neither process blocks on a full pipe.
    """
    assert process.stdin and process.stdout
    stdin, stdout = process.stdin.fileno(), process.stdout.fileno()
    unsent, output = _encode_lines(lines), bytearray()
    deadline, token = time.monotonic() + timeout_seconds, reply.encode()
    while reply_count > 0:
        if (remaining_seconds := deadline - time.monotonic()) <= 0:
            raise InputError(f"the engine sent no '{reply}' within {timeout_seconds:.0f} s")
        readable, writable, _ = select.select(
            [stdout], [stdin] if unsent else [], [], remaining_seconds
        )
        if writable:
            try:
                unsent = unsent[os.write(stdin, unsent[: select.PIPE_BUF]) :]
            except BrokenPipeError:
                unsent = b""
        if readable:
            if not (chunk := os.read(stdout, 1 << 16)):
                break
            search_start = max(0, len(output) - len(token) + 1)  # a token may span two chunks
            output += chunk
            reply_count -= output.count(token, search_start)
            if len(output) > MAX_OUTPUT_BYTES * len(lines):
                raise InputError(f"the engine sent {len(output):,} bytes and no '{reply}'")
    return bytes(output)


@dataclass(frozen=True)
class Engine:
    path: Path
    name: str
    option_names: frozenset[str] = frozenset()  # in lower case

    @staticmethod
    def open(command: str) -> "Engine":
        found = shutil.which(f"./{command}" if Path(command).name == command else command)
        if not (found := found or shutil.which(command) or shutil.which(command, path=GAMES_PATH)):
            raise InputError(f"{command}: no such program, or it is not executable")
        path = Path(found).absolute()
        output = Engine(path, command).run([]).stdout
        name = re.search(r"^id name (.+)$", output, re.MULTILINE)
        if not name or "uciok" not in output:
            raise InputError(f"{command}: it does not answer as a UCI engine")
        options = re.findall(r"^option\s+name\s+(.+?)\s+type\s", output, re.MULTILINE)
        return Engine(path, name[1].strip(), frozenset(map(str.lower, options)))

    def has_option(self, name: str) -> bool:
        return name.lower() in self.option_names

    @property
    def is_stockfish(self) -> bool:
        return self.name.startswith("Stockfish")

    @property
    def release(self) -> str:
        """Its version, such as "15.1"; empty for a development version or another engine."""
        release = re.match(r"Stockfish (\d{1,2}(\.\d)?)(\s|$)", self.name)
        return release[1] if release else ""

    def run(
        self, commands: Iterable[str], folder: str | None = None, seconds: float = ANSWER_SECONDS
    ) -> subprocess.CompletedProcess[str]:
        """Send `commands` after `uciok`, and `quit` after each `isready` has its `readyok`.

        The output starts with the reply to `uci`. It is incomplete if the engine has exited.
        """
        try:
            process = subprocess.Popen(
                [self.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=folder,
                process_group=0,
            )
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from error
        lines = list(commands)
        unconfirmed = list(itertools.takewhile(lambda line: line != "isready", lines[::-1]))[::-1]
        confirmed = lines[: len(lines) - len(unconfirmed)]
        with process, naming(self.path):
            try:
                output = _exchange_lines(process, ["uci"], "uciok", 1, ANSWER_SECONDS)
                ready_count = confirmed.count("isready")
                output += _exchange_lines(process, confirmed, "readyok", ready_count, seconds)
                output += process.communicate(_encode_lines([*unconfirmed, "quit"]), seconds)[0]
            except subprocess.TimeoutExpired as error:
                raise InputError(f"the engine did not exit within {seconds:.0f} s") from error
            finally:
                end_politely(process)
        text = output.decode(errors="replace").replace("\r\n", "\n")
        return subprocess.CompletedProcess(process.args, process.returncode, text)

    def run_eval(
        self, options: Options, boards: Sequence[chess.Board]
    ) -> subprocess.CompletedProcess[str]:
        """Send `eval` for each of `boards`. In the output, `readyok` ends each answer."""
        commands = [f"setoption name {name} value {value}" for name, value in options]
        for board in boards:
            commands += [f"position fen {board.fen()}", "eval", "isready"]
        return self.run(commands, seconds=ANSWER_SECONDS + len(boards) / 10)

    def architectures(self) -> list[Architecture]:
        """What the engine loads, main net first. A development version is asked for its net."""
        if rows := loaded_by_release(self.release):
            return rows
        return [self.own_net().arch]

    def own_net(self) -> Net:
        with tempfile.TemporaryDirectory() as folder:
            self.run(["export_net own.nnue"], folder)
            try:
                return read_net(Path(folder, "own.nnue"))
            except InputError as error:
                raise InputError(
                    f"{self.path}: {self.name} does not hand out a net that `nnue info` lists"
                ) from error
