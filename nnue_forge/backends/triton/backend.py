"""The order of the kernels in a step, and the memory between them."""

import contextlib
import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from nnue_forge.architecture.description import Architecture
from nnue_forge.backends.base import Backend, Loss
from nnue_forge.backends.step import DECAYS, INDEX, STANDSTILL, Extras, Step
from nnue_forge.backends.triton.fc0 import fc0_backward, fc0_forward
from nnue_forge.backends.triton.graph import (
    STEPS_IN_FLIGHT,
    CapturedPhase,
    Phase,
    SideStreams,
    StepInput,
    UploadedInput,
)
from nnue_forge.backends.triton.heads import HEAD, FusedHead, TorchHead, WideSums
from nnue_forge.backends.triton.listed import (
    SEGMENT,
    label_entries,
    listed_backward,
    listed_forward,
)
from nnue_forge.backends.triton.pairs import Lister, Lists
from nnue_forge.backends.triton.replay import rehearsed
from nnue_forge.backends.triton.tiles import FC0_PARTS, FT_PARTS, SEGMENT_PROGRAMS, tiles_for
from nnue_forge.backends.triton.transformer import (
    expand_boards,
    transformer_backward,
    transformer_forward,
)
from nnue_forge.backends.triton.weights import NARROWEST, UNITS, Parts, Weights
from nnue_forge.features.batch import Batch, listed_room
from nnue_forge.features.sets import Features
from nnue_forge.model import NNUE, Outputs
from nnue_forge.native import MEAN_LISTED
from nnue_forge.support.errors import InputError

_LISTED = {"ft": "listed", "psqt": "listed_psqt"}


@dataclass
class _Forward:
    x: Tensor  # the piece features
    activations: Tensor
    sums: WideSums


class _ByRow(NamedTuple):
    """A batch's listed rows, as listed_backward takes them."""

    rows: Tensor
    users: Tensor
    starts: Tensor


def _part_size(rows: int, parts: int) -> int:
    return 64 * cdiv(rows, 64 * parts)


class TritonBackend(Backend):
    name = "triton"
    steps_in_flight = STEPS_IN_FLIGHT

    @staticmethod
    def capture_on(device: torch.device) -> Callable[[Phase], Phase] | None:
        return CapturedPhase if device.type == "cuda" else None

    def __init__(self, model: NNUE, loss: Loss, extras: Extras | None = None) -> None:
        super().__init__(model, loss, extras)
        arch = self.arch = model.arch
        self.tiles = tiles_for(arch)
        self.weights = Weights(self, self.launch, self.tiles)
        self.rounded = self.weights.rounded
        self.lister = (
            Lister(arch.features, self.device, self.launch, self.tiles)
            if arch.listed.sets
            else None
        )
        self.side = SideStreams(self.device, 4)
        self.capture = self.capture_on(self.device)
        self.input: StepInput | None = None
        self.phases: Sequence[Phase] = ()
        self.collected: Tensor | None = None  # all gradients, if the update needs them together

        pieces, head = arch.features.pieces, arch.head
        fc0 = head.layers[0]
        self.stacks, self.outputs = arch.stacks.count, max(NARROWEST, next_power_of_2(fc0.outputs))
        self.shape = {"GROUPS": pieces.groups, "ROWS": pieces.group_rows}
        self.dense = {"STACKS": self.stacks, "FC0": fc0.outputs, "OUTPUTS": self.outputs}
        self.activation = {
            "SHIFT": head.product_shift,
            "SQUARED": head.activation == "screlu",
            "CEILING": head.accumulator_ceiling,
        }
        self.head = FusedHead(self) if head.is_like_stockfish else TorchHead(self)

    @classmethod
    def features_for(cls, arch: Architecture) -> Features:
        return replace(arch.features, host_lists=False)

    def take_loss(self) -> float:
        if self.lister and self.lister.overflowed:
            raise InputError(
                f"the training positions have more than {MEAN_LISTED} threats and pawn pairs on"
                " average, which is the limit"
            )
        return super().take_loss()

    def empty(self, *shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
        kernel[grid](*arguments, **constants)

    def refresh(self, names: Collection[str]) -> None:
        self.weights.refresh(names)

    def busy(self) -> bool:
        return self.input is not None and self.input.busy()

    def close(self) -> None:
        if self.device.type == "cuda":  # queued steps still use the memory
            with contextlib.suppress(RuntimeError):  # a device error was raised by its step
                torch.cuda.synchronize(self.device)
        super().close()
        # These refer back to the backend, so reference counting would never free them.
        del self.phases, self.head, self.weights, self.lister
        del self.rounded, self.input, self.collected

    @torch.no_grad()
    def forward(self, batch: Batch) -> Outputs:
        return self.head.outputs(batch, self._forward(batch, self._lists(batch)).sums)

    def wide_layers(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self._forward(batch, self._lists(batch)).sums.by_position(batch, self.dense["FC0"])

    # The step

    def step(self, batch: Batch, step: Step) -> None:
        # A graph holds the index of each weight's rate, so freezing needs a new capture.
        if self.update_frozen_names() or self.input is None or self.input.batch.size != batch.size:
            self.input = self._prepare(batch)
        with self.input.holding(batch, step):
            self.phases[0]()
            if self.exchange and self.collected is not None:
                self.exchange.add_up(self.collected)
            for phase in self.phases[1:]:
                phase()

    def _prepare(self, batch: Batch) -> StepInput:
        self.phases, self.input = (), None  # their memory is needed
        source = (UploadedInput if self.device.type == "cuda" else StepInput)(batch, self.device)
        phases: list[Phase] = [functools.partial(self._backward, source.batch, source.numbers)]
        if self.exchange or self.extras.relative_decay:
            self.collected = self.weights.prepare_collection()
            phases.append(functools.partial(self._update_collected, source.numbers))
        self.phases = phases
        if self.capture:
            with source.holding(batch, STANDSTILL):
                self.phases = rehearsed(phases, self.capture, self.loss_sum)
        return source

    def _update_collected(self, step: Tensor) -> None:
        if self.extras.relative_decay:
            norms = self.weights.collected_norms()
            step[DECAYS] /= self.gradient_spread(
                norms, step[INDEX["beta2"]], step[INDEX["correction"]]
            )
        for name, parts in self.weights.collected.items():
            self.weights.update(step, name, parts)

    def _backward(self, batch: Batch, step: Tensor) -> None:
        """The whole step; where the gradients are collected, up to the update."""
        finish: Callable[[str, Parts], None] = self.weights.collect
        if self.collected is None:
            finish = functools.partial(self.weights.update, step)
        self.side.started = 0  # a failed capture may have left some
        lists = self._lists(batch, listed_room(self.arch.features, batch.size))
        with self.side.branch():
            target = self.loss.target(batch, step)
            by_row = self._sort_listed(lists) if lists else None
        forward = self._forward(batch, lists)

        def finish_rows(name: str, gradient: Tensor) -> None:
            if name in self.rounded:
                finish(name, self._transformer_backward(batch, forward.x, name, gradient))
            if by_row:
                finish(_LISTED[name], self._listed_backward(by_row, _LISTED[name], gradient))

        head = self.head.gradients(batch, forward.sums, target)
        if head.d_psqt is not None:
            with self.side.branch():
                finish_rows("psqt", head.d_psqt)
        for names in HEAD[:2], HEAD[2:]:
            with self.side.branch():
                for name in filter(head.parts.__contains__, names):
                    finish(name, head.parts[name])
        d_accumulators, parts = self._fc0_backward(batch, forward, head.dy)
        with self.side.branch():
            self.loss_sum += head.loss
            for name, part in parts.items():
                finish(name, part)
        finish_rows("ft", d_accumulators)
        self.side.join()

    # Forward, as far as fc0's products

    def _lists(self, batch: Batch, room: int | None = None) -> Lists | None:
        return self.lister.lists(batch, room) if self.lister else None

    def _forward(self, batch: Batch, lists: Lists | None) -> _Forward:
        rows = 2 * batch.size
        x = self.empty(rows, self.shape["ROWS"], dtype=torch.float16)
        activations = self.empty(
            rows,
            self.arch.width,
            dtype=torch.uint8 if self.activation["CEILING"] < 256 else torch.int16,
        )
        psqt = self.psqt_columns(batch, torch.float32)
        sums = self.empty(rows, self.outputs, dtype=torch.float32)

        if planes := self.arch.features.pieces.planes:
            tile = self.tiles["expand_boards"]
            fields = batch["boards"], batch["piece_flips"], batch["perspectives"]
            self.launch(expand_boards, (cdiv(rows, tile["M"]),), *fields, rows, x, planes, **tile)
        if psqt is not None:
            with self.side.branch():
                self._transformer_forward(batch, x, lists, "psqt", None, psqt)
        self._transformer_forward(batch, x, lists, "ft", self.rounded["ft_bias"], activations)
        tile = self.tiles["fc0_forward"]
        grid_2d = batch.size // tile["M"] + self.stacks, 2
        self.launch(
            fc0_forward,
            grid_2d,
            *self._fc0_inputs(batch, activations),
            sums,
            **self.activation,
            **self.dense,
            **tile,
        )
        self.side.join()
        return _Forward(x, activations, WideSums(sums, psqt))

    def psqt_columns(self, batch: Batch, dtype: torch.dtype) -> Tensor | None:
        return (
            self.empty(2 * batch.size, self.weights.psqt_width, dtype=dtype)
            if self.arch.psqt
            else None
        )

    def _transformer_forward(
        self,
        batch: Batch,
        x: Tensor,
        lists: Lists | None,
        name: str,
        bias: Tensor | None,
        out: Tensor,
    ) -> None:
        (rows, width), listed = out.shape, None
        if lists:
            table = self.rounded[_LISTED[name]]
            tile = self.tiles[f"{_LISTED[name]}_forward"]
            listed = self.empty(rows, width, dtype=torch.promote_types(table.dtype, torch.int16))
            grid = cdiv(rows, tile["M"]), width // tile["N"]
            self.launch(listed_forward, grid, *lists, table, listed, width, **tile)
        tile = self.tiles[f"{name}_forward"]
        self.launch(
            transformer_forward,
            ((rows // tile["M"] + self.shape["GROUPS"]) * (width // tile["N"]),),
            *(x, self.rounded.get(name), self.weights.inexact.get(name), listed, bias),
            *(batch["group_offsets"], out, width),
            UNIT=UNITS[name],
            CEILING=self.activation["CEILING"],
            **self.shape,
            **tile,
        )

    def _fc0_inputs(self, batch: Batch, activations: Tensor) -> tuple[Tensor | int, ...]:
        tensors = activations, batch["perspectives"], batch["stack_offsets"], self.rounded["fc0"]
        return *tensors, self.arch.width, self.arch.neurons

    # Backward, from fc0's products

    def parts(self, count: int, *names: str) -> dict[str, Parts]:
        owners = self.empty(count, dtype=torch.int32)
        return {
            name: Parts(self.empty(count, *self.rounded[name].shape[1:]), owners) for name in names
        }

    def _fc0_backward(
        self, batch: Batch, forward: _Forward, dy: Tensor
    ) -> tuple[Tensor, dict[str, Parts]]:
        tile, size = self.tiles["fc0_backward"], _part_size(batch.size, FC0_PARTS)
        count = batch.size // size + self.stacks
        parts = self.parts(count, "fc0", "ft_bias")
        gradient = self.empty(2 * batch.size, self.arch.width)
        self.launch(
            fc0_backward,
            (cdiv(self.arch.neurons, tile["N"]), count),
            *self._fc0_inputs(batch, forward.activations),
            *(dy, gradient, parts["fc0"].sums, parts["ft_bias"].sums, parts["fc0"].index, size),
            **self.activation,
            **self.dense,
            **tile,
        )
        return gradient, parts

    def _transformer_backward(self, batch: Batch, x: Tensor, name: str, gradient: Tensor) -> Parts:
        (rows, width), tile, groups = (
            gradient.shape,
            self.tiles[f"{name}_backward"],
            self.shape["GROUPS"],
        )
        # A net with few groups needs more parts to fill the device.
        size = max(1024, _part_size(rows, max(FT_PARTS, 32 - groups)))
        count = rows // size + groups
        sums = self.empty(count, self.shape["ROWS"], width)
        spans = self.empty(2 * groups + 1, dtype=torch.int32)
        self.launch(
            transformer_backward,
            (cdiv(self.shape["ROWS"], tile["M"]), width // tile["N"], count),
            *(x.view(torch.bfloat16), gradient, batch["group_offsets"], sums, spans, width, size),
            **self.shape,
            **tile,
        )
        return Parts(sums, spans, spans=True)

    def _sort_listed(self, lists: Lists) -> _ByRow:
        """The unused end of the lists' room comes last. The sort is stable, so runs repeat."""
        count, tile = self.arch.features.listed_rows, self.tiles["label_entries"]
        rows, users = torch.full_like(lists.entries, count), torch.empty_like(lists.entries)
        grid = (cdiv(lists.perspective_count, tile["M"]),)
        self.launch(label_entries, grid, *lists, rows, users, **tile)
        rows, order = rows.sort(stable=True)
        every = torch.arange(count + 1, dtype=torch.int32, device=self.device)
        return _ByRow(rows, users[order], torch.searchsorted(rows, every, out_int32=True))

    def _listed_backward(self, by_row: _ByRow, name: str, gradient: Tensor) -> Parts:
        count, width = self.arch.features.listed_rows, gradient.shape[1]
        segments, tile = len(by_row.rows) // SEGMENT.value + 1, self.tiles[f"{name}_backward"]
        sums = self.empty(segments + count, width)
        grid = min(segments, SEGMENT_PROGRAMS), width // tile["N"]
        self.launch(listed_backward, grid, *by_row, count, gradient, sums, width, **tile)
        return Parts(sums, by_row.starts)


class TritonWithoutGraphs(TritonBackend):
    """Every kernel is launched by the host, which is slower."""

    @staticmethod
    def capture_on(device: torch.device) -> None:
        return None
