"""Detects changes that users' callbacks make to the weights, without waiting for the device."""

from torch import Tensor, nn

from nnue_forge.model import NNUE, array_of


class _TrackedParameter(nn.Parameter):
    """A parameter whose version counter also counts writes through `.data`."""

    @property
    def data(self) -> Tensor:
        return self.detach()  # unlike Tensor.data, this shares the version counter

    @data.setter
    def data(self, value: Tensor) -> None:
        # Backends and CUDA graphs hold the address of the storage, so it must not be replaced.
        if value.device != self.device or not self.is_set_to(value):
            self.detach().copy_(value)


class WeightTracker:
    """Compares PyTorch's version counters, which are on the host and count in-place operations."""

    def __init__(self, model: NNUE) -> None:
        self._weights = dict(model.weights.items())
        for weight in self._weights.values():
            weight.__class__ = _TrackedParameter
        self._versions = self._read_versions()

    def _read_versions(self) -> dict[str, int]:
        return {name: weight._version for name, weight in self._weights.items()}

    def pop_changed_arrays(self) -> set[str]:
        """Return the arrays whose weights were written since the previous call."""
        previous, self._versions = self._versions, self._read_versions()
        return {array_of(name) for name in previous if previous[name] != self._versions[name]}

    def close(self) -> None:
        for weight in self._weights.values():
            weight.__class__ = nn.Parameter
