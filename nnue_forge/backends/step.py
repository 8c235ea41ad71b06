"""The numbers of one training step."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

from nnue_forge.architecture.description import Architecture
from nnue_forge.model import ALL, BY_PIECE, LISTED, array_of

BETAS = (0.9, 0.999)
# The parts of a net that can have a rate and a decay of their own. "virtual" are the transformer's
# shared rows, and "shared" the dense weights that stacks share. "frozen" are weights of any
# part that have requires_grad=False; their rate and decay are always 0.
Part = Literal[
    "pieces", "virtual", "threats", "pairs", "dense", "shared", "bias", "ft_bias", "frozen"
]
PARTS: tuple[Part, ...] = get_args(Part)


def parts_of(arch: Architecture, name: str) -> Iterator[tuple[slice, Part]]:
    """The stretches of these weights, and the part that each belongs to."""
    array = array_of(name)
    if array in LISTED:
        yield from ((rows, listed.kind) for listed, rows in arch.features.listed.items())
    elif array.endswith("_bias"):
        yield ALL, "ft_bias" if array == "ft_bias" else "bias"
    elif array in BY_PIECE:
        yield ALL, "pieces" if name == array else "virtual"
    else:
        yield ALL, "dense" if name == array else "shared"


class Extras(NamedTuple):
    """What an optimizer needs beyond Adam, for the whole of a run."""

    lookahead: bool = False
    pnm: bool = False  # positive-negative momentum
    relative_decay: bool = False  # decays are divided by the root of the mean of all exp_avg_sq
    whitening: bool = False  # see whitening.py; it goes with none of the above


class Step(NamedTuple):
    """All the numbers that change from step to step. Every optimizer is this one update:

        exp_avg = beta1 * exp_avg + (1 - beta1) * gradient
        exp_avg_sq = beta2 * exp_avg_sq + (1 - beta2) * gradient ^ 2
        weight = weight * (1 - decay) - rate * exp_avg / (sqrt(exp_avg_sq) * correction + epsilon)
        weight = slow = slow + lookahead * (weight - slow), unless lookahead is 0

    With positive-negative momentum, exp_avg goes on from its value of two steps ago, and the update
    takes exp_avg + pnm * (exp_avg - that of the step before).
    """

    rate: float
    correction: float
    epsilon: float
    beta1: float = BETAS[0]
    beta2: float = BETAS[1]
    pnm: float = 0.0
    lookahead: float = 0.0
    # For the loss:
    lambda_: float = 1.0
    jitter: float = 0.0  # the spread of lambda among positions
    noise_offset: float = 0.0
    decays: Mapping[Part, float] = {}
    factors: Mapping[Part, float] = {}  # on a part's rate and decay

    def _get_factor(self, part: Part) -> float:
        return 0.0 if part == "frozen" else self.factors.get(part, 1.0)

    def rate_of(self, part: Part) -> float:
        return self.rate * self._get_factor(part)

    def decay_of(self, part: Part) -> float:
        return self.decays.get(part, 0.0) * self._get_factor(part)

    def numbers(self) -> list[float]:
        """As a device gets them. INDEX says where each lies."""
        own = [getattr(self, name) for name in _NUMBERS]
        return [*own, *map(self.rate_of, PARTS), *map(self.decay_of, PARTS)]

    def tensor(self, device: torch.device) -> Tensor:
        return torch.tensor(self.numbers(), dtype=torch.float32, device=device)

    @staticmethod
    def adamw(
        taken: int, learning_rate: float, betas: tuple[float, float] = BETAS, epsilon: float = 1e-8
    ) -> "Step":
        t, (beta1, beta2) = taken + 1, betas
        return Step(learning_rate / (1 - beta1**t), (1 - beta2**t) ** -0.5, epsilon, beta1, beta2)

    @staticmethod
    def radam(taken: int, learning_rate: float) -> "Step":
        t, (beta1, beta2) = taken + 1, BETAS
        limit = 2 / (1 - beta2) - 1
        rate, length = learning_rate / (1 - beta1**t), limit - 2 * t * beta2**t / (1 - beta2**t)
        if length <= 5:  # too few gradients to know their spread: plain momentum
            return Step(rate, 0.0, 1.0)
        trust = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        return Step(rate * math.sqrt((1 - beta2**t) * trust), 1.0, 1e-7)

    @staticmethod
    def adam_with_pnm(
        taken: int, learning_rate: float, strength: float, epsilon: float = 1e-7
    ) -> "Step":
        """Each of the two momenta sees every other gradient, so its beta is the square."""
        t, (beta1, beta2) = taken + 1, BETAS
        rate = learning_rate / math.hypot(1 + strength, strength) / (1 - beta1 ** (t + t % 2))
        return Step(rate, (1 - beta2**t) ** -0.5, epsilon, beta1**2, beta2, pnm=strength)


# A step that changes no weight. It swaps the positive and negative momenta, so take it twice.
STANDSTILL = Step(0.0, 1.0, 1.0, beta1=1.0, beta2=1.0)

_NUMBERS = (
    "correction",
    "epsilon",
    "beta1",
    "beta2",
    "pnm",
    "lookahead",
    "lambda_",
    "jitter",
    "noise_offset",
)
_NAMES = (*_NUMBERS, *(f"{part}_rate" for part in PARTS), *(f"{part}_decay" for part in PARTS))
INDEX = {name: index for index, name in enumerate(_NAMES)}
DECAYS = slice(-len(PARTS), None)
