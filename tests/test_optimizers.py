"""rangerlite against nnue-pytorch's own, bullet's AdamW against its formula, and rates by part."""

import json
import math

import numpy as np
import pytest
import torch
from helpers import ROOT, SAMPLE, SMALL_RUN, VECTORS, last, refusal, train

from nnue_forge.architecture.shapes import named
from nnue_forge.backends.reference import ReferenceBackend
from nnue_forge.backends.whitening import whitening_of
from nnue_forge.data_loader.validation import sample_positions
from nnue_forge.features.batch import Batch
from nnue_forge.model import NNUE, Outputs, weight_shapes
from nnue_forge.nets.files import load
from nnue_forge.training import optimizers
from nnue_forge.training.loss import Loss
from nnue_forge.training.recipes import read_recipe
from nnue_forge.training.schedules import learning_rate, next_step
from nnue_forge.training.settings import Settings
from nnue_forge.training.state import RunCounters

CPU = torch.device("cpu")
TINY = named("sf19,l1=16,l2=4,l3=4,features=PP_3Wide+Chess768")
DECAYS = dict(ft_weight_decay=2e-3, dense_weight_decay=1e-3, factorized_weight_decay=3e-3)

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def drawn(seed, size):
    """The same numbers on every platform."""
    rng, shapes = np.random.default_rng(seed), weight_shapes(TINY, True)
    return {
        k: torch.from_numpy(size * (rng.random(shapes[k]) - 0.4)).float() for k in sorted(shapes)
    }


def after_steps(settings, steps):
    model = NNUE(TINY, drawn(0, 0.1))
    backend = ReferenceBackend(model, Loss(settings, CPU), optimizers.extras(settings))
    for step in range(steps):
        for name, gradient in drawn(1 + step, 1e-3).items():
            model.weights[name].grad = gradient
        backend.update(next_step(settings, RunCounters(step)))
    return model.tensors()


@pytest.mark.parametrize("pnm", [True, False])
def test_rangerlite_follows_nnue_pytorchs_over_100_steps_with_decay(pnm):
    """The file has the first weights of each tensor, from running 9f72946 on the same gradients."""
    recorded = json.loads((VECTORS / "rangerlite.json").read_text())[str(pnm)]
    settings = Settings(
        optimizer_name="rangerlite", lr=1e-3, epoch_size=10**9, pnm_active=pnm, **DECAYS
    )
    for name, weight in after_steps(settings, 100).items():
        assert weight.flatten()[:4].tolist() == pytest.approx(recorded[name], abs=2e-6), name


def test_bullets_recipe_takes_its_steps():
    settings = Settings(**read_recipe(ROOT / "recipes" / "bullet-simple.toml")[0])
    for name, found in after_steps(settings, 5).items():
        weight, mean, square = drawn(0, 0.1)[name], 0, 0
        for step in range(5):
            gradient = drawn(1 + step, 1e-3)[name]
            mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
            weight = weight * (1 - 0.01 * 1e-3) - 1e-3 * mean / (square.sqrt() + 1e-8)
        torch.testing.assert_close(found, weight, rtol=0, atol=2e-7)


def test_bullets_recipe_has_its_loss_and_its_result_weight():
    settings = Settings(**read_recipe(ROOT / "recipes" / "bullet-simple.toml")[0])
    batch, loss = Batch.of(sample_positions(300), TINY.features), Loss(settings, CPU)
    y, step = torch.linspace(-2, 2, 300), next_step(settings, RunCounters()).tensor(CPU)
    found, _ = loss.gradients(Outputs(y * 400 / 600, 0 * y), loss.target(batch, step))
    target = 0.75 * batch["result"] + 0.25 * torch.sigmoid(batch["score"] / 400)
    assert found.item() == pytest.approx((y.sigmoid() - target).square().mean().item(), rel=1e-4)
    assert "not both" in refusal(train, SAMPLE, "--wdl", 0.3, "--lambda", 0.3)


@pytest.mark.parametrize(
    ("flags", "rates"),
    [
        (dict(gamma=0.1, gamma_period=18), {1: 1, 18: 1, 19: 0.1, 37: 0.01}),
        (dict(lr_schedule="linear", final_lr=0.2), {10: 0.8, 40: 0.2}),
        (dict(lr_schedule="exponential", final_lr=0.01), {20: 0.1, 40: 0.01}),
        (dict(lr_schedule="cosine", final_lr=0.2), {10: 0.6 + 0.2 * math.sqrt(2), 40: 0.2}),
        (dict(warmup_steps=8, warmup_shape="reciprocal"), {1: 1 / 8}),
    ],
)
def test_bullets_schedules_by_superbatch(flags, rates):
    settings = Settings(lr=1.0, max_epochs=40, epoch_size=16384, **flags)
    found = {j: learning_rate(settings, RunCounters(epoch=j - 1)) for j in rates}
    assert found == pytest.approx(rates)


def test_each_part_has_its_rate_and_decay():
    plain = dict(lr=1e-3, epoch_size=10**9)
    start, whole = drawn(0, 0.1), after_steps(Settings(**plain), 1)
    found = after_steps(
        Settings(**plain, ft_lr_mult=0.5, ft_bucket_lr_mult=0.5, threat_lr_mult=0), 1
    )
    for name, factor in dict(
        ft=0.25, psqt=0.25, ft_shared=0.5, listed=0.5, ft_bias=0.5, fc0=1
    ).items():
        torch.testing.assert_close(
            found[name] - start[name], factor * (whole[name] - start[name]), rtol=0, atol=2e-8
        )
    found = after_steps(Settings(**plain, ft_weight_decay=50, virtual_ft_weight_decay=20), 1)
    for name, decay in dict(ft=0.05, listed=0.05, ft_shared=0.02, ft_bias=0).items():
        torch.testing.assert_close(found[name], whole[name] - decay * start[name])


def test_whitening_leaves_the_inputs_of_games_nearly_uncorrelated():
    features = named("sf15.1").features
    batch = Batch.of(sample_positions(40000)[-8000:], features)
    rows, starts = batch.piece_rows()
    inputs = torch.zeros(len(starts), 704)
    inputs[torch.bucketize(torch.arange(len(rows)), starts, right=True) - 1, rows % 704] = 1

    def largest_variance(x):
        return torch.linalg.eigvalsh(x.T @ x / len(x))[-1]

    whitened = inputs @ whitening_of(features.pieces, CPU).of_gradient.T
    assert largest_variance(inputs / (inputs.mean(0) + 1e-3).sqrt()) > 15
    assert 1 < largest_variance(whitened) < 4


def test_a_search_tree_sample_is_trained_on_its_score_alone():
    samples = sample_positions(50).copy()
    samples["result"] = -3
    settings = Settings(lambda_=0.0, epoch_size=1)
    step = next_step(settings, RunCounters()).tensor(CPU)
    target = Loss(settings, CPU).target(Batch.of(samples, TINY.features), step)
    assert torch.equal(target.balance, target.by_score)


def test_rangerlite_exports_its_slow_weights_and_resumes_exactly():
    flags = (
        SAMPLE,
        *SMALL_RUN,
        "--epoch-size",
        7168,
        "--pnm-momentum",
        0.5,
        "--dense-weight-decay",
        1e-4,
    )
    assert "rangerlite" in train(*flags, "--max-epochs", 2, "--default-root-dir", "whole")
    train(*flags, "--max-epochs", 1)
    stored = load(last("logs"))
    assert torch.equal(stored.model.weights["fc1"], stored.training["slow"]["fc1"])
    assert not torch.equal(stored.model.weights["fc1"], stored.training["weights"]["fc1"])
    train("--resume-from-checkpoint", last("logs"), "--max-epochs", 2)
    assert last("logs", "last.nnue").read_bytes() == last("whole", "last.nnue").read_bytes()


def test_another_optimizers_flag_is_not_passed_over_in_silence():
    flags = SAMPLE, *SMALL_RUN, "--max-epochs", 0
    assert "--pnm-momentum has no effect" in train(
        *flags, "--optimizer-name", "adamw", "--pnm-momentum", 2
    )
    assert "add --optimizer-name rangerlite" in train(*flags, "--lr", 1e-3)


def test_the_warm_up_rounds_nothing_on_any_backend():
    flags = SAMPLE, *SMALL_RUN, "--max-epochs", 1, "--epoch-size", 2048
    weights = []
    for backend, steps in ("cpu", 2), ("reference", 2), ("reference", 0):
        train(*flags, "--backend", backend, "--fake-quant-warmup-steps", steps)
        weights.append(load(last("logs")).model.weights["fc1"])
    assert torch.equal(weights[0], weights[1]) and not torch.equal(weights[1], weights[2])
