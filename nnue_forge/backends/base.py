"""What every backend does: one training step, or a forward pass, on a batch."""

import abc
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from nnue_forge.architecture.description import Architecture
from nnue_forge.backends.step import Extras, Part, Step, parts_of
from nnue_forge.backends.whitening import whitening_of
from nnue_forge.features.batch import Batch
from nnue_forge.features.sets import Features
from nnue_forge.model import NNUE, Outputs

Tensors = dict[str, Tensor]
LEAST_SPREAD = 1e-7  # of the gradients, which a relative decay is divided by


class Loss(Protocol):
    def target(self, batch: Batch, step: Tensor) -> Any:
        """All that does not depend on the net, so that it can be computed early."""

    def gradients(self, outputs: Outputs, target: Any) -> tuple[Tensor, Outputs]:
        """The loss, and the gradients to train on."""


@dataclass(frozen=True)
class GradientExchange:
    """Between the ranks that share each batch."""

    ranks: int
    add_up: Callable[[Tensor], None]  # in place, with the same bits on all ranks


class Backend(abc.ABC):
    """Trains `model` in place. All backends keep the same state, so a run can switch."""

    name: ClassVar[str]
    # A batch's memory may be reused once this many further steps have been started.
    steps_in_flight: ClassVar[int] = 0

    def __init__(self, model: NNUE, loss: Loss, extras: Extras | None = None) -> None:
        self.model, self.loss, self.extras = model, loss, extras or Extras()
        self.device = model.device
        self.exp_avg, self.exp_avg_sq = self._zeros(), self._zeros()
        self.previous_exp_avg = self._zeros() if self.extras.pnm else {}
        self.slow = self._zeros() if self.extras.lookahead else {}
        for name, slow in self.slow.items():
            slow.copy_(model.weights[name].detach())
        self.whitening = None
        if self.extras.whitening and model.virtual:
            self.whitening = whitening_of(model.arch.features.pieces, self.device)
        self.loss_sum = torch.zeros((), device=self.device)  # steps add to it, without waiting
        self.exchange: GradientExchange | None = None  # set before the first step, or not at all
        self.frozen_names: set[str] = set()  # of the weights with requires_grad=False
        self.is_fallback = False  # True if it replaces a tuned backend that failed to start

    @classmethod
    def features_for(cls, arch: Architecture) -> Features:
        """What its batches have to hold. It takes those of `arch.features` too."""
        return arch.features

    def take_loss(self) -> float:
        """The sum over the steps since the last call. It waits for the device."""
        loss = self.loss_sum.item()
        self.loss_sum.zero_()
        return loss

    def _zeros(self) -> Tensors:
        return {name: self.zeros_like(weight) for name, weight in self.model.tensors().items()}

    def zeros_like(self, weight: Tensor) -> Tensor:
        return torch.zeros_like(weight)

    def states(self) -> dict[str, Tensors]:
        """All that a checkpoint has to keep. Those that the optimizer lacks are empty."""
        return {
            "weights": self.model.tensors(),
            "exp_avg": self.exp_avg,
            "exp_avg_sq": self.exp_avg_sq,
            "previous_exp_avg": self.previous_exp_avg,
            "slow": self.slow,
        }

    def update_frozen_names(self) -> bool:
        """Read requires_grad of all weights, before a step. Return whether any has changed."""
        weights = self.model.weights
        frozen_names = {name for name, weight in weights.items() if not weight.requires_grad}
        for name in (frozen_names - self.frozen_names) & self.slow.keys():
            self.slow[name].copy_(weights[name])  # or Lookahead would still move the weights
        has_changed, self.frozen_names = frozen_names != self.frozen_names, frozen_names
        return has_changed

    def get_parts(self, name: str) -> Iterator[tuple[slice, Part]]:
        """As parts_of, but frozen weights are in the part "frozen"."""
        for rows, part in parts_of(self.model.arch, name):
            yield rows, "frozen" if name in self.frozen_names else part

    def output_gradients(self, outputs: Outputs, target: Any) -> tuple[Tensor, Outputs]:
        """This rank's loss, and its share of the whole batch's gradients."""
        loss, gradients = self.loss.gradients(outputs, target)
        if self.exchange:
            gradients = Outputs(*(gradient / self.exchange.ranks for gradient in gradients))
        return loss, gradients

    def gradient_spread(self, norms: Iterable[Tensor], beta2: Any, correction: Any) -> Tensor:
        """The root of the mean of all exp_avg_sq, once they take in gradients with these norms."""
        before = torch.stack([squares.sum() for squares in self.exp_avg_sq.values()]).sum()
        total = beta2 * before + (1 - beta2) * torch.stack(list(norms)).square().sum()
        count = sum(squares.numel() for squares in self.exp_avg_sq.values())
        return ((total / count).sqrt() * correction).clamp(min=LEAST_SPREAD)

    @abc.abstractmethod
    def wide_layers(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """As NNUE.wide_layers."""

    @abc.abstractmethod
    def forward(self, batch: Batch) -> Outputs:
        """Evaluate a batch that is on the backend's device."""

    @abc.abstractmethod
    def step(self, batch: Batch, step: Step) -> None:
        """Start one step on a batch that is on any device."""

    def refresh(self, names: Collection[str]) -> None:  # noqa: B027
        """Take up changes that were made to these arrays from outside."""

    def busy(self) -> bool:
        """Whether the device still works on steps that were started."""
        return False

    def close(self) -> None:
        """Release the optimizer state, buffers and CUDA graphs. Only `model` stays usable."""
        for state in self.exp_avg, self.exp_avg_sq, self.previous_exp_avg, self.slow:
            state.clear()


def norm(gradient: Tensor) -> Tensor:
    """In float32, also of bfloat16, a stretch at a time."""
    parts = gradient.flatten().split(1 << 22)
    return torch.stack(
        [torch.linalg.vector_norm(part, dtype=torch.float32) for part in parts]
    ).norm()
