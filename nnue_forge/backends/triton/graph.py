"""Streams and CUDA graphs: the host starts a step with one launch, and never waits for it."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from nnue_forge.backends.step import INDEX, Step
from nnue_forge.features.batch import Batch, stream_bytes

STEPS_IN_FLIGHT = 8
Phase = Callable[[], None]


class CapturedPhase:
    """A phase as one CUDA graph. Its kernels must be compiled already."""

    def __init__(self, phase: Phase) -> None:
        self.graph = torch.cuda.CUDAGraph()
        # torch does not restore the current stream if ending the capture fails.
        with (
            _suspend_garbage_collection(),
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(self.graph, capture_error_mode="thread_local"),
        ):
            phase()

    def __call__(self) -> None:
        self.graph.replay()


@contextlib.contextmanager
def _suspend_garbage_collection() -> Iterator[None]:
    """Destroying any CUDA graph during a capture invalidates the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class SideStreams:
    """Runs small kernels beside the large ones. Without CUDA, everything runs in turn."""

    def __init__(self, device: torch.device, count: int) -> None:
        self.device = device
        cuda = device.type == "cuda"
        self.streams = [torch.cuda.Stream(device, priority=-1) for _ in range(count * cuda)]
        self.started = 0

    @contextlib.contextmanager
    def branch(self) -> Iterator[None]:
        """The block follows all that was queued so far. Its inputs have to live until join()."""
        if not self.streams:
            yield
            return
        stream = self.streams[self.started % len(self.streams)]
        self.started += 1
        stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(stream):
            yield

    def join(self) -> None:
        for stream in self.streams[: self.started]:
            torch.cuda.current_stream(self.device).wait_stream(stream)
        self.started = 0


class _Slot:
    """One step's input on its way to the device."""

    def __init__(self, like: Tensor, batch_bytes: int) -> None:
        self.buffer = torch.empty_like(like)
        self.batch, self.step = self.buffer[:batch_bytes], self.buffer[batch_bytes:]
        self.host_step = torch.empty_like(self.step, device="cpu").pin_memory()
        self.host_values = self.host_step.view(torch.float32).numpy()
        self.arrived = torch.cuda.Event()
        self.finished = torch.cuda.Event(blocking=True)  # a waiting host sleeps, and frees a core


class StepInput:
    """The memory that a step reads its batch and its numbers from, for batches of one size."""

    def __init__(self, like: Batch, device: torch.device) -> None:
        features = replace(like.features, host_lists=False)  # any planes and lists stay behind
        batch_bytes = stream_bytes(features, like.size)
        self.buffer = torch.zeros(batch_bytes + 4 * len(INDEX), dtype=torch.uint8, device=device)
        self.batch = Batch(self.buffer[:batch_bytes], like.size, features)
        self.numbers = self.buffer[batch_bytes:].view(torch.float32)

    @contextlib.contextmanager
    def holding(self, batch: Batch, step: Step) -> Iterator[None]:
        """For the work that the block starts."""
        self.batch.buffer[:] = batch.buffer[: len(self.batch.buffer)]
        self.numbers[:] = step.tensor(self.buffer.device)
        yield

    def busy(self) -> bool:
        return False


class UploadedInput(StepInput):
    """A second stream uploads it, beside the steps before."""

    def __init__(self, like: Batch, device: torch.device) -> None:
        super().__init__(like, device)
        self.slots = [_Slot(self.buffer, len(self.batch.buffer)) for _ in range(STEPS_IN_FLIGHT)]
        self.main, self.uploads = torch.cuda.current_stream(device), torch.cuda.Stream(device)
        self.uploads.wait_stream(self.main)
        self.steps = 0

    @contextlib.contextmanager
    def holding(self, batch: Batch, step: Step) -> Iterator[None]:
        slot = self.slots[self.steps % STEPS_IN_FLIGHT]
        self.steps += 1
        if not slot.finished.query():
            slot.finished.synchronize()
        slot.host_values[:] = step.numbers()
        torch.cuda.set_stream(self.uploads)
        try:
            slot.batch.copy_(batch.buffer[: len(slot.batch)], non_blocking=True)
            slot.step.copy_(slot.host_step, non_blocking=True)
        finally:
            torch.cuda.set_stream(self.main)
        slot.arrived.record(self.uploads)
        self.main.wait_event(slot.arrived)
        self.buffer.copy_(slot.buffer)
        yield
        slot.finished.record(self.main)

    def busy(self) -> bool:
        return not self.slots[(self.steps - 1) % STEPS_IN_FLIGHT].finished.query()
