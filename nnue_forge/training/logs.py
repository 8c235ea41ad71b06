"""The run's own logger: metrics.csv and TensorBoard. A full disk costs the log, not the run."""

import contextlib
import csv
import logging
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger
from torch.utils.tensorboard import SummaryWriter

from nnue_forge.support.atomic import writing
from nnue_forge.support.errors import InputError
from nnue_forge.support.text import open_text
from nnue_forge.training.best import FINAL_LAMBDA_LOSS
from nnue_forge.training.folder import METRICS

log = logging.getLogger("nnue")

COLUMNS = (
    *("epoch", "step", "train_loss", "train_loss_epoch", "val_loss"),
    *("lr", "positions_per_second", "data_wait", FINAL_LAMBDA_LOSS),
)


def _read_rows(path: Path, last_step: int) -> list[list[str]]:
    """Return the complete rows up to `last_step`, padded for columns that an older file lacks."""
    if not path.exists():
        return []
    with open_text(path, errors="replace") as file:
        header, *rows = list(filter(None, csv.reader(file))) or [[]]
    return [
        row + [""] * (len(COLUMNS) - len(row))
        for row in rows
        if len(row) == len(header) > 1 and row[1].isdigit() and int(row[1]) <= last_step
    ]


class RunLogger(Logger):
    """Lightning's CSVLogger would delete the earlier rows of a run that resumes in its folder."""

    def __init__(self, folder: Path, step: int) -> None:
        """Entries after `step` are dropped: those steps were lost, and will be taken again."""
        super().__init__()
        self.path = folder / METRICS
        purge_step = step + 1 if self.path.exists() else None
        rows = _read_rows(self.path, step)
        self._complained = False
        self.guarded(self._begin, "".join(",".join(row) + "\n" for row in (COLUMNS, *rows)))
        self._cleanup = contextlib.ExitStack()
        self.board = SummaryWriter(
            str(self._get_utf8_path(folder)), purge_step=purge_step, flush_secs=20
        )

    def _get_utf8_path(self, directory: Path) -> Path:
        """TensorBoard accepts only UTF-8 paths, so any other gets a temporary symbolic link."""
        if str(directory).isprintable():
            return directory
        link = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()), directory.name)
        link.symlink_to(directory.absolute())
        return link

    @property
    def name(self) -> str:
        return self.path.parents[1].name

    @property
    def version(self) -> str:
        return self.path.parent.name

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    @property
    def experiment(self) -> SummaryWriter:
        return self.board

    def guarded(self, write: Callable[..., None], *arguments: Any) -> None:
        try:
            write(*arguments)
        except (OSError, InputError) as error:
            if not self._complained:
                log.warning(f"{self.path.parent}: cannot write the logs: {error}")
            self._complained = True

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Nothing is written: the hyperparameters are in settings.toml."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.guarded(self._append, metrics, step or 0)

    def _begin(self, text: str) -> None:
        with writing(self.path) as out:
            out.write(text.encode())

    def _append(self, metrics: Mapping[str, float], step: int) -> None:
        """TensorBoard gets all metrics, and the table those that it has a column for."""
        cells = {name: f"{metrics[name]:.7g}" for name in COLUMNS[2:] if name in metrics}
        if cells and "epoch" in metrics:
            row = {"epoch": int(metrics["epoch"]), "step": step, **cells}
            with self.path.open("a") as out:
                csv.DictWriter(out, COLUMNS, lineterminator="\n").writerow(row)
        for name, value in metrics.items():
            self.board.add_scalar(name, value, step)

    def close(self) -> None:
        with contextlib.suppress(OSError), self._cleanup:
            self.board.close()
