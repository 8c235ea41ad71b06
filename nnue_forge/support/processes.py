"""Work that is slow in Python, spread over processes."""

import abc
import contextlib
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Generic, NoReturn, TypeVar

from nnue_forge.support.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
Ticket = TypeVar("Ticket")

_TASKS_AHEAD = 16  # for each process: results that may wait for an earlier, slower task


class Job(abc.ABC, Generic[T, R]):
    """The work of a worker process. Each process gets its own copy of the job."""

    @abc.abstractmethod
    def do(self, task: T) -> R: ...

    def close(self) -> None:
        """Called just before the process ends, by a signal handler: `do` may be under way."""


class Workers(Generic[Ticket, T, R]):
    """Processes are started as they are needed. A ticket says what a task was for."""

    def __init__(self, job: Job[T, R], most: int) -> None:
        self.job, self.most = job, most
        self.busy: dict[Connection, Ticket] = {}
        self._processes: dict[Connection, BaseProcess] = {}

    @property
    def free(self) -> int:
        return self.most - len(self.busy)

    def start(self, ticket: Ticket, task: T) -> None:
        pipe = next((pipe for pipe in self._processes if pipe not in self.busy), None)
        pipe = pipe or self._start_process()
        with contextlib.suppress(ConnectionError):  # `finished` reports a worker that has died
            pipe.send(task)
        self.busy[pipe] = ticket

    def finished(self, seconds: float) -> list[tuple[Ticket, R | InputError]]:
        """The results that are ready, after waiting up to `seconds` for the first."""
        ready = wait(list(self.busy), seconds)
        return [(self.busy.pop(pipe), _receive(pipe)) for pipe in list(self.busy) if pipe in ready]

    def close(self) -> None:
        """End the processes. Tasks under way are given up."""
        for process in self._processes.values():
            process.terminate()
        for pipe, process in self._processes.items():
            process.join()
            pipe.close()

    def _start_process(self) -> Connection:
        context = multiprocessing.get_context("spawn")  # torch's threads would not survive a fork
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(self.job, theirs), daemon=True)
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # for the child to inherit
        try:
            process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
        theirs.close()
        self._processes[ours] = process
        return ours


def unless_failed(result: R | InputError) -> R:
    if isinstance(result, InputError):
        raise result
    return result


def spread(
    job: Job[T, R], tasks: Iterable[T], count: int, stopping: Callable[[], bool] = lambda: False
) -> Generator[R, None, None]:
    """Yield the results in order. Once `stopping`, yield the finished ones and drop the rest."""
    numbered, turn = enumerate(tasks), 0
    done: dict[int, R | InputError] = {}
    with contextlib.closing(Workers[int, T, R](job, count)) as workers:
        while not stopping():
            room = min(workers.free, _TASKS_AHEAD * count - len(done))
            for number, task in itertools.islice(numbered, max(0, room)):
                workers.start(number, task)
            if not workers.busy and not done:
                return
            done |= workers.finished(0 if turn in done else 0.1)
            if turn in done and not stopping():
                yield unless_failed(done.pop(turn))
                turn += 1
    # The signal that stops us may have ended a worker too.
    yield from (result for _, result in sorted(done.items()) if not isinstance(result, InputError))


def _receive(pipe: Connection) -> R | InputError:
    try:
        return pipe.recv()
    except (EOFError, ConnectionError):
        return InputError("a worker process was killed; if memory is short, run fewer at once")


def _serve(job: Job[T, R], pipe: Connection) -> None:
    def leave(*_: object) -> NoReturn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        job.close()
        os._exit(0)

    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            signal.pthread_kill(main_thread, signal.SIGTERM)

    main_thread = threading.get_ident()
    os.setpgid(0, 0)  # so that the terminal's signals, Ctrl-Z too, reach only the parent
    signal.signal(signal.SIGTERM, leave)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    threading.Thread(target=leave_with_parent, daemon=True).start()
    try:
        while True:
            task = pipe.recv()
            try:
                pipe.send(job.do(task))
            except InputError as error:
                pipe.send(error)
    except (EOFError, ConnectionError):
        leave()
    finally:
        job.close()
