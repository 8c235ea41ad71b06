"""The settings that choose devices and threads."""

from dataclasses import dataclass
from typing import Annotated, Literal

from nnue_forge.support.validation import Within


@dataclass(frozen=True)
class MachineSettings:
    """Machine"""

    accelerator: Annotated[Literal["auto", "cpu", "cuda", "gpu", "mps"], "the kind of device"] = (
        "auto"
    )
    gpus: Annotated[
        str | None, "the GPUs' indices, such as '0,' or '0,1,2,3'; unset, one if there is one"
    ] = None
    devices: Annotated[
        int | None, "ranks on this machine, if --gpus does not list them", Within(1, 1024)
    ] = None
    process_group_backend: Annotated[
        Literal["auto", "nccl", "gloo"], "how ranks exchange gradients"
    ] = "auto"
    backend: Annotated[
        Literal["auto", "reference", "cpu", "triton"], "auto is the fastest that passes its check"
    ] = "auto"
    threads: Annotated[
        int, "threads that compute; below 1, from the usable cores", Within(-1, 1024)
    ] = -1
    num_workers: Annotated[int, "threads that load data; below 1, likewise", Within(-1, 1024)] = -1
