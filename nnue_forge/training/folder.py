"""A run's folder, ROOT/lightning_logs/version_N, which one process at a time may hold."""

import errno
import fcntl
import re
from pathlib import Path

from nnue_forge.support.atomic import PARTIAL, writing
from nnue_forge.support.errors import InputError
from nnue_forge.support.text import open_text

RUNS = "lightning_logs"
FINISHED = "training_finished"  # in the root; scripts wait for it
STATUS = "status.txt"  # of one run: "finished" or "unfinished"
LAST_CHECKPOINT, BEST_NET, BEST_RECORD = "last.ckpt", "best.nnue", "best.json"
SETTINGS, METRICS, CHECKPOINTS = "settings.toml", "metrics.csv", "checkpoints"
PARENT = "resumed_from.txt"  # has the name of the version_N beside it that this one continues
STAGE = "stage={}"
SNAPSHOT = re.compile(r"epoch=\d+-step=(\d+)")


def versions_in(folder: Path) -> list[int]:
    names = (re.fullmatch(r"version_(\d+)", path.name) for path in folder.glob("version_*"))
    return sorted(int(name[1]) for name in names if name)


def root_of(checkpoint: Path) -> Path | None:
    """The root, if the checkpoint still lies where its run wrote it."""
    parents = checkpoint.absolute().parents
    return parents[3] if len(parents) > 3 and parents[2].name == RUNS else None


def run_folders(root: Path) -> list[Path]:
    """Oldest first."""
    return [root / RUNS / f"version_{number}" for number in versions_in(root / RUNS)]


def _read_marker(path: Path) -> str | None:
    if not path.exists():
        return None
    with open_text(path, errors="replace") as file:
        return file.readline().strip()


def read_parent_name(run: Path) -> str | None:
    """Return the name of the version_N that `run` continues, if any."""
    return _read_marker(run / PARENT)


def has_finished(run: Path) -> bool:
    """A run of version 0.2.0 has no status of its own, so its root's mark speaks for it."""
    if (status := _read_marker(run / STATUS)) is not None:
        return status == "finished"
    return (run.resolve().parent.parent / FINISHED).exists()


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / CHECKPOINTS
        self.last_checkpoint = self.checkpoints / LAST_CHECKPOINT
        self.best_net = self.checkpoints / BEST_NET
        self.last_net = self.checkpoints / "last.nnue"
        self._lock = (path / ".lock").open("a")  # the system frees it however the process ends
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):  # others: this file system has no locks
                self.close()
                raise InputError(
                    f"{path}: this run is still going on in another process"
                ) from error
        self.checkpoints.mkdir(exist_ok=True)
        for leftover in (*path.glob(PARTIAL), *self.checkpoints.glob(PARTIAL)):
            leftover.unlink()

    @staticmethod
    def create(root: Path) -> "RunFolder":
        (root / RUNS).mkdir(parents=True, exist_ok=True)
        while True:
            path = root / RUNS / f"version_{max(versions_in(root / RUNS), default=-1) + 1}"
            try:
                path.mkdir()
            except FileExistsError:  # another run was quicker
                continue
            return RunFolder(path)

    @staticmethod
    def refuse_if_starting(root: Path) -> None:
        """An error if a run is going on that has no checkpoint yet."""
        for run in run_folders(root):
            if not (run / CHECKPOINTS / LAST_CHECKPOINT).exists():
                RunFolder(run).close()

    def mark(self, finished: bool) -> None:
        with writing(self.path / STATUS) as out:
            out.write(b"finished\n" if finished else b"unfinished\n")
        if finished:
            (self.path.parents[1] / FINISHED).touch()
        else:
            (self.path.parents[1] / FINISHED).unlink(missing_ok=True)

    def note_parent(self, checkpoint: Path) -> None:
        """Record the run that this one continues, which `nnue plot` and `nnue match` follow."""
        parent = checkpoint.resolve().parent.parent
        if parent.parent == self.path.resolve().parent and parent.name != self.path.name:
            (self.path / PARENT).write_text(f"{parent.name}\n")

    def snapshot(self, epoch: int, step: int) -> Path:
        return self.checkpoints / f"epoch={epoch}-step={step}.ckpt"

    def prune(self, keep: int) -> None:
        """Delete the .ckpt of all but the newest snapshots. Their .nnue stay."""
        names = (SNAPSHOT.fullmatch(path.stem) for path in self.checkpoints.glob("*.ckpt"))
        snapshots = sorted((int(name[1]), f"{name[0]}.ckpt") for name in names if name)
        for _, name in snapshots[: max(0, len(snapshots) - keep)] if keep >= 0 else []:
            (self.checkpoints / name).unlink(missing_ok=True)

    def close(self) -> None:
        self._lock.close()
