"""The engine's own evaluation, bit for bit where it is in integers. It needs no torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnue_forge import native
from nnue_forge.architecture.description import Architecture
from nnue_forge.features.batch import Samples, array_field, pack
from nnue_forge.formats.net import Net

Ints = NDArray[np.int64]
_BATCH = 16384


def divide(a: NDArray[Any], b: float) -> Ints:
    """Division as in C, toward zero."""
    return (np.sign(a) * (np.abs(a) // b)).astype(np.int64)


@dataclass(frozen=True)
class Evaluation:
    """Raw outputs, for the side to move. Stockfish has 16 to one internal unit."""

    psqt: Ints
    positional: Ints

    @staticmethod
    def of(
        arch: Architecture, psqt: NDArray[Any], output: NDArray[Any], skip: NDArray[Any]
    ) -> "Evaluation":
        """From the sums of the layers."""
        head = arch.head
        fc0, last = head.layers[0], head.layers[-1]
        if last.is_float:
            return Evaluation(divide(psqt, 2), divide((output + skip) * head.raw_scale, 1))
        if head.skip_limit:
            wrapped = (skip * round(last.sum_scale)).astype(np.int32)  # as engines overflow
            skip = divide(wrapped.astype(np.int64), fc0.sum_scale)
        total = divide(output + skip, head.output_divisor)
        return Evaluation(
            divide(psqt, 2), divide(total * head.raw_scale, last.sum_scale / head.output_divisor)
        )

    def value(self, arch: Architecture) -> Ints:
        """In the engine's internal units."""
        units = arch.head.raw_units
        if arch.engine.divides_apart:
            return divide(self.psqt, units) + divide(self.positional, units)
        return divide(self.psqt + self.positional, units)


class _WideSums(NamedTuple):
    """Of one batch, in its own order."""

    part: slice  # of the samples
    buffer: NDArray[np.uint8]
    places: NDArray[np.int32]
    products: NDArray[np.int32]  # of fc0
    psqt: NDArray[np.int32]
    layers: native.WideLayers


def _wide_sums(net: Net, samples: Samples, threads: int) -> Iterator[_WideSums]:
    arch, layers = net.arch, net.arch.wide_layers()
    wide: dict[str, NDArray[Any]] = {
        name: net.arrays[name]
        for name in ("ft_bias", "ft", "psqt", "listed", "listed_psqt")
        if name in net.arrays
    }
    wide["fc0"] = net.arrays["fc0"].astype(np.int16)
    for start in range(0, len(samples), _BATCH):
        part = slice(start, start + _BATCH)
        buffer, places = pack(samples[part], arch.features)
        products = np.empty((len(places), arch.head.layers[0].outputs), np.int32)
        psqt = np.empty(len(places), np.int32)
        layers.forward(buffer, products, psqt, threads, **wide)
        yield _WideSums(part, buffer, places, products, psqt, layers)


def evaluate(net: Net, samples: Samples, threads: int = 1) -> Evaluation:
    arch, head, fc0 = net.arch, net.arch.head, net.arch.head.layers[0]
    dtype = np.float32 if fc0.is_float else np.int32
    stages = head.native_stages(net.arrays, dtype)
    results = np.zeros((3, len(samples)), np.float64 if fc0.is_float else np.int64)
    for part, buffer, places, products, psqt, _ in _wide_sums(net, samples, threads):
        offsets = array_field(buffer, arch.features, len(places), "stack_offsets")
        sums: NDArray[Any] = products >> fc0.described.sum_shift
        if fc0.divisor != 1:
            sums = (sums / fc0.divisor if fc0.is_float else divide(sums, fc0.divisor)).astype(dtype)
        sums = sums.astype(dtype, copy=False) + net.arrays["fc0_bias"].repeat(np.diff(offsets), 0)
        output = np.empty(len(places), dtype)
        native.head(stages, sums, offsets, output, threads)
        results[0, part], results[1, part] = psqt[places], output[places]
        if head.skip != "none":
            skip = sums[:, -2] - sums[:, -1] if head.skip == "difference" else sums[:, -1]
            results[2, part] = skip[places]
    return Evaluation.of(arch, *results)


def accumulators(net: Net, samples: Samples, threads: int = 1) -> Iterator[NDArray[np.uint8]]:
    """Clamped, as [perspective, L1], a batch at a time. The order is that of the samples."""
    for sums in _wide_sums(net, samples, threads):
        rows = array_field(sums.buffer, net.arch.features, len(sums.places), "perspectives")
        out = np.empty((len(rows), net.arch.width), np.uint8)
        sums.layers.accumulators(rows.reshape(-1, 2)[sums.places].ravel(), out)
        yield out
