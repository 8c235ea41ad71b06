"""A backend that miscomputes is noticed, and training falls back by steps."""

import logging

import pytest
import torch
from helpers import GPU, SAMPLE, SMALL_RUN, last, nnue, refusal, rough_model, train
from torch.overrides import TorchFunctionMode

from nnue_forge.architecture.shapes import named
from nnue_forge.backends.check import MismatchError
from nnue_forge.backends.cpu import CpuBackend
from nnue_forge.backends.step import Step
from nnue_forge.data_loader.validation import sample_positions
from nnue_forge.features.batch import Batch
from nnue_forge.nets.files import load
from nnue_forge.training import backend_choice, machine
from nnue_forge.training.backend_choice import self_check, start_backend
from nnue_forge.training.loss import Loss
from nnue_forge.training.settings import Settings

LOSS = Loss(Settings(), torch.device("cpu"))


class WrongForward(CpuBackend):
    def refresh(self, names):
        super().refresh(names)
        self.tables["ft"][31, :, 3] += 3 * ("ft" in names)


class WrongGradient(CpuBackend):
    def update(self, step):
        self.table_gradients["ft"][31] = 0
        super().update(step)


class WrongUpdate(CpuBackend):
    def update(self, step):
        super().update(step._replace(rate=step.rate * 1.3))


class FailsToBuild(CpuBackend):
    def forward(self, batch):
        raise RuntimeError("no compiler\nand more")


@pytest.mark.parametrize("wrong", [WrongForward, WrongGradient, WrongUpdate])
def test_the_self_check_notices(small_run, wrong):
    self_check(CpuBackend(load(small_run / "last.ckpt").model, LOSS))
    with pytest.raises(MismatchError):
        self_check(wrong(load(small_run / "last.ckpt").model, LOSS))


@pytest.mark.parametrize("wrong", [WrongGradient, FailsToBuild])
def test_a_wrong_backend_gives_way_unless_it_was_named(tmp_path, monkeypatch, wrong):
    monkeypatch.setattr(backend_choice, "CpuBackend", wrong)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    flags = SAMPLE, *SMALL_RUN, "--max-epochs", 1, "--default-root-dir", tmp_path
    output = train(*flags)
    assert "the cpu backend does not work on cpu" in output and "Backend:    reference" in output
    assert "does not work on cpu" in refusal(train, *flags, "--backend", "cpu")
    with pytest.raises(SystemExit) as doctor:
        nnue("doctor")
    assert "cpu: FAILED" in doctor.value.printed


def test_a_backend_that_goes_wrong_later_stops_the_run(tmp_path, monkeypatch):
    class Decays(CpuBackend):
        steps = 0

        def step(self, batch, step):
            super().step(batch, step)
            self.steps += 1
            self.tables["ft"][:] += self.steps > 15

    monkeypatch.setattr(backend_choice, "CpuBackend", Decays)
    flags = "--max-epochs", 9, "--network-save-period", 1, "--default-root-dir", tmp_path
    assert "begun to miscompute" in refusal(train, SAMPLE, *SMALL_RUN, *flags)
    assert load(last(tmp_path)).training["place"]["step"] == 10


def test_doctor_checks_the_threat_kernels(monkeypatch):
    class WrongThreats(CpuBackend):
        def update(self, step):
            self.table_gradients.get("listed", torch.zeros(1))[:] = 0
            super().update(step)

    monkeypatch.setattr(backend_choice, "CpuBackend", WrongThreats)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(SystemExit) as doctor:
        nnue("doctor")
    assert "OK for pieces" in doctor.value.printed and "FAILED for threats" in doctor.value.printed


def fails_to_capture(phase):
    raise RuntimeError("operation not permitted when stream is capturing")


def keeps_its_first_batch(phase):
    """A graph in which a value was fixed when it was captured."""
    batch = phase.args[0].buffer
    first = batch.clone()
    return lambda: (batch.copy_(first), phase())


def does_nothing(phase):
    return lambda: None


@pytest.mark.skipif(GPU, reason="it stands in for a GPU's graphs")
@pytest.mark.parametrize("capture", [fails_to_capture, keeps_its_first_batch, does_nothing])
def test_a_faulty_graph_gives_way_to_the_same_kernels_without_one(monkeypatch, caplog, capture):
    triton = pytest.importorskip("nnue_forge.backends.triton.backend")
    monkeypatch.setattr(triton.TritonBackend, "capture_on", staticmethod(lambda _: capture))
    monkeypatch.setattr(backend_choice, "CHECKED_POSITIONS", 8)
    monkeypatch.setattr(logging.getLogger("nnue"), "handlers", [caplog.handler])
    arch = named("single,l1=16")
    backend = start_backend("triton", rough_model(arch, False), LOSS)
    assert backend.name == "triton" and "CUDA graph" in caplog.text

    expected = CpuBackend(rough_model(arch, False), LOSS)
    for samples in sample_positions(16).reshape(2, 8):
        for each in backend, expected:
            each.step(Batch.of(samples, arch.features), Step.adamw(0, 0.0))
    assert backend.loss_sum.item() == pytest.approx(expected.loss_sum.item(), rel=1e-4)


class TF32(TorchFunctionMode):
    """Matrix products see 11 bits of each factor, as they do on a GPU where that is switched on."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ in ("linear", "matmul", "mm", "bmm"):
            cut = [
                x + ((x.detach().view(torch.int32) + 0x1000 & -0x2000).view(x.dtype) - x.detach())
                for x in arguments[:2]
            ]
            arguments = *cut, *arguments[2:]
        return function(*arguments, **options or {})


@pytest.mark.parametrize("arch", ["sf17-small", "sf19,l1=32", "single"])
def test_tf32_changes_no_evaluation_of_the_reference(arch):
    model = rough_model(named(arch))
    batch = Batch.of(sample_positions(500), model.arch.features)
    with TF32():
        found = model(batch).value
        self_check(CpuBackend(model, LOSS))
    assert torch.equal(found, model(batch).value)


def test_a_card_that_torch_has_no_kernels_for_gets_one_line(monkeypatch):
    def ones(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (6, 1))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "GTX 1080")
    with pytest.raises(
        machine.MachineError, match=r"GTX 1080.*install a build of torch with sm_61"
    ):
        machine.claim(Settings(), torch.device("cuda", 0))


@pytest.mark.skipif(GPU, reason="a Mac has no CUDA device")
def test_a_mac_trains_on_the_native_backend(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert machine.choose_devices(Settings()) == [torch.device("cpu")]
    assert machine.choose_devices(Settings(accelerator="mps")) == [torch.device("mps")]
