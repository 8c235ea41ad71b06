"""Every kernel compiles for each GPU, under the installed Triton and the oldest one allowed."""

import json
import os
import re
import subprocess
import sys

import pytest
from helpers import ROOT

triton = pytest.importorskip("triton")

OLDEST_TRITON = ROOT / ".venv" / "oldest-triton"  # `make test` installs it
# The shared memory of a thread block in KiB, and the matrix instruction.
CHIPS = {
    "80": (163, "mma"),
    "86": (99, "mma"),
    "89": (99, "mma"),
    "90": (227, "wgmma"),
    "120": (99, "mma"),
    "gfx942": (64, "mfma"),
    "gfx1100": (64, "wmma"),
}


def find_kernel_names():
    """The package's Triton functions that no other one calls."""
    text = "\n".join(path.read_text() for path in ROOT.glob("nnue_forge/backends/triton/*.py"))
    sources = re.findall(r"^@triton\.jit.*\ndef (\w+)\(((?:.|\n[\s)])*)", text, re.MULTILINE)
    bodies = "\n".join(re.sub("#.*", "", body) for _, body in sources)
    return {name for name, _ in sources if not re.search(rf"\b{name}\(", bodies)}


@pytest.mark.parametrize(
    ("version", "chip", "arch"),
    [
        ("installed", "80", "sf12"),
        ("installed", "86", "sfnnv20"),
        ("installed", "90", "sf19"),
        ("installed", "120", "sf18"),
        ("installed", "gfx942", "sfnnv20"),
        ("installed", "gfx1100", "sf15.1"),
        ("oldest", "86", "sfnnv20"),
        ("oldest", "89", "single"),
        ("oldest", "90", "sf19"),
    ],
)
def test_kernels_compile_and_fit_each_chip(version, chip, arch):
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    expected_version = triton.__version__
    if version == "oldest":
        if not OLDEST_TRITON.exists():
            (pytest.fail if os.environ.get("CI") else pytest.skip)("needs `make test`")
        environment["PYTHONPATH"] = str(OLDEST_TRITON)
        expected_version = re.search(r"triton>=([\d.]+)", (ROOT / "pyproject.toml").read_text())[1]
    # A net of this width has the same kernels as any wider one, and is created sooner.
    command = [sys.executable, ROOT / "tests" / "compile_kernels.py", chip, f"{arch},l1=256"]
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    kernels = [json.loads(line) for line in output.splitlines()]
    assert all(kernel["triton"].startswith(expected_version) for kernel in kernels)
    shared_kib, unit = CHIPS[chip]
    assert max(kernel["shared"] for kernel in kernels) <= 1024 * shared_kib
    units = {kernel["unit"] for kernel in kernels if kernel["name"].startswith("transformer")}
    assert units == {unit}
    if chip == "90":
        assert {kernel["name"] for kernel in kernels} == find_kernel_names()
