"""nnue doctor: versions, devices, and the self-check of each backend."""

import argparse
import contextlib
import importlib.metadata
import platform
import sys
import time
from typing import TYPE_CHECKING, Any

from nnue_forge import native

if TYPE_CHECKING:
    import torch

# Between them, these nets use every kernel.
CHECKED = {"pieces": "sf15.1,l1=128", "threats": "sf19,l1=128", "other engines' nets": "single"}


def register(commands: Any) -> None:
    text = "show versions and devices, and check each backend against the reference"
    commands.add_parser("doctor", help=text, description=text).set_defaults(run=run)


def run(_: argparse.Namespace) -> None:
    import torch

    print(f"Python {platform.python_version()} on {platform.platform()}")
    for package in "nnue-forge", "torch", "pytorch-lightning", "triton", "numpy":
        version = "is not installed"
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            version = importlib.metadata.version(package)
        print(package, version)
    print(f"Instruction set: {native.ISA}, of {', '.join(native.instruction_sets())}")

    devices = [torch.device("cpu")]
    devices += [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        devices.append(torch.device("mps"))
    if not all([_check_device(device) for device in devices]):
        sys.exit(1)


def _check_device(device: "torch.device") -> bool:
    import torch

    from nnue_forge.architecture.shapes import named
    from nnue_forge.nets.fresh import fresh_model
    from nnue_forge.training import machine
    from nnue_forge.training.backend_choice import describe_start_failure, self_check, variants_of
    from nnue_forge.training.loss import Loss
    from nnue_forge.training.settings.loss import LossSettings

    print(f"Device {machine.describe(device)}")
    if device.type == "cuda":
        torch.cuda.set_device(device)
        machine.require_kernels(device)
    print("  reference: available; the others are checked against it")
    sound, loss = True, Loss(LossSettings(), device)
    for name in "cpu", "triton":
        if obstacle := machine.obstacle_to(name, device):
            print(f"  {name}: not available: {obstacle}")
            continue
        for kernels, arch in CHECKED.items():
            start, model = time.monotonic(), fresh_model(named(arch)).to(device)
            try:
                with contextlib.closing(variants_of(name, device)[0](model, loss)) as backend:
                    self_check(backend)
                print(f"  {name}: OK for {kernels} ({time.monotonic() - start:.1f} s)")
            except Exception as error:
                print(f"  {name}: FAILED for {kernels}: {describe_start_failure(name, error)}")
                sound = False
    return sound
