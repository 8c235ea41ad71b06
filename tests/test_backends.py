"""The tuned backends against `reference`. Without a GPU, Triton runs in its interpreter."""

import copy
import importlib.util
import os
import subprocess
from dataclasses import replace

import pytest
import torch
from helpers import (
    CROWDED,
    DATA,
    GPU,
    ROOT,
    SAMPLE,
    SMALL_RUN,
    last,
    rough_model,
    samples_of,
    train,
    train_command,
)

from nnue_forge import native
from nnue_forge.architecture.shapes import named
from nnue_forge.backends.base import GradientExchange
from nnue_forge.backends.step import PARTS, Extras, Step
from nnue_forge.data_loader.validation import sample_positions
from nnue_forge.features.batch import Batch
from nnue_forge.model import ALL, LISTED, SPARE, array_of
from nnue_forge.nets.evaluate import evaluate
from nnue_forge.nets.fresh import fresh_model
from nnue_forge.nets.on_device import evaluate_on
from nnue_forge.nets.quantise import to_net
from nnue_forge.training.backend_choice import variants_of
from nnue_forge.training.loss import Loss
from nnue_forge.training.settings import Settings

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
TUNED = ["cpu", pytest.param("triton", marks=needs_triton)]
SAMPLES = sample_positions(20000)
EXAMPLES = ROOT / "examples" / "nets"


def pair(name, model, extras=None):
    """The backend and `reference`, each on a copy of the model."""
    device = torch.device("cuda" if name == "triton" and GPU else "cpu")
    loss = Loss(
        Settings(qp_asymmetry=0.3, w1=2.0, value_focus_min=0.5, jitter_lambda_sample=0.1), device
    )
    kinds = (variants_of(n, device)[0] for n in (name, "reference"))
    return [kind(copy.deepcopy(model).to(device), loss, extras) for kind in kinds]


def one_bucket(samples):
    kings = samples["boards"][:, 2] & samples["boards"][:, 3]
    return samples[kings == (1 << 4 | 1 << 60)]


def assert_same_outputs(tested, reference, batch):
    with torch.no_grad():
        batch = batch.to(tested.device)
        torch.testing.assert_close(
            tested.forward(batch), reference.forward(batch), rtol=2e-6, atol=1e-5
        )


def assert_same_step(name, model, samples, extras=None):
    """Every weight of every state is compared. For that, epsilon is so large that the update is
    smooth in the gradient, where Adam's first step would have only its sign."""
    batch = Batch.of(samples, model.arch.features)
    tested, reference = pair(name, model, extras)
    assert_same_outputs(tested, reference, batch)
    step = Step(1.0, 1.0, 1.0, 0.5, 0.5, lambda_=0.8, jitter=0.1, noise_offset=77)
    if extras:
        decays = {
            part: (1 + i) * (1e-5 if extras.relative_decay else 0.01)
            for i, part in enumerate(PARTS)
        }
        factors = {part: 1 / (1 + i) for i, part in enumerate(PARTS)}
        step = step._replace(
            lookahead=0.7 * extras.lookahead, pnm=0.6 * extras.pnm, decays=decays, factors=factors
        )
    for backend in tested, reference:
        backend.step(batch, step)
    assert tested.loss_sum.item() == pytest.approx(reference.loss_sum.item(), rel=1e-4)
    # Gradients travel as bfloat16, and the interpreter cuts that off where a device rounds it.
    tolerance = 0.03 if name == "triton" and not GPU else 0.012
    live = torch.from_numpy(model.arch.features.native.live()).bool()
    for key, gradient in reference.exp_avg.items():
        layer = reference.exp_avg[array_of(key)]
        assert (tested.exp_avg[key] - gradient).norm() <= tolerance * max(
            gradient.norm(), layer.norm()
        ), key
        allowed = 2 * tolerance * max(gradient.abs().max(), layer.abs().max())
        rows = live if key in LISTED else ALL  # only `reference` decays rows that are never active
        for kind, state in reference.states().items():
            if key in state and key not in SPARE:
                found, expected = tested.states()[kind][key][rows], state[key][rows]
                if kind == "exp_avg_sq":
                    found, expected = found.sqrt(), expected.sqrt()
                slack = 1e-3 if extras and extras.relative_decay else 1e-6
                assert (
                    (found - expected).abs() <= allowed + slack * expected.abs() + 1e-9
                ).all(), (key, kind)
    for key, array in model.arch.arrays.items():
        assert tested.model.quantised(key).abs().max() <= array.limit
    assert_same_outputs(tested, type(reference)(tested.model, tested.loss), batch)


@pytest.mark.parametrize("name", TUNED)
@pytest.mark.parametrize(
    ("width", "virtual", "samples"),
    [(128, True, SAMPLES[:333]), (256, False, SAMPLES[:1]), (128, True, one_bucket(SAMPLES)[:601])],
    ids=["odd", "single", "one bucket"],
)
def test_a_step_equals_the_reference(name, width, virtual, samples):
    arch = replace(named("sf17-small"), width=width)
    assert_same_step(
        name, rough_model(arch, virtual), samples, Extras(lookahead=True) if virtual else None
    )


@pytest.mark.parametrize("name", TUNED)
@pytest.mark.parametrize(
    "arch",
    [
        "sf12,l1=32",
        "sf14,l1=48,l2=7,l3=9",
        "sf14.1,l1=32,features=HalfKA",
        "sf15,l1=32,features=PP_3Wide+HalfKP",
        "sf15,l1=160,features=PP_3Wide+Chess768",
        "sf18,l1=32",
        "sf19,l1=32",
        "sf19,l1=32,l2=40,l3=20,features=PP_3Wide",
        "sfnnv18,l1=16,features=K32Q2",
        "sfnnv20,l1=32,features=PP_3Wide+K32H3",
        "single,l1=48,features=Chess768+PP_3Wide",
        "float-stack,l1=32",
        f"{EXAMPLES}/renegade.toml,l1=16",
        f"{EXAMPLES}/alexandria.toml,l1=32",
        f"{EXAMPLES}/stormphrax7.toml,l1=32",
        f"{DATA}/ten-buckets.toml,l1=32,features=Custom+PP_3Wide",
    ],
)
def test_every_design_and_feature_set_takes_the_step_of_the_reference(name, arch):
    size = 12 if name == "triton" and not GPU else 700
    assert_same_step(name, rough_model(named(arch), True), SAMPLES[:size])


@pytest.mark.parametrize("name", TUNED)
def test_rangerlite_takes_the_step_of_the_reference(name):
    model = rough_model(named("sf19,l1=32,features=PP_3Wide+HalfKAv2_hm"), True)
    assert_same_step(name, model, SAMPLES[:20], Extras(True, True, True))


@pytest.mark.parametrize("name", TUNED)
@pytest.mark.parametrize("arch", ["sfnnv18,l1=16,features=K32Q2", "sf12,l1=16"])
def test_whitening_takes_the_step_of_the_reference(name, arch):
    assert_same_step(name, rough_model(named(arch), True), SAMPLES[:20], Extras(whitening=True))


@needs_triton
def test_the_shipped_tile_sizes_take_the_step_of_the_reference(monkeypatch):
    """The interpreter otherwise has larger ones, which it gets through sooner."""
    from nnue_forge.backends.triton import tiles

    monkeypatch.setattr(tiles, "INTERPRETER_TILES", tiles.TILES)
    arch = named("sf19,l1=128,features=PP_3Wide+Chess768")
    assert_same_step("triton", rough_model(arch, False), SAMPLES[:70])


@pytest.mark.parametrize("name", TUNED)
def test_rows_that_many_positions_share_and_positions_with_very_many_or_no_rows(name):
    fens = [CROWDED] + ["8/8/4k3/8/8/8/P6P/4K3 w"] * 3 + ["8/8/4k3/8/8/3P4/4P3/4K3 b"] * 150
    samples = samples_of(fens)
    model = rough_model(named("sf18,l1=32,features=Full_Threats_18+PP_3Wide"), True)
    assert_same_step(name, model, samples)
    assert_same_step(name, model, samples[1:2])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("arch", "size"),
    [
        ("sf15.1", 16384),
        ("sf16", 1024),
        ("sf16.1", 10007),
        ("sf17", 16384),
        ("sf17-small", 131072),
        ("sf12", 16384),
        ("sf14", 5000),
        ("sf14.1", 5000),
        ("sf15", 5000),
        ("sf18", 16384),
        ("sf19", 32768),
        ("sfnnv20", 32768),
        ("single", 16384),
        ("float-stack", 16384),
        ("integer-stack", 5000),
    ],
)
def test_a_step_equals_the_reference_at_full_size(arch, size):
    samples = SAMPLES.take(range(size), mode="wrap")
    assert_same_step("triton", rough_model(named(arch), True), samples)


@pytest.mark.parametrize("name", [*TUNED, "reference"])
@pytest.mark.parametrize("arch", ["sf12,l1=32", "sf17,l1=32", "sf19,l1=32"])
def test_a_backend_gives_the_engines_integers(name, arch):
    model = rough_model(named(arch), True)
    found = evaluate_on(pair(name, model)[0], SAMPLES[:40])
    expected = evaluate(to_net(model, ""), SAMPLES[:40])
    assert (found.psqt == expected.psqt).all() and (found.positional == expected.positional).all()


def losses(backend, steps, size):
    history = []
    for step in range(steps):
        batch = Batch.of(SAMPLES[step % 4 * size :][:size], backend.model.arch.features)
        backend.step(batch, Step.adamw(step, 2e-3))
        history.append(backend.loss_sum.item())
        backend.loss_sum.zero_()
    return history


@pytest.mark.parametrize("name", TUNED)
def test_a_short_run_follows_the_reference(name):
    steps = 6 if name == "triton" and not GPU else 24
    found, expected = (
        losses(b, steps, 256)
        for b in pair(name, fresh_model(named("sf17,l1=64,features=Chess768"), False))
    )
    assert found == pytest.approx(expected, rel=0.05) and found[4] < found[0]


@pytest.mark.parametrize("name", [*TUNED, "reference"])
@pytest.mark.parametrize(
    ("arch", "half"), [("sf17,l1=16", 150), ("sfnnv20,l1=16,features=PP_3Wide+Chess768", 5)]
)
def test_two_ranks_make_the_update_of_one(name, arch, half):
    model = rough_model(named(arch), True)
    whole, *halves = (pair(name, model)[0] for _ in range(3))
    # The ranks take turns. The first is run twice: to hear its gradients, and then with the sums.
    listener, sent, sums = pair(name, model)[0], [], []

    def second_rank(tensor):
        tensor += sent.pop(0)
        sums.append(tensor.clone())

    listener.exchange = GradientExchange(2, lambda tensor: sent.append(tensor.clone()))
    halves[1].exchange = GradientExchange(2, second_rank)
    halves[0].exchange = GradientExchange(2, lambda tensor: tensor.copy_(sums.pop(0)))
    turns = (listener, 0, 1), (halves[1], 1, 2), (halves[0], 0, 1), (whole, 0, 2)
    for backend, start, end in turns:
        backend.loss = Loss(Settings(), backend.device)
        backend.step(
            Batch.of(SAMPLES[start * half : end * half], model.arch.features), Step.adamw(0, 1e-3)
        )
    for key, expected in whole.exp_avg.items():
        scale = max(expected.norm(), whole.exp_avg[key.removesuffix("_shared")].norm())
        tolerance = 1e-4 if name == "reference" else 0.015
        assert (halves[0].exp_avg[key] - expected).norm() <= tolerance * scale, key
        assert torch.equal(halves[0].model.weights[key], halves[1].model.weights[key])


@pytest.mark.gpu
def test_two_ranks_share_a_gpu_over_gloo(tmp_path):
    flags = (
        "--accelerator",
        "cuda",
        "--gpus",
        "0,0",
        "--process-group-backend",
        "gloo",
        "--max-epochs",
        3,
    )
    command = train_command(
        SAMPLE, *SMALL_RUN, *flags, "--network-save-period", 3, "--default-root-dir", tmp_path
    )
    output = subprocess.check_output(command, text=True)
    assert "Backend:    triton" in output and "of 2 ranks" in output and "Finished" in output


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ["sf15.1", "sf19"])
def test_gpu_steps_repeat_bit_for_bit(arch):
    backends = [pair("triton", rough_model(named(arch), True))[0] for _ in range(2)]
    assert losses(backends[0], 40, 5000) == losses(backends[1], 40, 5000)
    for name, weight in backends[0].model.tensors().items():
        assert torch.equal(weight, backends[1].model.weights[name])


@pytest.mark.gpu
def test_a_gpu_run_resumes_exactly_and_moves_between_devices(tmp_path):
    flags = SAMPLE, *SMALL_RUN, "--accelerator", "cuda", "--arch", "sf15.1"
    assert "triton" in train(*flags, "--max-epochs", 8, "--default-root-dir", tmp_path / "whole")
    train(*flags, "--max-epochs", 3, "--default-root-dir", tmp_path / "cut")
    train("--resume-from-checkpoint", last(tmp_path / "cut"), "--max-epochs", 8, "--num-workers", 3)
    assert (
        last(tmp_path / "cut", "last.nnue").read_bytes()
        == last(tmp_path / "whole", "last.nnue").read_bytes()
    )
    for epochs, accelerator, backend in (9, "cpu", "cpu"), (10, "cuda", "triton"):
        resume = "--resume-from-checkpoint", last(tmp_path / "cut"), "--max-epochs", epochs
        assert f"Backend:    {backend}" in train(*resume, "--accelerator", accelerator)


def test_every_instruction_set_and_thread_count_of_the_loader_gives_the_same_net(
    small_run, tmp_path
):
    for workers, isa in enumerate(native.instruction_sets(), 1):
        flags = (
            "--max-epochs",
            3,
            "--lr",
            2e-3,
            "--num-workers",
            workers,
            "--default-root-dir",
            tmp_path,
        )
        output = subprocess.check_output(
            train_command(SAMPLE, *SMALL_RUN, *flags), env=os.environ | {"NNUE_ISA": isa}
        )
        assert f", {isa})".encode() in output
        assert last(tmp_path, "last.nnue").read_bytes() == (small_run / "last.nnue").read_bytes()
