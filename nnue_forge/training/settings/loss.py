"""The settings of the loss."""

from dataclasses import dataclass
from typing import Annotated

from nnue_forge.support.flags import HUGE
from nnue_forge.support.validation import Within


@dataclass(frozen=True)
class LossSettings:
    """Loss"""

    lambda_: Annotated[
        float, "the score's share of the target; the rest is the result", Within(0, 1)
    ] = 1.0
    start_lambda: Annotated[
        float | None, "with --end-lambda, a linear ramp instead", Within(0, 1)
    ] = None
    end_lambda: Annotated[float | None, "the ramp's end", Within(0, 1)] = None
    wdl: Annotated[
        float | None, "bullet's way to say it: the result's share, 1 - lambda", Within(0, 1)
    ] = None
    start_wdl: Annotated[float | None, "likewise, 1 - start-lambda", Within(0, 1)] = None
    end_wdl: Annotated[float | None, "and 1 - end-lambda", Within(0, 1)] = None
    lambda_schedule_steps: Annotated[
        int, "length of ramp and cycle; -1 ramps over the run, with no cycle", Within(-1, HUGE)
    ] = -1
    lambda_cycle_delta: Annotated[float, "height of a cosine bump on lambda", Within(-1, 1)] = 0.0
    lambda_cycle_warmup_pct: Annotated[float, "where the bump has its peak", Within(0, 1)] = 0.3
    lambda_cycle_jitter: Annotated[bool, "lambda's noise follows the bump"] = False
    jitter_lambda_sample: Annotated[float, "spread of lambda among positions", Within(0, 1)] = 0.0
    jitter_lambda_batch: Annotated[float, "spread of lambda among batches", Within(0, 1)] = 0.0
    jitter_decay_lambda_batch: Annotated[
        float, "correlation of that from step to step", Within(0, 0.999999)
    ] = 0.0
    in_offset: Annotated[float, "offset of the curve for the net's score", Within(0, 1e4)] = 270.0
    in_scaling: Annotated[float, "width of that curve", Within(1, 1e5)] = 340.0
    out_offset: Annotated[float, "offset of the curve for the data's score", Within(0, 1e4)] = 270.0
    out_scaling: Annotated[float, "width of that curve", Within(1, 1e5)] = 380.0
    pow_exp: Annotated[float, "exponent of the error", Within(1, 10)] = 2.5
    qp_asymmetry: Annotated[float, "surcharge on over-estimates", Within(-1, 100)] = 0.0
    w1: Annotated[
        float, "strength of the weight on positions between even and decided", Within(0, 30)
    ] = 0.0
    w2: Annotated[float, "shape of that weight", Within(0, 100)] = 0.5
    value_focus_min: Annotated[
        float, "a position's weight where net and score agree; 1 is off", Within(0.001, 1)
    ] = 1.0
    value_focus_slope: Annotated[
        float, "its rise, up to 1, with their gap in expected points", Within(0, 1000)
    ] = 4.0
    tb_remap_base: Annotated[float, "the score that a distant mate counts as", Within(0, 32000)] = (
        4000.0
    )
    tb_remap_scale: Annotated[float, "added to it for a mate on the board", Within(0, 32000)] = (
        4000.0
    )
    tb_remap_decay: Annotated[float, "factor on that for each ply to the mate", Within(0, 1)] = 0.85
