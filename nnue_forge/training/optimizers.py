"""What each optimizer makes of the settings. backends/step.py has the update that all share."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from nnue_forge.backends.step import PARTS, Extras, Part, Step
from nnue_forge.training.settings.optimizer import OptimizerSettings

BASE_BATCH = 16384


def _adamw(s: OptimizerSettings, taken: int, rate: float) -> Step:
    step = Step.adamw(taken, rate, (s.adamw_beta1, s.adamw_beta2), s.adamw_eps)
    return step if s.adamw_bias_correction else step._replace(rate=rate, correction=1.0)


def _ranger(_: OptimizerSettings, taken: int, rate: float) -> Step:
    return Step.radam(taken, rate)


def _rangerlite(s: OptimizerSettings, taken: int, rate: float) -> Step:
    if s.pnm_active:
        return Step.adam_with_pnm(taken, rate, s.pnm_momentum)
    return Step.adamw(taken, rate, epsilon=1e-7)


@dataclass(frozen=True)
class Optimizer:
    step: Callable[[OptimizerSettings, int, float], Step]  # by the steps taken, and the rate
    flags: tuple[str, ...]  # how the names of its own settings begin
    base_rate: float  # the default at BASE_BATCH; docs/performance.md has the measurements
    batch_exponent: float = 0.5
    fine_tuning_share: float = 1 / 16  # of that, from trained weights; the whole undoes them
    lookahead_steps: int = 0
    net_is_slow: bool = False  # Lookahead's slow weights are validated and exported
    relative_decay: bool = False
    whitening: bool = False
    real_rows_share: float = 1  # of the rate, for the transformer's rows that are not virtual


OPTIMIZERS = {
    "adamw": Optimizer(_adamw, ("adamw_",), base_rate=8e-4),
    "whitened": Optimizer(
        _adamw,
        ("adamw_",),
        base_rate=4e-3,
        fine_tuning_share=1 / 80,
        whitening=True,
        real_rows_share=1 / 8,
    ),
    "ranger": Optimizer(_ranger, ("lookahead_",), base_rate=2e-3, lookahead_steps=6),
    "rangerlite": Optimizer(
        _rangerlite,
        ("lookahead_", "pnm_"),
        base_rate=8.75e-4,
        batch_exponent=0,
        fine_tuning_share=1 / 4,
        lookahead_steps=5,
        net_is_slow=True,
        relative_decay=True,
    ),
}


def implied_by(names: Collection[str]) -> dict[str, str]:
    """Given without an optimizer, these settings can only mean nnue-pytorch's default one."""
    own = any(name.startswith(OPTIMIZERS["rangerlite"].flags) for name in names)
    return {"optimizer_name": "rangerlite"} if own and "optimizer_name" not in names else {}


def unused(s: OptimizerSettings) -> list[str]:
    """The settings of other optimizers that are not at their defaults."""
    every = tuple(flag for optimizer in OPTIMIZERS.values() for flag in optimizer.flags)
    return [
        name
        for name, default in vars(OptimizerSettings()).items()
        if name.startswith(every)
        and not name.startswith(OPTIMIZERS[s.optimizer_name].flags)
        and getattr(s, name) != default
    ]


def _decays(s: OptimizerSettings) -> dict[Part, float]:
    ft, virtual = s.ft_weight_decay, s.virtual_ft_weight_decay
    own: dict[Part, float] = {
        "pieces": ft,
        "threats": ft,
        "pairs": ft,
        "virtual": ft if virtual is None else virtual,
        "dense": s.dense_weight_decay,
        "shared": s.factorized_weight_decay,
    }
    return {part: s.weight_decay + own.get(part, 0.0) for part in PARTS}


def extras(s: OptimizerSettings) -> Extras:
    optimizer = OPTIMIZERS[s.optimizer_name]
    return Extras(
        lookahead=optimizer.lookahead_steps > 0,
        pnm=s.pnm_active and "pnm_" in optimizer.flags,
        relative_decay=optimizer.relative_decay and any(_decays(s).values()),
        whitening=optimizer.whitening,
    )


def step_of(s: OptimizerSettings, taken: int, rate: float) -> Step:
    """The optimizer's numbers for the step after `taken` others."""
    optimizer, lookahead = OPTIMIZERS[s.optimizer_name], 0.0
    if optimizer.lookahead_steps:
        period = s.lookahead_steps or optimizer.lookahead_steps
        lookahead = s.lookahead_alpha if (taken + 1) % period == 0 else 0.0
    real = s.ft_lr_mult * optimizer.real_rows_share
    return optimizer.step(s, taken, rate)._replace(
        lookahead=lookahead,
        decays={part: rate * decay for part, decay in _decays(s).items()},
        factors={
            "pieces": real * s.ft_bucket_lr_mult,
            "threats": real * s.threat_lr_mult,
            "pairs": real,
            "virtual": s.ft_lr_mult,
            "ft_bias": s.ft_lr_mult,
        },
    )
