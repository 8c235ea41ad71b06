"""Times the training step, its stages, and the floor that the device sets."""

import functools
import itertools
import resource
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from nnue_forge.architecture.description import Architecture
from nnue_forge.backends.base import Backend
from nnue_forge.backends.step import Step
from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.data_loader.stream import BatchStream, chunk_order
from nnue_forge.features.batch import Batch
from nnue_forge.training import machine, optimizers
from nnue_forge.training.backend_choice import start_backend
from nnue_forge.training.loss import Loss
from nnue_forge.training.settings import Settings
from nnue_forge.training.start import prepare

# So low a rate leaves the weights as fresh or as mature as they came.
STEP = Step.adamw(1000, 1e-6)
_KERNELS = {
    "list_pieces": "listing",
    "list_pairs": "listing",
    "expand_boards": "transformer forward",
    "transformer_forward": "transformer forward",
    "fc0_forward": "fc0 forward",
    "fused_head": "head",
    "fc0_backward": "fc0 backward",
    "transformer_backward": "transformer backward",
    "listed_forward": "listed forward",
    "listed_backward": "listed backward",
    "update": "update",
    "update_listed": "update",
}


def _read_clock(device: torch.device) -> float:
    """After the device has finished its queued work."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()


def seconds_per_call(call: Callable[[], object], device: torch.device, seconds: float) -> float:
    """After a warm-up, the mean over about `seconds`."""

    def timed(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return (_read_clock(device) - start) / calls

    timed(2)
    return timed(max(2, round(seconds / timed(2 if device.type == "cpu" else 20))))


def ready_backend(flags: dict[str, Any]) -> tuple[Settings, Backend, int]:
    start = prepare([flags])
    settings, device = start.settings, machine.choose_devices(start.settings)[0]
    workers, model = machine.claim(settings, device), start.model.to(device)
    backend = start_backend(
        settings.backend, model, Loss(settings, device), optimizers.extras(settings)
    )
    return start.settings, backend, workers


def device_batches(
    settings: Settings, backend: Backend, workers: int, count: int = 8
) -> list[Batch]:
    data, features = DataSet.open(settings.data), backend.features_for(backend.model.arch)
    calibration = data.calibrate(settings)
    order = chunk_order(data, calibration, 0)
    stream = BatchStream(data, calibration, order, settings.batch_size, workers, features=features)
    buffers = [torch.from_numpy(next(stream)).to(backend.device, copy=True) for _ in range(count)]
    stream.close()
    return [Batch(buffer, settings.batch_size, features) for buffer in buffers]


def step_seconds(backend: Backend, batches: list[Batch], seconds: float) -> float:
    turns = itertools.cycle(batches)
    return seconds_per_call(lambda: backend.step(next(turns), STEP), backend.device, seconds)


@functools.cache
def _ceilings(device: torch.device) -> tuple[float, float]:
    """Bytes a second of a large copy, read and written; operations a second of a large product."""
    source = torch.ones(2**26, device=device)
    target = torch.empty_like(source)
    bandwidth = 2 * source.nbytes / seconds_per_call(lambda: target.copy_(source), device, 0.1)
    size = 4096
    matrix = torch.randn(size, size, device=device, dtype=torch.float16)
    return bandwidth, 2 * size**3 / seconds_per_call(lambda: matrix @ matrix, device, 0.1)


def _compute_floor(arch: Architecture, batch_size: int, device: torch.device) -> dict[str, float]:
    """A lower bound on a GPU's step: the longer of the transformer's two matrix products, and the
    memory traffic of the activations and the update. A CPU has none, as its caches hold both."""
    if device.type != "cuda":
        return {}
    bandwidth, flops = _ceilings(device)
    entries, pieces = 2 * batch_size * arch.width, arch.features.pieces
    trained_rows = pieces.groups * pieces.group_rows + int(arch.features.native.live().sum())
    # An activation and its bfloat16 gradient are written and read, as are three float32 a weight.
    byte_count = 6 * entries + 24 * trained_rows * arch.width
    seconds = max(4 * entries * pieces.group_rows / flops, byte_count / bandwidth)
    return {"bytes_per_second": bandwidth, "flops_per_second": flops, "floor_ms": 1e3 * seconds}


def _kernel_stages(backend: Any, batch: Batch) -> dict[str, float]:
    backend.side.streams, backend.capture, backend.input = [], None, None
    step_seconds(backend, [batch], 0)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True
    ) as profile:
        for _ in range(10):
            backend.step(batch, STEP)
        torch.cuda.synchronize()
    stages: dict[str, float] = defaultdict(float)
    for event in profile.key_averages():
        stages[_KERNELS.get(event.key, "loss, sort and copies")] += event.device_time_total / 10e6
    return {
        name: stages[name] for name in (*_KERNELS.values(), "loss, sort and copies") if stages[name]
    }


def _time_host_stages(backend: Any, batch: Batch) -> dict[str, float]:
    """The stages are timed within the same steps, so that none can come out negative."""
    stages: dict[str, float] = defaultdict(float)

    def add_timer(stage: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def timed_method(*arguments: Any) -> Any:
            start = _read_clock(backend.device)
            result = method(*arguments)
            stages[stage] += _read_clock(backend.device) - start
            return result

        return timed_method

    for name in "forward", "update":
        if hasattr(backend, name):
            setattr(backend, name, add_timer(name, getattr(backend, name)))
    start, step_count = _read_clock(backend.device), 0
    while (elapsed := _read_clock(backend.device) - start) < 0.3 or not step_count:
        backend.step(batch, STEP)
        step_count += 1
    stages["loss and backward" if stages else "step"] = elapsed - sum(stages.values())
    return {name: total / step_count for name, total in stages.items()}


def time_step(flags: dict[str, Any], seconds: float) -> dict[str, Any]:
    settings, backend, workers = ready_backend(flags)
    device, arch = backend.device, backend.model.arch
    batches = device_batches(settings, backend, workers)
    step = step_seconds(backend, batches, seconds)
    with torch.no_grad():
        forward = seconds_per_call(lambda: backend.forward(batches[0]), device, seconds / 4)
    memory = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if device.type == "cuda":
        memory = torch.cuda.max_memory_reserved(device)
    if device.type == "cuda" and backend.name == "triton":
        stages = _kernel_stages(backend, batches[0])
    else:
        stages = _time_host_stages(backend, batches[0])
    backend.close()
    if floor := _compute_floor(arch, settings.batch_size, device):
        floor["floor_ratio"] = 1e3 * step / floor["floor_ms"]
    return {
        "device": machine.describe(device),
        "backend": backend.name,
        "arch": arch.name,
        "features": settings.features,
        "batch_size": settings.batch_size,
        "positions_per_second": settings.batch_size / step,
        "validation_positions_per_second": settings.batch_size / forward,
        "step_ms": 1e3 * step,
        "stage_ms": {name: 1e3 * stage for name, stage in stages.items()},
        "memory_bytes": memory,
        **floor,
    }
