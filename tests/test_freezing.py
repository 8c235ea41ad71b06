"""Weights with requires_grad=False, or with a rate factor of 0, stay bit for bit."""

import pytest
import torch
from helpers import GPU, rough_model

from nnue_forge.architecture.shapes import named
from nnue_forge.data_loader.validation import sample_positions
from nnue_forge.features.batch import Batch
from nnue_forge.nets.saturation import prevent_saturation
from nnue_forge.training import optimizers
from nnue_forge.training.backend_choice import variants_of
from nnue_forge.training.loss import Loss
from nnue_forge.training.settings import Settings

ARCH = named("sf19,l1=16,features=PP_3Wide+Chess768")
BATCH = Batch.of(sample_positions(8), ARCH.features)
TRANSFORMER = {"ft", "ft_shared", "ft_bias", "psqt", "psqt_shared", "listed", "listed_psqt"}
BACKENDS = ["reference", "cpu", "triton"]


def create_backend(name, settings):
    if name == "triton":
        pytest.importorskip("triton")
    device = torch.device("cuda" if name == "triton" and GPU else "cpu")
    model = rough_model(ARCH).to(device)
    for weight in model.tensors().values():
        weight *= 0.25  # so that no clipping moves a weight
    backend_class = variants_of(name, device)[0]
    return backend_class(model, Loss(settings, device), optimizers.extras(settings))


def find_changed_weights(backend, settings, step_index):
    before = {name: weight.clone() for name, weight in backend.model.tensors().items()}
    backend.step(BATCH, optimizers.step_of(settings, step_index, 1e-4))
    return {
        name for name, weight in backend.model.tensors().items() if (weight != before[name]).any()
    }


@pytest.mark.parametrize("name", BACKENDS)
def test_ft_lr_mult_0_freezes_the_whole_transformer(name):
    settings = Settings(ft_lr_mult=0, weight_decay=0.1)
    backend = create_backend(name, settings)
    assert find_changed_weights(backend, settings, 0) == set(backend.model.weights) - TRANSFORMER


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize("optimizer_name", ["whitened", "ranger"])
def test_requires_grad_freezes_and_unfreezes_weights_between_steps(name, optimizer_name):
    settings = Settings(optimizer_name=optimizer_name, weight_decay=100, lookahead_steps=2)
    backend = create_backend(name, settings)
    names = set(backend.model.weights)
    # With only `ft` trained, no input of the CPU's autograd function requires a gradient.
    for step_index, frozen_names in enumerate([names - {"ft"}, {"ft", "listed", "fc1"}]):
        for weight_name, weight in backend.model.weights.items():
            weight.requires_grad_(weight_name not in frozen_names)
        assert find_changed_weights(backend, settings, step_index) == names - frozen_names
        assert backend.exp_avg["ft"].any()
        assert not any(backend.model.weights[key].requires_grad for key in frozen_names)


def test_the_saturation_guard_leaves_frozen_weights_unchanged():
    model = rough_model(named("sf15.1,l1=32"))
    model.weights["fc1"].data.fill_(1.9)
    model.weights["fc1"].requires_grad_(False)
    assert "fc1" not in prevent_saturation(model) and (model.weights["fc1"] == 1.9).all()
    model.weights["fc1"].requires_grad_(True)
    assert "fc1" in prevent_saturation(model) and (model.weights["fc1"] < 1.9).any()
