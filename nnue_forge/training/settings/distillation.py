"""The defaults that `nnue distill` changes."""

from typing import Any

from nnue_forge.training.settings.loss import LossSettings

# The net is to give the teacher's scores, so both have one curve. No position comes twice, so the
# rate can be high until the run's end is near. docs/training.md says what whitening gains.
DISTILL_DEFAULTS: dict[str, Any] = {
    "out_scaling": LossSettings.in_scaling,
    "gamma": 1.0,
    "optimizer_name": "whitened",
}
FINITE_DISTILL_DEFAULTS: dict[str, Any] = {"anneal": 0.5}  # for a run that has max_epochs
