"""Compiles every launch of a Triton step for one chip, without a GPU, and prints what each needs.

Usage: compile_kernels.py CHIP ARCH, with a chip such as 90 or gfx942.
It is a script because the interpreter has to be off.
"""

import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from nnue_forge.architecture.shapes import named
from nnue_forge.backends.base import GradientExchange
from nnue_forge.backends.step import Extras, Step
from nnue_forge.backends.triton.backend import TritonBackend
from nnue_forge.data_loader.validation import sample_positions
from nnue_forge.features.batch import Batch
from nnue_forge.nets.fresh import fresh_model
from nnue_forge.training.loss import Loss
from nnue_forge.training.settings import Settings

MATRIX_UNITS = {"wgmma": "wgmma.", "mma": "mma.sync", "mfma": "v_mfma", "wmma": "v_wmma"}


class AbsentDevice:
    def __init__(self, chip):
        if chip.isdigit():
            self.target = GPUTarget("cuda", int(chip), 32)
        else:
            self.target = GPUTarget("hip", chip, 64 if chip.startswith("gfx9") else 32)

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


class CompilingBackend(TritonBackend):
    def launch(self, kernel, grid, *arguments, **constants):
        compiled = kernel.warmup(*arguments, grid=grid, **constants)
        assembly = compiled.asm.get("ptx") or compiled.asm["amdgcn"]
        unit = next((unit for unit, word in MATRIX_UNITS.items() if word in assembly), None)
        record = {"name": compiled.name, "shared": compiled.metadata.shared, "unit": unit}
        print(json.dumps(record | {"triton": triton.__version__}))


if __name__ == "__main__":
    chip, arch = sys.argv[1], named(sys.argv[2])
    triton.runtime.driver.set_active(AbsentDevice(chip))
    model, loss = fresh_model(arch), Loss(Settings(), torch.device("cpu"))
    batch = Batch.of(sample_positions(256), arch.features)
    CompilingBackend(model, loss).step(batch, Step.adamw(0, 1e-3))
    if chip == "90":  # other optimizers and several ranks change only kernels that need little
        backend = CompilingBackend(model, loss, Extras(True, True, True))
        backend.exchange = GradientExchange(2, lambda gradient: None)
        backend.step(batch, Step.radam(0, 1e-3))
        CompilingBackend(model, loss, Extras(whitening=True)).step(batch, Step.adamw(0, 1e-3))
