"""What one stage of a run reads: its stream of batches, and its validation set."""

import functools
import logging
import math
from collections.abc import Iterable
from dataclasses import replace

from nnue_forge.backends.base import Backend
from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.data_loader.holdout import split
from nnue_forge.data_loader.holdout_history import HELD_OUT_FRACTIONS, HoldoutHistory
from nnue_forge.data_loader.stream import BatchStream, chunk_order
from nnue_forge.data_loader.validation import (
    MOST_COLLECTED_CHUNKS,
    MOST_IN_MEMORY,
    StreamedValidation,
    calibrate_for_validation,
    collect,
    expected_positions,
)
from nnue_forge.features.batch import Batch, Samples
from nnue_forge.features.sets import Features
from nnue_forge.native import Selection, Side
from nnue_forge.training import machine
from nnue_forge.training.ranks import Ranks
from nnue_forge.training.result_only import resolve_result_only_filters
from nnue_forge.training.settings import Settings
from nnue_forge.training.state import RunCounters, TrainingState

log = logging.getLogger("nnue")

# A validation set of up to this many chunks is collected before the banner, for an exact count.
MAX_EAGER_CHUNKS = 64


def stream_features(settings: Settings, backend: Backend, counters: RunCounters) -> Features:
    """Steps without rounding go to `reference`, which needs the host's lists."""
    if counters.stage_step < settings.fake_quant_warmup_steps:
        return backend.model.arch.features
    return backend.features_for(backend.model.arch)


def _validation_batch(settings: Settings) -> int:
    return max(settings.batch_size, 4096)


def in_batches(samples: Samples, settings: Settings, backend: Backend) -> list[Batch]:
    size, features = _validation_batch(settings), backend.features_for(backend.model.arch)
    batches = [Batch.of(samples[at : at + size], features) for at in range(0, len(samples), size)]
    pinned = backend.device.type == "cuda"
    return [replace(b, buffer=b.buffer.pin_memory()) for b in batches] if pinned else batches


def get_holdout_history(state: TrainingState, settings: Settings) -> HoldoutHistory:
    """For a checkpoint of version 0.4.0 or earlier, infer it from the `settings` of the resume."""
    if state.holdout_history:
        return state.holdout_history
    # Version 0.2.0, which has no fitted defaults, held out other games.
    held_out = state.fitted_defaults and state.settings.validation_size > 0
    if held_out and state.settings.validation_paths:
        # Games were held out only if the validation data was a copy of the training data.
        held_out = bool(settings.training_paths) and state.data_identity == (
            DataSet.open(list(dict.fromkeys(settings.training_paths)))
            .select(Selection(Side.training))
            .identity()
        )
    return HoldoutHistory(HELD_OUT_FRACTIONS[0] if held_out else 0.0, legacy_rule=True)


class StageData:
    def __init__(self, settings: Settings, history: HoldoutHistory | None = None) -> None:
        self.settings = settings
        filters = resolve_result_only_filters(DataSet.open(settings.training_paths), settings)
        self.split = split(
            settings.training_paths,
            settings.validation_paths,
            validate=settings.validation_size > 0,
            by_order=settings.second_path_validates,
            filters=filters,
            history=history,
        )
        self.holdout_history = self.split.history
        self.calibration = self.split.training.calibrate(filters)
        self.identity = self.split.training.identity()
        self._validation_calibration = None
        self._validation_positions = 0.0  # that the filters keep
        if validation := self.split.validation:
            filters = resolve_result_only_filters(validation, settings)
            filters = replace(filters, piece_count_skipping=self.calibration.evens_piece_counts)
            self._validation_calibration = calibrate_for_validation(validation, filters)
            self._validation_positions = expected_positions(
                validation, self._validation_calibration
            )

    @property
    def positions_a_pass(self) -> float:
        """About how many training positions the filters keep, without random skipping."""
        kept = self.calibration.kept_per_chunk * len(self.split.training.chunks)
        return kept * (self.settings.random_fen_skipping + 1)

    def summary(self) -> dict[str, str]:
        """Lines for the start of a run."""
        return {
            "Training": self.split.training.describe(show_repeats=not self.settings.data_weights),
            "Validation": self._describe_validation(),
            "Filters": self._describe_filters(),
        }

    def _describe_validation(self) -> str:
        data, size = self.split, self.settings.validation_size
        by_order = self.settings.second_path_validates and not data.held_out
        advice = "; to train on both paths, add --data-weights" if by_order else ""
        if size <= 0:
            return f"none, so the second path goes unused{advice}" if by_order else "none"
        if not data.validation:
            return (
                f"none, since {data.no_validation_reason}; to get a val_loss and a best net, give"
                " other games as --validation-data"
            )
        positions = f"{self._describe_validation_count(data.validation)} positions"
        if data.held_out:
            fraction = data.validation.selection.held_out_fraction
            return f"{positions} of games held out from training ({fraction:.0%} of the games)"
        description = f"{positions} of {data.validation.describe()}"
        unused = 1 - size / self._validation_positions
        if unused < 0.5:
            return description
        return f"{description}, of which {math.floor(100 * unused)}% goes unused{advice}"

    def _describe_validation_count(self, validation: DataSet) -> str:
        chunk_count = len(validation.distinct_chunks())
        available = self._validation_positions * self.split.game_record_fraction
        if not self._streams_validation:
            if chunk_count <= MAX_EAGER_CHUNKS:
                return f"{len(self._collect_validation_samples()):,}"
            available *= min(1, MOST_COLLECTED_CHUNKS / chunk_count)
        return f"about {min(self.settings.validation_size, available):,.0f}"

    @property
    def _streams_validation(self) -> bool:
        return min(self.settings.validation_size, self._validation_positions) > MOST_IN_MEMORY

    def _collect_validation_samples(self) -> Samples:
        data, calibration = self.split.validation, self._validation_calibration
        assert data and calibration
        return collect(data, calibration, self.settings.validation_size)

    def _describe_filters(self) -> str:
        settings, calibration = self.settings, self.calibration
        parts = [f"keep {100 * calibration.kept_share * calibration.pool.boost:.3g}% of positions"]
        if settings.piece_count_skipping is None and "piece_count_skipping" in settings.in_use():
            if calibration.evens_piece_counts:
                parts.append("piece counts are evened out")
            else:
                parts.append("piece-count skipping is off for so little data")
        if calibration.pool.boost > 1:
            parts.append(
                f"a {calibration.pool.boost:.3g}x larger pool stands in for random skipping"
            )
        return "; ".join(parts)

    def stream(
        self, backend: Backend, ranks: Ranks, counters: RunCounters, workers: int
    ) -> BatchStream:
        settings, data = self.settings, self.split.training
        seed = (settings.seed or 0) + (counters.stage << 32)
        order = chunk_order(
            data, self.calibration, seed, settings.data_weights, ranks.rank, ranks.count
        )
        stream = BatchStream(
            *(data, self.calibration, order, settings.batch_size // ranks.count, workers),
            cursor=counters.cursor(ranks.rank, ranks.count),
            hold=backend.steps_in_flight + 2,
            allocate=functools.partial(machine.host_buffer, ranks.device),
            features=stream_features(settings, backend, counters),
        )
        stream.device_busy = backend.busy
        return stream

    def validation_batches(self, backend: Backend) -> Iterable[Batch]:
        """The same batches each time that they are gone through."""
        data, calibration, settings = self.split, self._validation_calibration, self.settings
        if not data.validation or not calibration:
            return []
        size, features = _validation_batch(settings), backend.features_for(backend.model.arch)
        if self._streams_validation:
            return StreamedValidation(
                data.validation, calibration, settings.validation_size, size, features
            )
        samples = self._collect_validation_samples()
        if not len(samples):
            log.warning("no validation position passes the filters, so there will be no val_loss")
        return in_batches(samples, settings, backend)
