"""The edge of every command: flag spelling, messages, and one line for any bad input."""

import argparse
import contextlib
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

from nnue_forge.support.errors import InputError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}; see {self.prog} --help\n")


def dashed(arguments: Sequence[str] | None) -> list[str]:
    """In a flag's name, _ and - are the same."""
    result = list(sys.argv[1:] if arguments is None else arguments)
    for i, argument in enumerate(result):
        if argument == "--":
            break
        if argument.startswith("--"):
            name, equals, value = argument.partition("=")
            result[i] = name.replace("_", "-") + equals + value
    return result


class _Messages(logging.Handler):
    """Writes above any progress bar. A closed terminal or a full disk does not end a run."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        warning = record.levelno >= logging.WARNING
        stream = sys.stderr if warning or self.name == "quiet" else sys.stdout
        with contextlib.suppress(OSError):
            prefix = "warning: " if warning else ""
            tqdm.write(prefix + record.getMessage(), stream)
            stream.flush()


def _out_of_memory(error: Exception) -> bool:
    text = str(error)
    return (
        isinstance(error, MemoryError) or "out of memory" in text or "can't allocate memory" in text
    )


@contextlib.contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    """SIGTERM and SIGHUP unwind the command, so that it saves its work and ends its engines."""

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a closing terminal may send it twice
        raise KeyboardInterrupt

    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    for number, handler in before.items():
        if handler != signal.SIG_IGN:  # as SIGHUP is under nohup
            signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def edge(notes_to_stderr: bool = False) -> Iterator[None]:
    """With `notes_to_stderr`, standard output holds only the command's result."""
    log, handler = logging.getLogger("nnue"), _Messages()
    handler.name = "quiet" if notes_to_stderr else ""
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    try:
        with sigterm_as_ctrl_c():
            yield
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # the reader has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename or 'output'}: {error.strerror or error}")
    except (MemoryError, RuntimeError) as error:
        if not _out_of_memory(error):
            raise
        sys.exit(
            "error: too little memory on the device; lower --batch-size, or take a smaller --arch"
        )
