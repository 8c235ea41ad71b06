import math

import numpy as np
import pytest
import torch

from nnue_forge.backends.step import Step
from nnue_forge.data_loader.validation import sample_positions
from nnue_forge.features.batch import Batch
from nnue_forge.features.sets import HALFKA_V2_HM
from nnue_forge.model import Outputs
from nnue_forge.training.loss import Loss, Target
from nnue_forge.training.settings import Settings

CPU = torch.device("cpu")


def expected_points(x, offset, scaling):
    def sigmoid(z):
        return 1 / (1 + math.exp(-z))

    return (1 + sigmoid((x - offset) / scaling) - sigmoid((-x - offset) / scaling)) / 2


@pytest.mark.parametrize(
    ("score", "counts_as"),
    [
        (0, 0),
        (150, 150),
        (-900, -900),
        (32000, 8000),
        (-31998, -4000 - 4000 * 0.85**2),
        (31754, 31754),
    ],
)
@pytest.mark.parametrize("share", [1.0, 0.7])
def test_the_loss_follows_its_formula(score, counts_as, share):
    samples = sample_positions(1).copy()
    samples["score"], samples["result"] = score, -1
    loss = Loss(Settings(out_scaling=3800.0), CPU)
    found, gradients = loss.gradients(
        Outputs(torch.tensor([0.4]), torch.zeros(1)),
        loss.target(Batch.of(samples, HALFKA_V2_HM), Step(0, 0, 0, lambda_=share).tensor(CPU)),
    )

    def formula(value):
        return (
            abs(
                share * expected_points(counts_as, 270, 3800)
                - expected_points(600 * value, 270, 340)
            )
            ** 2.5
        )

    assert found.item() == pytest.approx(formula(0.4), rel=1e-4)
    assert gradients.value.item() == pytest.approx(
        (formula(0.4001) - formula(0.3999)) / 0.0002, rel=1e-3
    )


def test_only_a_skip_output_near_the_engines_limit_is_pushed_back():
    skip = torch.tensor([-26.0, -19, 0, 19, 26])
    gradients = Loss(Settings(), CPU).gradients(
        Outputs(torch.zeros(5), skip), Target(torch.zeros(5), torch.zeros(5), None)
    )[1]
    assert gradients.skip.sign().tolist() == [-1, 0, 0, 0, 1]


def test_asymmetry_weights_and_value_focus():
    samples = sample_positions(200)
    batch, value = Batch.of(samples, HALFKA_V2_HM), torch.linspace(-1, 1, 200)
    flags = dict(qp_asymmetry=0.5, w1=3.0, w2=0.7, value_focus_min=0.3, value_focus_slope=2.0)
    loss = Loss(Settings(**flags), CPU)
    target = loss.target(batch, Step(0, 0, 0, lambda_=0.6).tensor(CPU))
    found, gradients = loss.gradients(Outputs(value, torch.zeros(200)), target)

    p = np.array([expected_points(score, 270, 380) for score in batch["score"].tolist()])
    wanted = 0.6 * p + 0.4 * batch["result"].numpy()

    def terms(shift):
        q = np.array([expected_points(600 * (v + shift), 270, 340) for v in value.tolist()])
        return q, abs(wanted - q) ** 2.5 * np.where(q > wanted, 1.5, 1)

    q, errors = terms(0)
    weights = 1 + 7 * ((p - 0.5) ** 2 * p * (1 - p)) ** 0.7
    assert found.item() == pytest.approx(np.average(errors, weights=weights), rel=1e-4)
    assert torch.div(*loss.sums(value, target)).item() == pytest.approx(found.item())
    weights *= np.minimum(1, 0.3 + 2 * abs(q - p))
    slopes = (terms(1e-5)[1] - terms(-1e-5)[1]) / 2e-5
    assert gradients.value.numpy() == pytest.approx(
        slopes * weights / weights.sum(), rel=1e-3, abs=1e-8
    )


def test_sample_jitter_has_its_spread():
    samples = sample_positions(5000)
    samples["score"], samples["result"] = 0, 1
    step = Step(0, 0, 0, lambda_=0.5, jitter=0.1, noise_offset=999).tensor(CPU)
    balance = (
        Loss(Settings(jitter_lambda_sample=0.1), CPU)
        .target(Batch.of(samples, HALFKA_V2_HM), step)
        .balance
    )
    assert (balance.mean().item(), balance.std().item()) == pytest.approx((0.5, 0.1), rel=0.04)
