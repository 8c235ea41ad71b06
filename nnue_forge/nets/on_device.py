"""The engine's integer evaluation on a backend's device. Its floats hold every sum of a head like
Stockfish's exactly."""

import torch

from nnue_forge.backends.base import Backend
from nnue_forge.features.batch import Batch, Samples
from nnue_forge.model import Stacks
from nnue_forge.nets.evaluate import Evaluation


@torch.no_grad()
def evaluate_on(backend: Backend, samples: Samples) -> Evaluation:
    model = backend.model
    on_host, places = Batch.with_places(samples, backend.features_for(model.arch))
    products, psqt = backend.wide_layers(on_host.to(backend.device))
    sums, _ = model.dense_layers(Stacks(on_host, model.quantised), products)
    results = torch.stack([psqt, sums[-1][:, 0], model.skip(sums[0])])
    return Evaluation.of(model.arch, *results.long().cpu().numpy()[:, places])
