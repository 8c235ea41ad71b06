"""Turns a step into graphs, and sees that they compute what it does, at the run's own sizes."""

import logging
from collections.abc import Callable, Sequence

from torch import Tensor

from nnue_forge.backends.check import MismatchError
from nnue_forge.backends.triton.graph import Phase

log = logging.getLogger("nnue")


def rehearsed(
    phases: Sequence[Phase], capture: Callable[[Phase], Phase], loss_sum: Tensor
) -> Sequence[Phase]:
    """Return the graphs of the phases or, if anything is wrong with those, the phases themselves.

    Their input has to be a step that changes nothing when it is taken twice, as it is here.
    """
    before = loss_sum.clone()

    def loss_of(steps: Sequence[Phase]) -> float:
        loss_sum.zero_()
        for phase in steps:
            phase()
        return loss_sum.item()

    expected = loss_of(phases)  # which compiles the kernels
    try:
        graphs = [capture(phase) for phase in phases]
    except RuntimeError as error:  # a lack of memory is one too
        graphs, problem = list(phases), str(error).strip().partition("\n")[0]
    else:
        problem = ""
    if abs((found := loss_of(graphs)) - expected) > 1e-4 * expected:
        if problem:
            raise MismatchError(f"after a failed capture ({problem}), the loss has changed")
        graphs, problem = list(phases), f"its loss is {found:.6g}, not {expected:.6g}"
    if problem:
        log.warning(
            f"the step does not work as a CUDA graph: {problem}; going on more slowly without"
        )
    loss_sum.copy_(before)
    return graphs
