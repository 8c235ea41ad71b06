"""Where a run stands, and how that is kept in a checkpoint."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from nnue_forge.data_loader.holdout_history import HoldoutHistory
from nnue_forge.data_loader.stream import Cursor
from nnue_forge.nets.files import Stored, require_shapes
from nnue_forge.support.errors import InputError
from nnue_forge.support.flags import declared
from nnue_forge.support.validation import validated
from nnue_forge.training import optimizers
from nnue_forge.training.settings import Settings


@dataclass
class RunCounters:
    """How far a run has come. With the seed, this fixes the schedules and the rest of the data."""

    step: int = 0  # of all stages
    stage: int = 0
    stage_start: int = 0  # the step at which this stage began
    epoch: int = 0  # this stage's completed epochs
    epoch_positions: int = 0  # of the epoch under way
    averaged: int = 0  # epochs in the mean of the weights
    lambda_noise: float = 0.0
    cursors: tuple[Cursor, ...] = ()  # for each rank

    @property
    def stage_step(self) -> int:
        return self.step - self.stage_start

    def cursor(self, rank: int, ranks: int) -> Cursor:
        """With another number of ranks than before, reading goes on from a later block."""
        if len(self.cursors) == ranks:
            return self.cursors[rank]
        return sum(block + 1 for block, _ in self.cursors) // ranks, 0


@dataclass(frozen=True)
class TrainingState:
    settings: Settings
    stages: list[dict[str, Any]]  # the settings that were given for each stage
    place: RunCounters
    data_identity: str
    weights: dict[str, Tensor]  # the checkpoint's own, unless those are a mean, or the slow ones
    exp_avg: dict[str, Tensor]
    exp_avg_sq: dict[str, Tensor]
    slow: dict[str, Tensor]  # Lookahead's weights, if the optimizer has them
    previous_exp_avg: dict[str, Tensor] = field(default_factory=dict)  # likewise, for rangerlite
    fitted_defaults: bool = False  # the default epoch follows the data, and the rate the origin
    holdout_history: HoldoutHistory | None = None  # None up to version 0.4.0

    def to_dict(self) -> dict[str, Any]:
        tables = {"settings": asdict(self.settings), "place": asdict(self.place)}
        history = asdict(self.holdout_history) if self.holdout_history else None
        return vars(self) | tables | {"holdout_history": history}

    @staticmethod
    def of(stored: Stored, path: Path) -> "TrainingState | None":
        """None for a checkpoint that was converted from weights alone."""
        if (content := stored.training) is None:
            return None
        try:
            parts: dict[str, Any] = {
                "settings": Settings(**content["settings"]),
                "place": RunCounters(**content["place"]),
            }
            if (history := content.get("holdout_history")) is not None:
                parts["holdout_history"] = validated(HoldoutHistory, history)
            state = TrainingState(**content | parts)
            for settings in state.settings, *(Settings(**stage) for stage in state.stages):
                for setting in declared(Settings):
                    setting.check(getattr(settings, setting.name))
            *counters, noise, cursors = vars(state.place).values()
            counters += [n for block, offset in cursors for n in (block, offset)]
            sound = all(isinstance(n, int) and 0 <= n < 2**63 for n in counters)
            if not (sound and math.isfinite(noise) and state.place.stage < len(state.stages)):
                raise InputError("its counters are out of range")
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: damaged, or from a newer nnue-forge: {error}") from error
        shapes = {name: tuple(weight.shape) for name, weight in stored.model.tensors().items()}
        extras = optimizers.extras(state.settings)
        for tensors in state.weights, state.exp_avg, state.exp_avg_sq:
            require_shapes(path, tensors, shapes)
        require_shapes(path, state.slow, shapes if extras.lookahead else {})
        require_shapes(path, state.previous_exp_avg, shapes if extras.pnm else {})
        return state
