"""Starting and ending a GPU backend. CUDA, NCCL and graphs are mocked unless a test is `gpu`."""

import contextlib
import gc
import os
import subprocess
import sysconfig
import weakref
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from helpers import GPU, SAMPLE, SMALL_RUN, nnue, refusal, rough_model, train, train_command
from pytorch_lightning import Callback

import nnue_forge
from nnue_forge.architecture.shapes import named
from nnue_forge.backends.cpu import CpuBackend
from nnue_forge.backends.step import Step
from nnue_forge.data_loader.validation import sample_positions
from nnue_forge.features.batch import Batch
from nnue_forge.training import backend_choice, machine, progress, ranks
from nnue_forge.training.loss import Loss
from nnue_forge.training.settings import Settings

triton_backend = pytest.importorskip("nnue_forge.backends.triton.backend")
graph = pytest.importorskip("nnue_forge.backends.triton.graph")

LOSS = Loss(Settings(), torch.device("cpu"))
without_gpu = pytest.mark.skipif(GPU, reason="it mocks the GPU")


@pytest.fixture
def disabled_garbage_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@without_gpu
def test_close_and_self_check_free_graphs_without_garbage_collection(
    monkeypatch, disabled_garbage_collector
):
    live_graphs, capture_count = weakref.WeakSet(), 0

    def capture(phase):
        nonlocal capture_count
        capture_count += 1
        live_graphs.add(mock_graph := lambda: phase())
        return mock_graph

    monkeypatch.setattr(triton_backend.TritonBackend, "capture_on", staticmethod(lambda _: capture))
    monkeypatch.setattr(backend_choice, "CHECKED_POSITIONS", 4)
    monkeypatch.setattr(backend_choice, "CHECKED_BATCHES", 2)
    arch = named("single,l1=16")
    backend = backend_choice.start_backend("triton", rough_model(arch, False), LOSS)
    assert capture_count == 1 and not live_graphs

    backend.step(Batch.of(sample_positions(4), arch.features), Step.adamw(0, 1e-3))
    assert len(live_graphs) == 1
    moment = weakref.ref(backend.exp_avg["ft"])
    backend.close()
    assert not live_graphs and moment() is None


def test_only_the_backend_of_the_current_stage_is_alive(tmp_path, disabled_garbage_collector):
    backends, live_counts = weakref.WeakSet(), []

    class CountBackends(Callback):
        def on_train_start(self, trainer, module):
            backends.add(module.backend)
            live_counts.append(len(backends))

    recipe = tmp_path / "recipe.toml"
    recipe.write_text("[[stage]]\nmax_epochs = 1\n" * 3)
    nnue_forge.train(
        SAMPLE,
        config=recipe,
        callbacks=CountBackends(),
        arch="single,l1=16",
        epoch_size=1024,
        batch_size=1024,
        default_root_dir=str(tmp_path),
    )
    assert live_counts == [1, 1, 1]


def test_a_failed_capture_restores_the_stream_and_the_garbage_collector(monkeypatch):
    state = SimpleNamespace(stream="main", collector_enabled=None)

    @contextlib.contextmanager
    def use_stream(stream):
        previous, state.stream = state.stream, stream
        try:
            yield
        finally:
            state.stream = previous

    @contextlib.contextmanager
    def fail_to_end_capture(*_, **__):
        state.stream = "capture"
        yield
        raise RuntimeError("operation failed due to a previous error during capture")

    monkeypatch.setattr(torch.cuda, "CUDAGraph", object)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: state.stream)
    monkeypatch.setattr(torch.cuda, "stream", use_stream)
    monkeypatch.setattr(torch.cuda, "graph", fail_to_end_capture)
    with pytest.raises(RuntimeError, match="during capture"):
        graph.CapturedPhase(lambda: setattr(state, "collector_enabled", gc.isenabled()))
    assert state.stream == "main" and state.collector_enabled is False and gc.isenabled()


@pytest.mark.gpu
def test_a_step_that_cannot_be_captured_trains_like_a_captured_one():
    class SynchronizingLoss(Loss):
        def gradients(self, outputs, target):
            outputs.value.sum().item()
            return super().gradients(outputs, target)

    arch, device = named("sf19,l1=128"), torch.device("cuda")
    stream, weights = torch.cuda.current_stream(), []
    for loss_class, is_captured in (SynchronizingLoss, False), (Loss, True):
        model, loss = rough_model(arch).to(device), loss_class(Settings(), device)
        with contextlib.closing(backend_choice.start_backend("triton", model, loss)) as backend:
            for index, samples in enumerate(sample_positions(4000).reshape(4, -1)):
                backend.step(Batch.of(samples, arch.features), Step.adamw(index, 1e-3))
            assert isinstance(backend.phases[0], graph.CapturedPhase) == is_captured
        assert torch.cuda.current_stream() == stream
        assert torch.randn(4, device=device).isfinite().all()
        weights.append(model.tensors())
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    "detail",
    [
        "Error while creating shared memory segment /dev/shm/nccl-x (size 9637888)",
        "socketStartConnect: Connect to 192.0.2.1<50001> failed : Connection refused",
        "Bootstrap : no socket interface found",
    ],
)
def test_an_nccl_error_keeps_its_message(monkeypatch, detail):
    def fail(*_):
        raise dist.DistBackendError(f"NCCL error in: NCCLUtils.cpp:77\nLast error:\n{detail}")

    monkeypatch.setattr(dist, "all_reduce", fail)
    with pytest.raises(machine.MachineError) as raised:
        ranks.Ranks(torch.device("cpu"), rank=1, count=2).gather(1)
    assert detail in str(raised.value) and "\n" not in str(raised.value)


def test_a_closed_connection_is_a_lost_rank(monkeypatch):
    def fail(*_):
        raise RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer [::1]:4")

    monkeypatch.setattr(dist, "all_reduce", fail)
    with pytest.raises(ranks.RankLostError):
        ranks.Ranks(torch.device("cpu"), count=2).gather(1)


def test_a_wrong_network_interface_is_named(tmp_path):
    flags = SAMPLE, *SMALL_RUN, "--devices", 2, "--default-root-dir", tmp_path
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "absent0"}
    result = subprocess.run(
        train_command(*flags), env=environment, capture_output=True, text=True, timeout=120
    )
    assert result.returncode and "absent0" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (("--gpus", "0,0"), "--gpus 0,0: 2 ranks would share 1 GPU"),
        (("--gpus", "0,1,1"), "3 ranks would share 2 GPU"),
        (("--accelerator", "cuda", "--devices", 3), "3 ranks need as many GPUs, but CUDA finds 2"),
    ],
)
def test_more_ranks_than_gpus_are_refused_at_the_start(monkeypatch, tmp_path, flags, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert expected in refusal(train, SAMPLE, *flags, "--default-root-dir", tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() > 1, reason="needs exactly one GPU")
def test_torchrun_with_more_ranks_than_gpus_is_refused(tmp_path):
    python, *script = train_command(SAMPLE, "--arch", "single", "--default-root-dir", tmp_path)
    launcher = "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2"
    result = subprocess.run([python, *launcher, *script], capture_output=True, text=True)
    assert result.returncode and "2 ranks would share 1 GPU" in result.stderr


@without_gpu
@pytest.mark.parametrize(
    ("missing", "expected"), [("compiler", "apt install gcc`"), ("header", "-dev`")]
)
def test_a_run_and_doctor_name_the_missing_build_tool(monkeypatch, tmp_path, missing, expected):
    def fail_to_build(*_, **__):
        raise subprocess.CalledProcessError(1, "gcc")

    monkeypatch.setattr(triton_backend.TritonBackend, "launch", fail_to_build)
    monkeypatch.setattr("nnue_forge.cli.doctor.CHECKED", {"pieces": "single,l1=16"})
    if missing == "compiler":
        monkeypatch.delenv("CC", raising=False)
        monkeypatch.setenv("PATH", str(tmp_path))
    else:
        monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    flags = SAMPLE, *SMALL_RUN, "--backend", "triton", "--default-root-dir", tmp_path
    assert expected in refusal(train, *flags)
    with pytest.raises(SystemExit) as doctor:
        nnue("doctor")
    assert expected in doctor.value.printed


@pytest.mark.parametrize("is_fallback", [True, False])
def test_a_fallback_stays_in_view(monkeypatch, tmp_path, is_fallback):
    class BrokenBackend(CpuBackend):
        def forward(self, batch):
            raise RuntimeError("broken")

    bar_labels, create_bar = [], progress.tqdm.__init__

    def record_label(self, *arguments, **options):
        bar_labels.extend(filter(None, [options.get("desc")]))
        create_bar(self, *arguments, **options)

    monkeypatch.setattr(progress.tqdm, "__init__", record_label)
    monkeypatch.setattr(backend_choice, "CpuBackend", BrokenBackend)
    flags = "--max-epochs", 2, "--epoch-size", 1024, "--default-root-dir", tmp_path
    output = train(SAMPLE, *SMALL_RUN, *flags, "--backend", "auto" if is_fallback else "reference")
    suffix = " (slow reference backend)" * is_fallback
    assert bar_labels == [f"Epoch 0{suffix}", f"Epoch 1{suffix}"]
    assert all(f"{label}: " in output for label in bar_labels)
    assert ("fell back" in output.partition("Finished")[2]) == is_fallback


@pytest.mark.gpu
def test_a_captured_step_follows_a_callback_that_changes_and_freezes_weights(tmp_path):
    class HalveAndFreeze(Callback):
        def on_train_epoch_end(self, trainer, module):
            for name in "ft", "ft_shared":
                module.model.weights[name].requires_grad_(False).data.mul_(0.5)
            frozen.append(module.model.tensors()["ft_shared"].cpu())

    frozen = []
    run = nnue_forge.train(
        SAMPLE,
        callbacks=HalveAndFreeze(),
        arch="sf17-small",
        backend="triton",
        batch_size=1024,
        epoch_size=8192,
        max_epochs=2,
        network_save_period=1,  # the self-check compares the kernels' weights with the model's
        default_root_dir=str(tmp_path),
    )
    assert run.finished and frozen[0].any() and torch.equal(frozen[1], frozen[0] / 2)
