"""The weights as integers, and the launches that update them from a gradient's parts."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from nnue_forge.backends.base import Backend, norm
from nnue_forge.backends.step import INDEX, Part
from nnue_forge.backends.triton.listed import collect_listed, update_listed
from nnue_forge.backends.triton.tiles import Tile
from nnue_forge.backends.triton.update import FLOAT16_EXACT, State, collect, update
from nnue_forge.backends.whitening import WHITENED, Whitening
from nnue_forge.model import BY_KING, BY_PIECE, LISTED, SHARED, SPARE, TERMS

UNITS = {"ft": 1, "psqt": 64}  # PSQT weights pass the largest float16
NARROWEST = 16  # of a matrix product


@dataclass
class Parts:
    """A gradient as partial sums, each of one group, stack or row. No addition is atomic."""

    sums: Tensor
    index: Tensor | None  # says whose they are, as _sum_parts has it; None if each has just one
    spans: bool = False  # the index has ranges of parts


def _places(part: Part) -> tuple[int, int]:
    """Of its rate and its decay, among a step's numbers."""
    return INDEX[f"{part}_rate"], INDEX[f"{part}_decay"]


class Weights:
    def __init__(
        self, backend: Backend, launch: Callable[..., None], tiles: dict[str, Tile]
    ) -> None:
        self.model, self.states = backend.model, backend.states()
        self.whitening, self.get_parts = backend.whitening, backend.get_parts
        self.launch, self.tiles = launch, tiles
        arch, device = self.model.arch, backend.device
        self.psqt_width = NARROWEST * cdiv(arch.stacks.count, NARROWEST)
        self.shapes: dict[str, tuple[int, ...]] = {}  # of the gradients
        self.rounded: dict[str, Tensor] = {}  # for the kernels; the update keeps them current
        self.inexact: dict[str, Tensor] = {}
        for name, array in arch.arrays.items():
            if name in SPARE:
                continue
            shape = self.shapes[name] = (
                (*array.shape[:-1], self.psqt_width) if "psqt" in name else array.shape
            )
            if name in BY_PIECE:
                halves = 2 if array.largest > FLOAT16_EXACT.value else 1
                self.rounded[name] = torch.zeros(
                    (halves, *shape), dtype=torch.float16, device=device
                )
                if halves == 2:
                    self.inexact[name] = torch.zeros(shape[0], dtype=torch.int32, device=device)
            elif name in LISTED:
                self.rounded[name] = torch.zeros(
                    shape, dtype=torch.int32 if "psqt" in name else torch.int8, device=device
                )
            elif name in ("ft_bias", "fc0") or arch.head.is_like_stockfish:
                self.rounded[name] = torch.zeros(
                    shape, dtype=torch.float32 if "bias" in name else torch.bfloat16, device=device
                )
        live = torch.from_numpy(arch.features.native.live()).nonzero()[:, 0].int()
        self.live = {
            rows.start: live[(live >= rows.start) & (live < rows.stop)].to(device)
            for rows in arch.features.listed.values()
        }
        # [term, stack]: 1 where the stack has that shared term
        self.has_term = torch.zeros(arch.stacks.term_count, arch.stacks.count, device=device)
        self.has_term.scatter_(0, self.model.terms_of_stacks, 1.0)
        self.collected: dict[str, Parts] = {}
        self.refresh(arch.arrays)

    @torch.no_grad()
    def refresh(self, names: Collection[str]) -> None:
        for name in self.rounded.keys() & set(names):
            rounded, array = self.rounded[name], self.model.arch.arrays[name]
            for rows in array.stretches():
                exact = self.model.quantised(name, rows) / UNITS.get(name, 1)
                if name not in BY_PIECE:
                    rounded[rows, ..., : array.shape[-1]] = exact
                    continue
                coarse, *rest = rounded[:, rows, :, : array.shape[-1]]
                coarse.copy_(exact)
                if rest:
                    self.inexact[name][rows] = rest[0].copy_(exact - coarse).flatten(1).any(1)

    def _state(self, name: str) -> State:
        """All fields are None if the model has no such weights."""
        return State(**{key: state.get(name) for key, state in self.states.items()})

    def _over_groups(
        self, kernel: object, groups: int, size: int, parts: Parts, *rest: object, **constants: int
    ) -> None:
        tile = dict(self.tiles["update"])
        owners = parts.index is not None and not parts.spans  # which takes a matrix product
        rows = max(next_power_of_2(groups), NARROWEST if owners else 1)
        tile["N"] = min(tile["N"] * 32 // rows, next_power_of_2(size))
        tile["N"] = max(tile["N"], NARROWEST if owners else 4)
        self.launch(
            kernel,
            (cdiv(size, tile["N"]),),
            *(parts.sums, parts.index, len(parts.sums), *rest),
            SPANS=parts.spans,
            GROUPS=groups,
            M=rows,
            **constants,
            **tile,
        )

    def _over_rows(
        self, kernel: object, name: str, live: Tensor, parts: Parts, *rest: object
    ) -> None:
        tile, width = self.tiles[f"{name}_update"], parts.sums.shape[1]
        grid = cdiv(len(live), tile["M"]), width // tile["N"]
        self.launch(kernel, grid, parts.sums, parts.index, live, len(live), width, *rest, **tile)

    def _summed(self, name: str, parts: Parts) -> Tensor:
        """One part for each group or stack."""
        if parts.index is None:
            return parts.sums
        out = parts.sums.new_empty(self.shapes[name])
        self._collect(name, parts, out)
        return out

    def _update_addend(
        self, step: Tensor, name: str, parts: Parts, scale: float, instead: Tensor | None = None
    ) -> None:
        """Weights that are only ever added to others, so that they are not clipped or rounded.

        With `instead`, those weights move by the named ones' optimizer state.
        """
        weights = self.model.weights[name] if instead is None else instead
        ((_, part),), size = self.get_parts(name), weights[0].numel()
        state = {key: state.get(name) for key, state in self.states.items()} | {"weights": weights}
        self._over_groups(
            update,
            len(weights),
            size,
            parts,
            *(step, *_places(part), 0, 0, State(**state), State(None), *[None] * 4),
            *(size, size, size, scale, 1e30),
            UNIT=1,
            PADDED=0,
        )

    def _update_whitened(self, step: Tensor, whitening: Whitening, by_group: Tensor) -> None:
        unshared = self.model.unshared_rows
        groups, rows = (torch.arange(n, device=step.device) for n in by_group.shape[:2])
        apart = (rows[:, None] == unshared).float() @ by_group[groups, unshared].float()
        gradient = whitening.of_gradient @ (by_group.sum(0, dtype=torch.float32) - apart)
        moved, scale = torch.zeros_like(gradient[None]), float(self.model.arch.arrays["ft"].scale)
        self._update_addend(step, WHITENED, Parts(gradient[None], None), scale, instead=moved)
        ((_, part),) = self.get_parts(WHITENED)
        weights = self.model.weights[WHITENED].mul_(1 - step[INDEX[f"{part}_decay"]])
        weights.addmm_(whitening.of_step, moved[0])

    @torch.no_grad()
    def update(self, step: Tensor, name: str, parts: Parts) -> None:
        model, array = self.model, self.model.arch.arrays[name]
        width, size = array.shape[-1], math.prod(array.shape[1:])
        scale, limit = float(array.scale), float(array.limit)
        if name in LISTED:
            for rows, part in self.get_parts(name):
                trained = self.rounded[name], step, *_places(part), self._state(name)
                self._over_rows(
                    update_listed, name, self.live[rows.start], parts, *trained, width, scale, limit
                )
            return
        addend = None
        if name == "ft" and BY_KING in model.weights:
            self._update_addend(
                step, BY_KING, Parts(parts.sums.sum(1), parts.index, parts.spans), scale
            )
            addend = model.tensors()[BY_KING]
        shared_state = self._state(name + SHARED)
        if name == "ft" and self.whitening:
            parts = Parts(self._summed(name, parts), None)
            self._update_whitened(step, self.whitening, parts.sums)
            shared_state = State(model.weights[WHITENED])
        if name + TERMS in model.weights:
            parts = Parts(self._summed(name, parts), None)
            self._update_addend(
                step, name + TERMS, Parts(self._term_gradients(parts.sums), None), scale
            )
            addend = model.terms(name)
        ((_, own),), ((_, shared),) = map(self.get_parts, (name, name + SHARED))
        self._over_groups(
            update,
            *(array.shape[0], size, parts, step, *_places(own), *_places(shared)),
            *(self._state(name), shared_state),
            model.unshared_rows if name in BY_PIECE else None,
            *(addend, self.rounded.get(name), self.inexact.get(name)),
            *(size, width, size if addend is None else addend[0].numel(), scale, limit),
            UNIT=UNITS.get(name, 1),
            PADDED=self.psqt_width if name == "psqt" else 0,
        )

    def _term_gradients(self, by_stack: Tensor) -> Tensor:
        return self.has_term @ by_stack.flatten(1).float()

    def prepare_collection(self) -> Tensor:
        """One bfloat16 buffer for all gradients, so that ranks meet once a step."""
        sizes = list(map(math.prod, self.shapes.values()))
        buffer = torch.zeros(sum(sizes), dtype=torch.bfloat16, device=self.model.device)
        for (name, shape), sums in zip(self.shapes.items(), buffer.split(sizes), strict=True):
            self.collected[name] = Parts(sums.view(shape), None)
        return buffer

    def collect(self, name: str, parts: Parts) -> None:
        self._collect(name, parts, self.collected[name].sums)

    def _collect(self, name: str, parts: Parts, out: Tensor) -> None:
        if name in LISTED:
            for live in self.live.values():
                self._over_rows(collect_listed, name, live, parts, out)
        else:
            size = out[0].numel()
            self._over_groups(collect, len(out), size, parts, out, size)

    def collected_norms(self) -> Iterator[Tensor]:
        """Of the gradients of all weights, shared ones too."""
        for name, parts in self.collected.items():
            gradients = [parts.sums]
            if name + SHARED in self.model.weights:
                gradients.append(parts.sums.sum(0))
            if name + TERMS in self.model.weights:
                gradients.append(self._term_gradients(parts.sums))
            if name == "ft" and BY_KING in self.model.weights:
                gradients.append(parts.sums.sum(1))
            yield from (
                self.model.arch.arrays[name].scale * norm(gradient) for gradient in gradients
            )
