"""Several processes on one run. Lightning starts them, and the backends add up gradients."""

import contextlib
import functools
import hashlib
import os
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.plugins.environments.slurm import SLURMEnvironment
from lightning_fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning_fabric.strategies.ddp import DDPStrategy
from torch import Tensor

from nnue_forge.backends.base import GradientExchange
from nnue_forge.support.errors import InputError
from nnue_forge.training.machine import MachineError, choose_devices, validate_distinct_gpus
from nnue_forge.training.settings import Settings

# The wordings of gloo, NCCL and the TCP store.
PEER_EXITED = re.compile(
    "Connection (closed|reset) by (remote )?peer|Broken pipe|Connection was likely closed"
)


class RankLostError(InputError):
    def __init__(self) -> None:
        super().__init__("another rank has stopped; resume from last.ckpt")


def _cluster() -> tuple[ClusterEnvironment, int | None]:
    """The launcher and, if it is torchrun or SLURM, its number of ranks on this machine."""
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment(), int(os.environ["LOCAL_WORLD_SIZE"])
    if (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))) > 1:  # set by srun alone
        if "SLURM_NTASKS_PER_NODE" not in os.environ:  # Lightning insists on it
            raise InputError("srun has started several tasks; give it --ntasks-per-node")
        return SLURMEnvironment(auto_requeue=False), tasks // int(os.environ["SLURM_NNODES"])
    return LightningEnvironment(), None


def is_leader() -> bool:
    """Whether this is rank 0, which alone prints and writes."""
    cluster, launched = _cluster()
    return not (cluster.global_rank() if launched else cluster.local_rank())


@contextlib.contextmanager
def _handle_communication_errors() -> Iterator[None]:
    """Only a connection that the peer has closed means a lost rank. Others keep their text."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        message = " ".join(str(error).partition("Exception raised from")[0].split())
        if PEER_EXITED.search(message):
            raise RankLostError from error
        raise MachineError(f"communication between ranks failed: {message}") from error


def _run_collective(collective: Any, *arguments: Any, **options: Any) -> None:
    with _handle_communication_errors():
        collective(*arguments, **options)


def _get_gpu_id(device: torch.device) -> int:
    """The same in every process that uses this GPU, whatever its index there. It fits a float64."""
    uuid = str(torch.cuda.get_device_properties(device).uuid)
    return int.from_bytes(hashlib.sha256(uuid.encode()).digest()[:6])


def _exit_with_parent(parent: int) -> None:
    """A rank that waits in NCCL would not notice that rank 0 was killed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    sharing_cores: int = 1  # how many ranks run on this process's cores
    exchange: GradientExchange | None = None

    @staticmethod
    def launch(settings: Settings) -> "Ranks":
        cluster, launched = _cluster()
        devices = choose_devices(settings, launched)
        count = cluster.world_size() if launched else len(devices)
        if settings.batch_size % count:
            raise InputError(
                f"--batch-size {settings.batch_size} does not divide among {count} ranks"
            )
        if count == 1:
            return Ranks(devices[0])
        if count == len(devices) and os.uname().sysname == "Linux":
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        if not launched and not is_leader():
            threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
        # This first group carries only small messages between the hosts.
        strategy = DDPStrategy(cluster_environment=cluster, process_group_backend="gloo")
        fabric = Fabric(
            accelerator="cpu",
            strategy=strategy,
            devices=len(devices),
            num_nodes=count // len(devices),
        )
        with _handle_communication_errors():
            fabric.launch()

        device, transport = devices[fabric.local_rank], settings.process_group_backend
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if transport == "auto" or device.type != "cuda":
            transport = "nccl" if device.type == "cuda" else "gloo"
        with _handle_communication_errors():
            group = dist.new_group(backend=transport)
        add_up = functools.partial(_run_collective, dist.all_reduce, group=group)
        sharing = 1 if isinstance(cluster, SLURMEnvironment) else len(devices)
        ranks = Ranks(device, fabric.global_rank, count, sharing, GradientExchange(count, add_up))
        if device.type == "cuda":
            validate_distinct_gpus(settings, [row[0] for row in ranks.gather(_get_gpu_id(device))])
        return ranks

    def gather(self, *numbers: float) -> list[list[float]]:
        """Each rank's numbers."""
        if self.count == 1:
            return [list(numbers)]
        rows = torch.zeros(self.count, len(numbers), dtype=torch.float64)
        rows[self.rank] = rows.new_tensor(numbers)
        _run_collective(dist.all_reduce, rows)
        return rows.tolist()

    def follow_leader(self, tensor: Tensor) -> Tensor:
        """Overwrite a tensor on the host with rank 0's."""
        if self.count > 1:
            _run_collective(dist.broadcast, tensor, 0)
        return tensor
