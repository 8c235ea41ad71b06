"""The loss: |expected points by the net - expected points by the data| ^ power.

    E(x) = (1 + sigmoid((x - offset) / scaling) - sigmoid((-x - offset) / scaling)) / 2

On a GPU each operation here is a launch, so they are few, and the work on the data comes apart.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softshrink

from nnue_forge.architecture.head import SCORE_ONE
from nnue_forge.backends.step import INDEX
from nnue_forge.data_loader.scores import LONGEST_MATE, MATE
from nnue_forge.features.batch import Batch
from nnue_forge.model import Outputs
from nnue_forge.native import LARGEST_BATCH
from nnue_forge.training.settings.loss import LossSettings

LEAST_MATE = MATE - LONGEST_MATE
# Engines overflow when the skip output passes 27.5, and no clipping of weights can prevent that.
# Beyond this margin a penalty pushes it back. It is not part of the reported loss.
SKIP_MARGIN = 20.0
SKIP_PENALTY = 0.01
NOISE_OFFSETS = 1 << 20


class Target(NamedTuple):
    """For each position. A balance is 2 E - 1: the chance of a win less that of a loss."""

    balance: Tensor
    by_score: Tensor
    weight: Tensor | None


class Loss:
    def __init__(self, settings: LossSettings, device: torch.device) -> None:
        s = self.settings = settings

        def curve(unit: float, offset: float, scaling: float) -> tuple[Tensor, Tensor]:
            slopes = torch.tensor([[unit], [-unit]], device=device) / scaling
            return torch.full_like(slopes, -offset / scaling), slopes

        self.net_curve = curve(SCORE_ONE, s.in_offset, s.in_scaling)
        self.data_curve = curve(1, s.out_offset, s.out_scaling)
        # A step's noise is a stretch of this, so there is no generator's state to keep.
        size = NOISE_OFFSETS + LARGEST_BATCH if s.jitter_lambda_sample else 0
        self.noise = torch.randn(size, generator=torch.Generator().manual_seed(0)).to(device)

    @staticmethod
    def _balance(x: Tensor, curve: tuple[Tensor, Tensor]) -> Tensor:
        win, loss = torch.addcmul(*curve, x).sigmoid()
        return win - loss

    def target(self, batch: Batch, step: Tensor) -> Target:
        s, score = self.settings, batch["score"]
        size = score.abs()
        mate = s.tb_remap_base + s.tb_remap_scale * s.tb_remap_decay ** (MATE - size).clamp(min=0)
        score = torch.where(size >= LEAST_MATE, mate.copysign(score), score)
        by_score = self._balance(score, self.data_curve)

        share, jitter, offset = (
            step[INDEX[name]] for name in ("lambda_", "jitter", "noise_offset")
        )
        if len(self.noise):
            places = offset.long() + torch.arange(batch.size, device=score.device)
            share = share + jitter * self.noise[places]
        result = batch["result"]  # negative for a search-tree sample, which has none
        balance = torch.lerp(2 * result - 1, by_score, share.clamp(0, 1)).where(
            result >= 0, by_score
        )
        weight = None
        if s.w1:
            weight = 1 + (2**s.w1 - 1) * (by_score**2 * (1 - by_score**2) / 16) ** s.w2
        return Target(balance, by_score, weight)

    def _errors(self, balance: Tensor, target: Target) -> Tensor:
        s, gap = self.settings, balance - target.balance
        errors = (gap.abs() / 2) ** s.pow_exp
        return errors * (1 + s.qp_asymmetry * (gap > 0)) if s.qp_asymmetry else errors

    def sums(self, value: Tensor, target: Target) -> Tensor:
        """The loss's numerator and denominator, to be added up over several batches."""
        weight = torch.ones_like(value) if target.weight is None else target.weight
        errors = self._errors(self._balance(value, self.net_curve), target)
        return torch.stack([errors @ weight, weight.sum()])

    def gradients(self, outputs: Outputs, target: Target) -> tuple[Tensor, Outputs]:
        """Value focus changes only the gradients, so that losses stay comparable."""
        s, value = self.settings, outputs.value.detach().requires_grad_()
        with torch.enable_grad():
            balance = self._balance(value, self.net_curve)
            errors = self._errors(balance, target)
            loss = trained = _mean(errors, target.weight)
            if s.value_focus_min < 1:
                gap = (balance.detach() - target.by_score).abs() / 2
                focus = (s.value_focus_min + s.value_focus_slope * gap).clamp(max=1)
                trained = _mean(errors, focus if target.weight is None else focus * target.weight)
        d_skip = softshrink(outputs.skip.detach(), SKIP_MARGIN) * (SKIP_PENALTY / len(value))
        return loss.detach(), Outputs(torch.autograd.grad(trained, value)[0], d_skip)


def _mean(x: Tensor, weight: Tensor | None) -> Tensor:
    return x.mean() if weight is None else (x * weight).sum() / weight.sum()
