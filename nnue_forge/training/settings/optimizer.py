"""The settings of the optimizer and of its rate."""

from dataclasses import dataclass
from typing import Annotated, Literal

from nnue_forge.support.flags import HUGE
from nnue_forge.support.validation import Within


@dataclass(frozen=True)
class OptimizerSettings:
    """Optimizer"""

    optimizer_name: Annotated[
        Literal["adamw", "whitened", "ranger", "rangerlite"],
        "whitened is AdamW with decorrelated inputs, ranger is RAdam with Lookahead, and rangerlite"
        " is nnue-pytorch's default",
    ] = "adamw"
    lr: Annotated[
        float | None,
        "the highest learning rate; unset, by the batch size, and lower from a trained net",
        Within(0, 1),
    ] = None
    lr_schedule: Annotated[
        Literal["step", "cosine", "linear", "exponential"],
        "by epochs: steps of --gamma, or as in bullet to --final-lr at --max-epochs",
    ] = "step"
    gamma: Annotated[float, "factor on the rate at each of those steps", Within(1e-6, 1)] = 0.992
    gamma_period: Annotated[int, "epochs between them", Within(1, HUGE)] = 1
    final_lr: Annotated[float | None, "the last epoch's rate in the others", Within(0, 1)] = None
    warmup_steps: Annotated[
        int, "steps over which the rate rises, but for ranger", Within(0, HUGE)
    ] = 0
    warmup_shape: Annotated[
        Literal["linear", "reciprocal"], "reciprocal is bullet's: the rate over the steps left"
    ] = "linear"
    anneal: Annotated[
        float, "the last share of --max-epochs, over which the rate falls to 0", Within(0, 1)
    ] = 0.0
    one_cycle_steps: Annotated[
        int, "a one-cycle schedule of this length, instead of all the above", Within(0, HUGE)
    ] = 0
    one_cycle_warmup_pct: Annotated[float, "where it has its peak", Within(0, 1)] = 0.2
    one_cycle_start_div: Annotated[float, "its peak over its first rate", Within(1, 1e9)] = 25.0
    one_cycle_final_div: Annotated[float, "its first rate over its last", Within(1e-9, 1e9)] = 50.0
    ft_lr_mult: Annotated[
        float, "factor on the transformer's rate, its bias included", Within(0, 1000)
    ] = 1.0
    ft_bucket_lr_mult: Annotated[
        float, "a further one for its piece rows, but not the virtual ones", Within(0, 1000)
    ] = 1.0
    threat_lr_mult: Annotated[float, "a further one for its threat rows", Within(0, 1000)] = 1.0
    weight_decay: Annotated[
        float,
        "decay of all weights and biases, as in bullet; those below add to it",
        Within(0, 100),
    ] = 0.0
    ft_weight_decay: Annotated[
        float, "decay of the transformer's and PSQT weights", Within(0, 100)
    ] = 0.0
    virtual_ft_weight_decay: Annotated[
        float | None, "that of the virtual rows; unset, the same", Within(0, 100)
    ] = None
    dense_weight_decay: Annotated[float, "decay of each stack's weights", Within(0, 100)] = 0.0
    factorized_weight_decay: Annotated[
        float, "decay of the dense weights that stacks share", Within(0, 100)
    ] = 0.0
    adamw_beta1: Annotated[float, "AdamW's memory of the gradient", Within(0, 0.999999)] = 0.9
    adamw_beta2: Annotated[float, "and of its square", Within(0, 0.999999)] = 0.999
    adamw_eps: Annotated[float, "added to the root of that", Within(1e-20, 1)] = 1e-8
    adamw_bias_correction: Annotated[bool, "of both memories; bullet has none"] = True
    lookahead_steps: Annotated[
        int | None, "Lookahead's period; unset, 6 for ranger and 5 for rangerlite", Within(1, HUGE)
    ] = None
    lookahead_alpha: Annotated[
        float, "the share of a period's progress that it keeps", Within(0.001, 1)
    ] = 0.5
    pnm_active: Annotated[bool, "rangerlite has positive-negative momentum"] = True
    pnm_momentum: Annotated[float, "its strength", Within(0, 100)] = 1.0
    fake_quant_warmup_steps: Annotated[
        int,
        "first steps that round nothing; the slow reference backend takes them",
        Within(0, HUGE),
    ] = 0
    swa_start_epoch: Annotated[
        int, "export the mean of the weights after each epoch from this one on", Within(-1, HUGE)
    ] = -1
