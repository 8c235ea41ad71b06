"""Plain PyTorch on any device. The other backends are tested against this one."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from nnue_forge.backends.base import Backend, norm
from nnue_forge.backends.step import Part, Step
from nnue_forge.backends.whitening import WHITENED
from nnue_forge.features.batch import Batch
from nnue_forge.model import Outputs, Stacks


class ReferenceBackend(Backend):
    name = "reference"

    def wide_layers(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.model.wide_layers(batch)

    def forward(self, batch: Batch) -> Outputs:
        return self.model.head(Stacks(batch, self.model.quantised), *self.wide_layers(batch))

    def step(self, batch: Batch, step: Step) -> None:
        batch = batch.to(self.device)
        self.update_frozen_names()
        with self._track_all_gradients():
            outputs = self.forward(batch)
            loss, gradients = self.output_gradients(
                outputs, self.loss.target(batch, step.tensor(self.device))
            )
            torch.autograd.backward(outputs, gradients)
        self.loss_sum += loss
        if self.exchange:
            for gradient in self.gradients():
                self.exchange.add_up(gradient)
        self.update(step)

    @contextlib.contextmanager
    def _track_all_gradients(self) -> Iterator[None]:
        """Frozen weights get a gradient too, as in the fused kernels, and then a rate of 0."""
        for name in self.frozen_names:
            self.model.weights[name].requires_grad_(True)
        try:
            with torch.enable_grad():
                yield
        finally:
            for name in self.frozen_names:
                self.model.weights[name].requires_grad_(False)

    def gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self.model.weights.values() if weight.grad is not None]

    def gradient_norms(self) -> Iterator[Tensor]:
        return map(norm, ReferenceBackend.gradients(self))

    @torch.no_grad()
    def update(self, step: Step) -> None:
        if self.extras.relative_decay:
            spread = self.gradient_spread(self.gradient_norms(), step.beta2, step.correction).item()
            step = step._replace(
                decays={part: decay / spread for part, decay in step.decays.items()}
            )
        self.move_weights(step)

    def move_weights(self, step: Step) -> None:
        """Update and clip the weights that autograd has given a gradient."""
        gradients = {name: w.grad for name, w in self.model.weights.items() if w.grad is not None}
        for name, gradient in gradients.items():
            self.model.weights[name].grad = None
            for rows, part in self.get_parts(name):
                self._move(name, rows, gradient[rows], step, part)
        for name in gradients.keys() & self.model.arch.arrays.keys():
            self.model.clip(name)

    def _move(self, name: str, rows: slice, gradient: Tensor, step: Step, part: Part) -> None:
        weight, momentum = self.model.weights[name][rows], self.exp_avg[name][rows]
        whitening = self.whitening if name == WHITENED else None
        if whitening:
            gradient = whitening.of_gradient @ gradient
        if self.extras.pnm:
            previous = self.previous_exp_avg[name][rows]
            newest = previous.lerp(gradient, 1 - step.beta1)
            previous.copy_(momentum)
            momentum = momentum.copy_(newest) + step.pnm * (newest - previous)
        else:
            momentum.lerp_(gradient, 1 - step.beta1)
        square = self.exp_avg_sq[name][rows].mul_(step.beta2)
        square.addcmul_(gradient, gradient, value=1 - step.beta2)
        spread = torch.sqrt(square, out=gradient).mul_(step.correction).add_(step.epsilon)
        if decay := step.decay_of(part):
            weight *= 1 - decay
        if whitening:
            weight.addmm_(whitening.of_step, momentum / spread, alpha=-step.rate_of(part))
        else:
            weight.addcdiv_(momentum, spread, value=-step.rate_of(part))
        if step.lookahead:
            weight.copy_(self.slow[name][rows].lerp_(weight, step.lookahead))


class UnroundedSteps(ReferenceBackend):
    """Takes steps for another backend, on its weights and state, with nothing rounded."""

    def __init__(self, backend: Backend) -> None:
        vars(self).update(vars(backend))
        self.backend = backend

    def step(self, batch: Batch, step: Step) -> None:
        self.model.rounding = False
        try:
            super().step(batch, step)
        finally:
            self.model.rounding = True
        self.backend.refresh(self.model.arch.arrays)
