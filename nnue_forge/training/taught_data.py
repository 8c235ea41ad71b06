"""What a stage reads if it has a teacher: positions that are made while it trains."""

import hashlib
import math
from collections.abc import Callable, Iterable
from functools import partial

from nnue_forge.backends.base import Backend
from nnue_forge.data_loader.holdout_history import HoldoutHistory
from nnue_forge.data_loader.stream import BatchStream, Cursor
from nnue_forge.data_loader.walks import PLAY, TaughtPositions, starting_positions
from nnue_forge.features.batch import Batch, Samples
from nnue_forge.features.sets import Features
from nnue_forge.formats.net import Net
from nnue_forge.nets.network import load
from nnue_forge.training.data import StageData, in_batches, stream_features
from nnue_forge.training.evaluators import evaluator_on
from nnue_forge.training.ranks import Ranks
from nnue_forge.training.settings import Settings
from nnue_forge.training.state import RunCounters
from nnue_forge.uci.process import Engine


def teacher_of(settings: Settings) -> Net:
    if settings.teacher_engine:
        return Engine.open(settings.teacher_engine).own_net()
    return load(str(settings.teacher), settings.teacher_arch).quantised()


def digest_of_source(teacher: Net, starts: Samples) -> str:
    digest = hashlib.sha256(repr(PLAY).encode() + starts.tobytes())
    for array in teacher.arrays.values():
        digest.update(array.data)
    return digest.hexdigest()


class TaughtStream:
    """As a BatchStream. The training thread makes each block, with all cores or the device."""

    damaged_chunks = 0

    def __init__(
        self, make: Callable[[int], Samples], size: int, features: Features, cursor: Cursor
    ) -> None:
        self.make, self.size, self.features = make, size, features
        self.cursor, self.waited = cursor, 0.0
        self.block = make(cursor[0])

    def next_batch(self) -> Batch:
        number, offset = self.cursor
        while offset + self.size > len(self.block):
            number, offset = number + 1, 0
            self.block = self.make(number)
        self.cursor = number, offset + self.size
        return Batch.of(self.block[offset : offset + self.size], self.features)

    def close(self) -> None:
        """No thread has to stop."""


class TaughtData:
    """As StageData."""

    positions_a_pass = math.inf

    def __init__(
        self, settings: Settings, ranks: Ranks, history: HoldoutHistory | None = None
    ) -> None:
        self.holdout_history = history or HoldoutHistory()
        self.settings, teacher = settings, teacher_of(settings)
        starts = starting_positions(settings.data)
        self.positions = TaughtPositions(evaluator_on(teacher, ranks.device), starts)
        self._teacher_name = f"{settings.teacher or settings.teacher_engine} ({teacher.arch.name})"
        self.identity = digest_of_source(teacher, starts)
        self._validation = starts[:0]
        if settings.validation_size > 0:  # made now, since only this thread may use the teacher
            self._validation = self.positions.validation_block()[: settings.validation_size]

    def summary(self) -> dict[str, str]:
        starts = ", ".join(self.settings.data) or "the built-in games"
        validation = f"{len(self._validation):,} positions of other games of that play"
        return {
            "Teacher": self._teacher_name,
            "Training": f"its quick play from {len(self.positions.starts):,} positions of {starts}",
            "Validation": validation if len(self._validation) else "none",
        }

    def stream(
        self, backend: Backend, ranks: Ranks, counters: RunCounters, workers: int
    ) -> TaughtStream:
        s = self.settings
        make = partial(
            self.positions.training_block, seed=s.seed or 0, stage=counters.stage, rank=ranks.rank
        )
        size, cursor = s.batch_size // ranks.count, counters.cursor(ranks.rank, ranks.count)
        return TaughtStream(make, size, stream_features(s, backend, counters), cursor)

    def validation_batches(self, backend: Backend) -> Iterable[Batch]:
        return in_batches(self._validation, self.settings, backend)


AnyData = StageData | TaughtData
AnyStream = BatchStream | TaughtStream


def open_data(settings: Settings, ranks: Ranks, history: HoldoutHistory | None = None) -> AnyData:
    if settings.has_teacher:
        return TaughtData(settings, ranks, history)
    return StageData(settings, history)
