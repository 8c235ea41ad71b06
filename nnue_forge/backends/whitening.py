"""Lets Adam train the virtual rows as if their inputs were uncorrelated.

Pieces come together: a castled king with its rook and three pawns, or all pieces in an opening.
Adam moves each row by itself, so it overshoots along such common patterns and crawls along rare
ones. With C as the correlation of the piece inputs in games, and P = (C + damping) ^ -1/2:

    Adam gets P . (gradient / each input's spread), and the rows move by P . its step
"""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nnue_forge.data_loader.validation import sample_positions
from nnue_forge.features.batch import array_field, pack
from nnue_forge.features.pieces import PieceSet
from nnue_forge.features.sets import Features
from nnue_forge.model import SHARED

WHITENED = "ft" + SHARED
POSITIONS = 16384
DAMPING = 0.1  # bounds the steps along patterns that the sample lacks
LEAST_FREQUENCY = 1e-3  # added to that of each input, for the same reason


class Whitening(NamedTuple):
    """Both are [row, row]."""

    of_gradient: Tensor
    of_step: Tensor


@functools.cache
def whitening_of(pieces: PieceSet, device: torch.device) -> Whitening:
    samples, features = sample_positions(POSITIONS), Features((pieces,))
    planes = array_field(pack(samples, features)[0], features, len(samples), "planes")
    active = np.unpackbits(planes.view(np.uint8), bitorder="little").reshape(2 * len(samples), -1)
    inputs = torch.from_numpy(active).float()
    together = (inputs.T @ inputs).double() / len(inputs)
    spread = (together.diag() + LEAST_FREQUENCY).sqrt()
    values, vectors = torch.linalg.eigh(together / spread / spread[:, None])
    matrix = vectors * ((1 + DAMPING) / (values + DAMPING)).sqrt() @ vectors.T
    return Whitening((matrix / spread).float().to(device), matrix.float().to(device))
