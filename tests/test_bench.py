"""The figures of `nnue bench train` are consistent."""

import json

import pytest
from helpers import nnue

from nnue_forge.backends.cpu import CpuBackend

FLAGS = "bench", "train", "--arch", "single,l1=32", "--batch-size", 256, "--seconds", 0.05, "--json"


def test_stage_times_stay_positive_when_the_machine_slows_down(monkeypatch):
    """The clock advances by a simulated cost of each stage, and that cost keeps growing."""
    clock = {"now": 0.0, "step_count": 0}
    monkeypatch.setattr("nnue_forge.bench.step.time.perf_counter", lambda: clock["now"])

    def add_cost(name, seconds):
        method = getattr(CpuBackend, name)

        def costly_method(*arguments):
            clock["step_count"] += name == "step"
            clock["now"] += seconds * 1.2 ** clock["step_count"]
            return method(*arguments)

        monkeypatch.setattr(CpuBackend, name, costly_method)

    for name, seconds in ("forward", 3e-3), ("step", 2e-3), ("update", 1e-3):
        add_cost(name, seconds)
    result = json.loads(nnue(*FLAGS, "--accelerator", "cpu"))
    stages = result["stage_ms"]
    assert stages["forward"] == pytest.approx(3 * stages["update"]) and stages["update"] > 0
    assert stages["loss and backward"] == pytest.approx(2 * stages["update"])
    assert "floor_ms" not in result


@pytest.mark.gpu
def test_a_gpu_step_is_no_faster_than_its_floor():
    result = json.loads(nnue("bench", "train", "--arch", "sf17", "--seconds", 0.2, "--json"))
    assert result["floor_ratio"] > 1 and min(result["stage_ms"].values()) > 0
