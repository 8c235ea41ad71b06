"""Chooses the device and the threads."""

import importlib.util
import logging
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from nnue_forge import native
from nnue_forge.support.cores import usable_cores
from nnue_forge.support.errors import InputError
from nnue_forge.training.settings.machine import MachineSettings

log = logging.getLogger("nnue")

_WITHOUT_GPU = "to train without, leave out --gpus or give --accelerator cpu"


class MachineError(InputError):
    """This machine cannot do what the flags ask for."""


def choose_devices(settings: MachineSettings, ranks: int | None = None) -> list[torch.device]:
    """One for each rank on this machine. `ranks` is their number if a launcher has fixed it."""
    kind = {"gpu": "cuda"}.get(settings.accelerator, settings.accelerator)
    if kind == "auto":
        kind = "cpu"
        if settings.gpus or (settings.backend != "cpu" and torch.cuda.is_available()):
            kind = "cuda"
    if kind == "mps" and not torch.backends.mps.is_available():
        raise MachineError(f"there is no Apple GPU; {_WITHOUT_GPU}")
    count = ranks or settings.devices
    if kind == "cuda":
        devices = [torch.device(kind, i) for i in _gpu_indices(settings.gpus, count, bool(ranks))]
    else:
        devices = [torch.device(kind)] * (count or 1)
    if count not in (None, len(devices)):
        raise MachineError(f"--gpus lists {len(devices)}, but there are {count} ranks here")
    if kind == "cuda" and not ranks:  # under a launcher, each rank may see other GPUs
        validate_distinct_gpus(settings, devices)
    if obstacle := obstacle_to(settings.backend, devices[0]):
        raise MachineError(f"--backend {settings.backend} cannot run on {devices[0]}: {obstacle}")
    return devices


def validate_distinct_gpus(settings: MachineSettings, gpu_ids: Sequence[Hashable]) -> None:
    """`gpu_ids` identifies each rank's GPU. Only gloo, given explicitly, lets ranks share one."""
    if len(set(gpu_ids)) < len(gpu_ids) and settings.process_group_backend != "gloo":
        flag = f"--gpus {settings.gpus}: " if settings.gpus else ""
        raise MachineError(
            f"{flag}{len(gpu_ids)} ranks would share {len(set(gpu_ids))} GPU(s); NCCL needs a"
            " separate GPU for each rank"
        )


def _gpu_indices(gpus: str | None, wanted: int | None, launched: bool) -> list[int]:
    text, present = (gpus or "").replace(" ", ""), torch.cuda.device_count()
    if text and not re.fullmatch(r"\d+(,\d+)*,?", text):
        raise InputError(f"--gpus: '{gpus}' is not a list of indices, such as '0,' or '0,1'")
    if not present:
        cause = "this torch is built without CUDA" if not torch.version.cuda else "CUDA finds none"
        raise MachineError(f"a GPU is asked for, but {cause}; {_WITHOUT_GPU}")
    if not text and launched and present == 1:  # a scheduler shows each task only its own
        return [0] * (wanted or 1)
    if text == str(present):  # no such index exists, and in old commands a bare number is a count
        return list(range(present))
    indices = list(map(int, text.rstrip(",").split(","))) if text else list(range(wanted or 1))
    if not text and len(indices) > present:
        raise MachineError(f"{len(indices)} ranks need as many GPUs, but CUDA finds {present}")
    if max(indices) >= present:
        raise MachineError(
            f"there is no GPU {max(indices)}, only 0 to {present - 1}; {_WITHOUT_GPU}"
        )
    return indices


def obstacle_to(backend: str, device: torch.device) -> str | None:
    if backend == "cpu" and device.type != "cpu":
        return "it is for the CPU"
    if backend != "triton":
        return None
    if device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        return "Triton needs a CUDA device"
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0):
        return "Triton needs compute capability 8.0"
    return None if importlib.util.find_spec("triton") else "Triton is not installed"


def describe_missing_build_tools() -> str | None:
    """Triton builds its driver module at run time. The lookups are those of its build.py."""
    missing = {}  # the Debian package of each
    compiler = os.environ.get("CC")
    if not any(map(shutil.which, [compiler] if compiler else ["gcc", "clang"])):
        missing[f"a C compiler (CC={compiler} is not one)" if compiler else "a C compiler"] = "gcc"
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
    if not Path(sysconfig.get_path("include", scheme), "Python.h").exists():
        missing["Python.h"] = f"python3.{sys.version_info.minor}-dev"
    if not missing:
        return None
    return (
        f"Triton needs {' and '.join(missing)} at run time; on Debian or Ubuntu, run"
        f" `apt install {' '.join(missing.values())}`"
    )


def require_kernels(device: torch.device) -> None:
    """A torch that has no code for a card fails in its first operation there, on any backend."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error) and "invalid device function" not in str(error):
            raise
        major, minor = torch.cuda.get_device_capability(device)
        raise MachineError(
            f"torch {torch.__version__} has no kernels for {describe(device)}, only for"
            f" {' '.join(torch.cuda.get_arch_list())}; install a build of torch with"
            f" sm_{major}{minor} from pytorch.org/get-started, or give --accelerator cpu"
        ) from error


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu ({usable_cores()} cores, {native.ISA})" if device.type == "cpu" else str(device)


def claim(settings: MachineSettings, device: torch.device, sharing: int = 1) -> int:
    """Make the device and the compute threads current, and return the loader's threads.

    `sharing` is the number of ranks on this process's cores.
    """
    cores = max(1, usable_cores() // sharing)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        require_kernels(device)
    # Beside a GPU, one core starts the steps, and other threads compute only for an export.
    threads, workers = (
        (cores, cores) if device.type == "cpu" else (min(cores, 4), max(1, cores - 1))
    )
    torch.set_num_threads(settings.threads if settings.threads > 0 else threads)
    return settings.num_workers if settings.num_workers > 0 else workers


def host_buffer(device: torch.device, size: int) -> NDArray[np.uint8]:
    """Memory from which the device can fetch a batch without the host's help."""
    return torch.zeros(size, dtype=torch.uint8, pin_memory=device.type == "cuda").numpy()
