"""A net's exact evaluation, on the CPU or a GPU."""

from typing import TYPE_CHECKING, Literal

from nnue_forge.data_loader.scores import Evaluator
from nnue_forge.formats.net import Net
from nnue_forge.nets.evaluate import evaluate
from nnue_forge.support.cores import usable_cores
from nnue_forge.training.settings.loss import LossSettings
from nnue_forge.training.settings.machine import MachineSettings

if TYPE_CHECKING:
    import torch


def evaluator_of(net: Net, accelerator: Literal["auto", "cpu", "cuda"] = "auto") -> Evaluator:
    if accelerator == "cpu":
        return _on_host(net)
    from nnue_forge.training import machine  # only now: torch takes a second to import

    return evaluator_on(net, machine.choose_devices(MachineSettings(accelerator=accelerator))[0])


def evaluator_on(net: Net, device: "torch.device") -> Evaluator:
    """A GPU is exact only for heads like Stockfish's, so others stay on the host."""
    on_gpu = device.type == "cuda" and net.arch.head.is_like_stockfish
    return on_device(net, device) if on_gpu else _on_host(net)


def _on_host(net: Net) -> Evaluator:
    return lambda samples: evaluate(net, samples, usable_cores()).value(net.arch)


def on_device(net: Net, device: "torch.device") -> Evaluator:
    from nnue_forge.nets.on_device import evaluate_on
    from nnue_forge.nets.quantise import from_net
    from nnue_forge.training.backend_choice import start_backend
    from nnue_forge.training.loss import Loss

    started = start_backend("auto", from_net(net).to(device), Loss(LossSettings(), device))
    return lambda samples: evaluate_on(started, samples).value(net.arch)
