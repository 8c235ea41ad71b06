"""The rate and lambda, as pure functions of the settings and of how far the run has come."""

import math
import random

from nnue_forge.backends.step import Step
from nnue_forge.training.loss import NOISE_OFFSETS
from nnue_forge.training.optimizers import BASE_BATCH, OPTIMIZERS, step_of
from nnue_forge.training.settings import Settings
from nnue_forge.training.state import RunCounters


def default_rate(settings: Settings) -> float:
    optimizer = OPTIMIZERS[settings.optimizer_name]
    rate = optimizer.base_rate * (settings.batch_size / BASE_BATCH) ** optimizer.batch_exponent
    if settings.resume_from_model:
        rate *= optimizer.fine_tuning_share
    return float(f"{rate:.3g}")


def _cosine(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2


def _share_done(s: Settings, counters: RunCounters) -> float:
    steps = counters.epoch * s.steps_per_epoch + counters.epoch_positions / s.batch_size
    return min(1, steps / (s.max_epochs * s.steps_per_epoch)) if s.max_epochs else 0


def _rate_of_epoch(s: Settings, peak: float, epoch: int) -> float:
    if s.lr_schedule == "step":
        return peak * s.gamma ** (epoch // s.gamma_period)
    # As in bullet, the first epoch is below the peak already, and the last has the final rate.
    share, final = min(1, (epoch + 1) / (s.max_epochs or 1)), s.final_lr or 0.0
    if s.lr_schedule == "exponential":
        return peak ** (1 - share) * final**share
    return (
        _cosine(peak, final, share) if s.lr_schedule == "cosine" else peak + share * (final - peak)
    )


def count_warmup_steps(s: Settings) -> int:
    """Return the number of steps over which the learning rate rises."""
    if s.one_cycle_steps:
        return round(s.one_cycle_warmup_pct * s.one_cycle_steps)
    return 0 if s.optimizer_name == "ranger" else s.warmup_steps  # RAdam warms up by itself


def learning_rate(s: Settings, counters: RunCounters) -> float:
    peak, n = default_rate(s) if s.lr is None else s.lr, counters.stage_step
    if s.one_cycle_steps:
        first, last = peak / s.one_cycle_start_div, s.one_cycle_steps - 1
        top = s.one_cycle_warmup_pct * s.one_cycle_steps - 1
        if n <= top:
            return _cosine(first, peak, n / top if top else 1)
        share = (n - top) / (last - top) if n < last else 1
        return _cosine(peak, first / s.one_cycle_final_div, share)
    rate = _rate_of_epoch(s, peak, counters.epoch)
    if n < count_warmup_steps(s):
        linear = s.warmup_shape == "linear"
        rate *= (n + 1) / s.warmup_steps if linear else 1 / (s.warmup_steps - n)
    return rate * min(1, (1 - _share_done(s, counters)) / s.anneal) if s.anneal else rate


def _bump(s: Settings, n: int) -> float:
    """The lambda cycle after n steps: from 0 up to 1, and back."""
    length = s.lambda_schedule_steps
    top = s.lambda_cycle_warmup_pct * length
    if n >= length:
        return float(s.lambda_cycle_warmup_pct == 1 and length > 0)
    return _cosine(0, 1, n / top) if n < top else _cosine(1, 0, (n - top) / (length - top))


def steady_lambda(s: Settings, counters: RunCounters) -> float:
    """Without noise, as validation uses it."""
    value, n = s.lambda_, counters.stage_step
    if s.start_lambda is not None and s.end_lambda is not None:
        length = s.lambda_schedule_steps
        share = min(1, n / length) if length > 0 else _share_done(s, counters)
        value = s.start_lambda + (s.end_lambda - s.start_lambda) * share
    return value + s.lambda_cycle_delta * _bump(s, n)


def has_lambda_schedule(s: Settings) -> bool:
    """Return whether a ramp or a cycle changes the lambda of val_loss. A teacher has no results."""
    return not s.has_teacher and (s.start_lambda != s.end_lambda or s.lambda_cycle_delta != 0)


def final_lambda(s: Settings) -> float:
    return s.lambda_ if s.end_lambda is None else s.end_lambda


def next_step(s: Settings, counters: RunCounters, rank: int = 0) -> Step:
    """The numbers for the step after `counters`. It moves their lambda noise on."""
    n = counters.stage_step
    value, jitter, offset = steady_lambda(s, counters), 0.0, 0
    if s.jitter_lambda_batch or s.jitter_lambda_sample:
        memory, key = s.jitter_decay_lambda_batch, f"{s.seed} {counters.step}"
        fresh = s.jitter_lambda_batch * math.sqrt(1 - memory**2) * random.Random(key).gauss()
        counters.lambda_noise = memory * counters.lambda_noise + fresh
        strength = _bump(s, n) if s.lambda_cycle_jitter and s.lambda_schedule_steps > 0 else 1
        value, jitter = value + strength * counters.lambda_noise, strength * s.jitter_lambda_sample
        offset = int(random.Random(f"{key} {rank}").random() * NOISE_OFFSETS)
    step = step_of(s, n, learning_rate(s, counters))
    return step._replace(lambda_=value, jitter=jitter, noise_offset=offset)
