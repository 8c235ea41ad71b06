"""The banner that precedes each stage: its data, and the part of each schedule that it will run."""

import logging
import math

import torch

from nnue_forge.support.flags import flag_of
from nnue_forge.training import machine, optimizers, schedules
from nnue_forge.training.module import NNUEModule
from nnue_forge.training.recipes import Stage
from nnue_forge.training.settings import Settings
from nnue_forge.training.state import RunCounters
from nnue_forge.training.taught_data import AnyData

log = logging.getLogger("nnue")

THEIR_OPTIMIZER = "; for a rate that was tuned with nnue-pytorch, add --optimizer-name rangerlite"


def _count_stage_steps(module: NNUEModule) -> int | None:
    """Return the stage's step count at its end, or None if it has no max_epochs."""
    settings, counters = module.settings, module.counters
    if settings.max_epochs is None:
        return None
    if module.finished:
        return counters.stage_step
    later_epochs = settings.max_epochs - counters.epoch - 1
    return counters.stage_step + module.steps_left() + later_epochs * settings.steps_per_epoch


def _get_counters_at(s: Settings, step: int) -> RunCounters:
    epoch, epoch_step = divmod(step, s.steps_per_epoch)
    return RunCounters(step, epoch=epoch, epoch_positions=epoch_step * s.batch_size)


def _describe_optimizer(s: Settings) -> str:
    text = f"{s.optimizer_name}, rate {s.lr:g}"
    if s.lr == schedules.default_rate(s):
        text += " (for a trained net)" if s.resume_from_model else " (by the batch size)"
    if s.one_cycle_steps:
        return f"{text}, in one cycle of {s.one_cycle_steps:,} steps"
    if s.lr_schedule != "step":
        text += f", {s.lr_schedule} to {s.final_lr:g}"
    else:
        period = "an epoch" if s.gamma_period == 1 else f"every {s.gamma_period} epochs"
        text += f", times {s.gamma:g} {period}"
    return f"{text}, to 0 over the last {s.anneal:.0%}" if s.anneal else text


def _describe_warmup(s: Settings, step_count: int | None) -> str:
    """Return an empty string if there is no warm-up."""
    if not (warmup_steps := schedules.count_warmup_steps(s)):
        return ""
    text = f"{warmup_steps:,} steps"
    if not step_count or step_count >= max(warmup_steps, s.one_cycle_steps):
        return text
    last_rate = schedules.learning_rate(s, _get_counters_at(s, step_count - 1))
    phase = "warm-up" if step_count < warmup_steps else "cycle"
    return (
        f"{text}; training ends within the {phase}, after {step_count:,} steps,"
        f" at rate {last_rate:.3g}"
    )


def _sample_lambda_schedule(s: Settings, step_count: int | None) -> list[float]:
    """Return lambda at the start, at the cycle's peak if training reaches it, and at the end."""
    end = max(0, s.lambda_schedule_steps) if step_count is None else step_count
    peak = math.ceil(s.lambda_cycle_warmup_pct * s.lambda_schedule_steps)
    steps = [0, peak, end] if s.lambda_cycle_delta and peak < end else [0, end]
    values = [schedules.steady_lambda(s, _get_counters_at(s, step)) for step in steps]
    values = [round(min(1, max(0, value)), 6) for value in values]
    return values if len(set(values)) > 1 else values[:1]


def _describe_target(s: Settings, step_count: int | None) -> str:
    if s.has_teacher:
        return "the teacher's score"
    lambdas = _sample_lambda_schedule(s, step_count)
    score, result = (
        " to ".join(f"{x:.4g}" for x in weights) for weights in (lambdas, [1 - x for x in lambdas])
    )
    text = f"{score} of the score (lambda), {result} of the result (bullet's WDL)"
    if schedules.has_lambda_schedule(s) and step_count and step_count < s.lambda_schedule_steps:
        text += f"; training ends within lambda's schedule of {s.lambda_schedule_steps:,} steps"
    if s.jitter_lambda_batch or s.jitter_lambda_sample:
        text += "; with jitter"
    return text


def _describe_validation_period(s: Settings) -> str:
    if (period := s.check_val_every_n_epoch) == 1:
        return ""
    if s.max_epochs is None:
        return f"; every {period:,} epochs"
    if s.max_epochs <= period:
        return "; only after the last epoch"
    return f"; every {period:,} epochs, and after the last"


def log_run_config(module: NNUEModule, given: list[Stage], workers: int, data: AnyData) -> None:
    stages, own = len(given), given[module.counters.stage]
    bare_rate = "lr" in own and "optimizer_name" not in own
    s, backend, arch = module.settings, module.backend, module.model.arch
    length = "until stopped" if s.max_epochs is None else f"{s.max_epochs:,} epochs"
    step_count = _count_stage_steps(module)
    device = machine.describe(backend.device)
    if module.ranks.count > 1:
        device += f", the first of {module.ranks.count} ranks"
    lines = {
        "Stage": f"{module.counters.stage + 1} of {stages}" if stages > 1 else "",
        "Device": device,
        "Backend": f"{backend.name}; {torch.get_num_threads()} threads, {workers} loader workers",
        "Network": f"{arch.name} ({s.features}, {arch.outline}), for {arch.loaded_by}",
        **data.summary(),
        "Length": f"{length}, {s.steps_per_epoch:,} steps of {s.batch_size:,} positions an epoch",
        "Optimizer": _describe_optimizer(s) + (THEIR_OPTIMIZER if bare_rate else ""),
        "Warm-up": _describe_warmup(s, step_count),
        "Target": _describe_target(s, step_count),
        "Seed": str(s.seed),
    }
    if not lines["Validation"].startswith("none"):
        lines["Validation"] += _describe_validation_period(s)
    log.info("\n".join(f"{name + ':':12}{text}" for name, text in lines.items() if text))
    for name in filter(own.__contains__, optimizers.unused(s)):
        log.warning(f"{flag_of(name)} has no effect with --optimizer-name {s.optimizer_name}")
    if backend.extras.whitening and not backend.whitening:
        log.warning("only virtual rows are whitened, and this net has none; add ^ to --features")
    unrounded_end = min(s.fake_quant_warmup_steps, math.inf if step_count is None else step_count)
    if (steps := unrounded_end - module.counters.stage_step) > 0 and backend.name != "reference":
        log.warning(
            f"the {backend.name} backend always rounds, so the much slower reference backend takes"
            f" the next {steps:,} steps; --fake-quant-warmup-steps 0 avoids that"
        )
