"""Compares a backend with `reference` on real batches: drivers and compilers do miscompute."""

from collections.abc import Sequence
from contextlib import closing

import torch
from torch import Tensor

from nnue_forge.architecture.head import SCORE_ONE
from nnue_forge.backends.base import Backend
from nnue_forge.backends.reference import ReferenceBackend
from nnue_forge.backends.step import PARTS, Step
from nnue_forge.features.batch import Batch
from nnue_forge.model import NNUE, array_of

PROBE_WIDTH = 128  # one tile, and the same compiled kernels as any wider net
VALUE_TOLERANCE = 0.05  # internal units: the forward pass is exact, but for its last division
# A GPU may multiply matrices in TF32, and a head that is not like Stockfish's feels that.
INEXACT_VALUE_TOLERANCE = 2.0
GRADIENT_TOLERANCE = 0.03  # relative: gradients travel as bfloat16


class MismatchError(Exception):
    """A backend computes something else than `reference`."""


def _narrowed(model: NNUE) -> NNUE:
    """A copy of a few neurons. Steps can be tried on it, quickly and in little memory."""
    arch = model.arch
    count = min(arch.width, PROBE_WIDTH) * arch.neurons // arch.width
    return model.with_neurons(torch.arange(count, device=model.device))


@torch.no_grad()
def _check_forward(backend: Backend, batch: Batch) -> None:
    head = backend.model.arch.head
    exact = head.is_like_stockfish or not head.fc1 or backend.device.type == "cpu"
    for found, expected in zip(backend.forward(batch), backend.model(batch), strict=True):
        excess = ((found - expected).abs() - 1e-6 * expected.abs()).max().item() * SCORE_ONE
        if not excess <= (VALUE_TOLERANCE if exact else INEXACT_VALUE_TOLERANCE):
            raise MismatchError(f"an evaluation is off by {excess:.3g} internal units")


def _require_close(what: str, found: Tensor, expected: Tensor, allowed: Tensor) -> None:
    if not (error := (found - expected).norm()) <= allowed:
        raise MismatchError(f"{what} is off by {(error / expected.norm()).item():.1%}")


def _check_steps(tested: Backend, batches: Sequence[Batch]) -> None:
    """Only the last step moves the weights, so that both backends see the same gradients. A
    captured graph that kept an earlier batch, or an earlier step's numbers, would fail."""
    extras = tested.extras
    reference = ReferenceBackend(_narrowed(tested.model), tested.loss, extras)
    before = _narrowed(tested.model).tensors()
    # With so large an epsilon, the update is smooth in the gradient.
    last = Step(1.0, 1.0, 0.01, 0.5, 0.5, 0.25 * extras.pnm, 0.5 * extras.lookahead)
    last = last._replace(factors=dict(zip(PARTS, (1.0, 0.5) * len(PARTS), strict=False)))
    for backend in tested, reference:
        for batch in batches:
            backend.step(
                batch, last if batch is batches[-1] else last._replace(rate=0.0, lookahead=0.0)
            )
    for name, expected in reference.model.tensors().items():
        mean, square = reference.exp_avg[name], reference.exp_avg_sq[name]
        # A sum of a few terms may all but cancel, so its whole layer sets the scale too.
        size = square.sum().sqrt() + reference.exp_avg_sq[array_of(name)].sum().sqrt()
        allowed = GRADIENT_TOLERANCE * size + 1e-9
        _require_close(f"the gradient of {name}", tested.exp_avg[name], mean, allowed)
        _require_close(
            f"the second moment of {name}", tested.exp_avg_sq[name].sqrt(), square.sqrt(), allowed
        )
        found, moved = tested.model.weights[name].detach() - before[name], expected - before[name]
        _require_close(
            f"the update of {name}", found, moved, allowed / last.epsilon + 1e-6 * expected.norm()
        )
    _check_forward(tested, batches[0])


def check(backend: Backend, batches: Sequence[Batch]) -> None:
    """Raise MismatchError if the backend is wrong. Its own state stays as it is.

    The batches are of one size, so that they take the path of a run's.
    """
    if type(backend) is not ReferenceBackend:
        batches = [batch.to(backend.device) for batch in batches]
        _check_forward(backend, batches[0])
        extras = backend.extras._replace(relative_decay=False)
        with closing(type(backend)(_narrowed(backend.model), backend.loss, extras)) as probe:
            _check_steps(probe, batches)
