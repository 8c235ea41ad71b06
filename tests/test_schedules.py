"""Schedules and optimizers against torch's own, or against values worked out from the formulas."""

import numpy as np
import pytest
import torch

from nnue_forge.architecture.shapes import named
from nnue_forge.backends.reference import ReferenceBackend
from nnue_forge.nets.fresh import fresh_model
from nnue_forge.training.loss import Loss
from nnue_forge.training.optimizers import extras
from nnue_forge.training.schedules import learning_rate, next_step, steady_lambda
from nnue_forge.training.settings import Settings
from nnue_forge.training.state import RunCounters


def place(step, settings):
    epoch, within = divmod(step, settings.steps_per_epoch)
    return RunCounters(step=step, epoch=epoch, epoch_positions=within * settings.batch_size)


def settings(**flags):
    return Settings(**dict(batch_size=10, epoch_size=100, lr=1e-3, seed=3, warmup_steps=0) | flags)


def test_one_cycle_is_torchs():
    s = settings(one_cycle_steps=50)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    theirs = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 1e-3, 50, pct_start=0.2, div_factor=25, final_div_factor=50, cycle_momentum=False
    )
    for step in range(50):
        assert learning_rate(s, place(step, s)) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()
    assert learning_rate(s, place(999, s)) == pytest.approx(1e-3 / 1250)


@pytest.mark.parametrize(
    ("step", "rate"), [(0, 0.25), (3, 1), (9, 1), (10, 0.5), (20, 0.25), (35, 0.125 / 4)]
)
def test_warm_up_gamma_and_annealing(step, rate):
    s = settings(warmup_steps=4, gamma=0.5, anneal=0.5, max_epochs=4)
    assert learning_rate(s, place(step, s)) == pytest.approx(1e-3 * rate)


@pytest.mark.parametrize(
    ("flags", "values"),
    [
        (dict(lambda_=0.7), {0: 0.7, 99: 0.7}),
        (dict(start_lambda=0.0, end_lambda=0.5, max_epochs=4), {0: 0, 10: 0.125, 39: 0.4875}),
        (dict(start_lambda=1.0, end_lambda=0.5, lambda_schedule_steps=20), {10: 0.75, 70: 0.5}),
        (
            dict(lambda_cycle_delta=-0.4, lambda_schedule_steps=100),
            {0: 1, 10: 0.9, 30: 0.6, 65: 0.8, 100: 1},
        ),
        (
            dict(lambda_cycle_delta=-0.4, lambda_schedule_steps=10, lambda_cycle_warmup_pct=1.0),
            {5: 0.8, 50: 0.6},
        ),
    ],
)
def test_lambda_over_time(flags, values):
    s = settings(**flags)
    assert {step: steady_lambda(s, place(step, s)) for step in values} == pytest.approx(values)


def test_batch_jitter_has_its_spread_and_memory():
    s, where, noise = (
        settings(lambda_=0.5, jitter_lambda_batch=0.1, jitter_decay_lambda_batch=0.8),
        RunCounters(),
        [],
    )
    for where.step in range(10000):
        noise.append(next_step(s, where).lambda_ - 0.5)
    assert np.std(noise) == pytest.approx(0.1, rel=0.05)
    assert np.corrcoef(noise[1:], noise[:-1])[0, 1] == pytest.approx(0.8, abs=0.02)


def test_jitter_may_follow_the_cycle():
    s = settings(jitter_lambda_sample=0.2, lambda_cycle_jitter=True, lambda_schedule_steps=100)
    assert [next_step(s, place(n, s)).jitter for n in (0, 15, 30, 100)] == pytest.approx(
        [0, 0.1, 0.2, 0]
    )


@pytest.mark.parametrize("optimizer", ["adamw", "ranger"])
@pytest.mark.parametrize(
    ("name", "decay"), [("psqt_shared", 1), ("fc1", 2), ("fc0_shared", 3), ("fc1_bias", 0)]
)
def test_the_update_is_torchs(optimizer, name, decay):
    decays = dict(ft_weight_decay=1.0, dense_weight_decay=2.0, factorized_weight_decay=3.0)
    s = settings(optimizer_name=optimizer, gamma=1.0, **decays)
    model = fresh_model(named("sf17-small"))
    backend = ReferenceBackend(model, Loss(s, torch.device("cpu")), extras(s))
    ours = backend.model.weights[name]
    ours.data += 0.1
    backend.slow.get(name, ours.data).copy_(ours.data)
    theirs, slow = torch.nn.Parameter(ours.detach().clone()), ours.detach().clone()
    if optimizer == "adamw":
        torchs, size = torch.optim.AdamW([theirs], 1e-3, weight_decay=decay), 1e-7
    else:
        torchs = torch.optim.RAdam(
            [theirs], 1e-3, eps=1e-7, weight_decay=decay, decoupled_weight_decay=True
        )
        size = 1e-2
    rng = np.random.default_rng(0)
    for step in range(37):
        theirs.grad = torch.from_numpy(rng.normal(size, size, ours.shape)).float()
        ours.grad = theirs.grad.clone()
        torchs.step()
        if optimizer == "ranger" and step % 6 == 5:
            slow = (slow + theirs.detach()) / 2
            theirs.data.copy_(slow)
        backend.update(next_step(s, place(step, s)))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-6)
