"""nnue-pytorch's flags that have another name here, or no meaning."""

import argparse
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from nnue_forge.support.errors import InputError
from nnue_forge.support.flags import declared
from nnue_forge.training.settings import Settings

log = logging.getLogger("nnue")

RENAMED = {
    "filtered": "smart_fen_skipping",
    "wld_filtered": "wld_fen_skipping",
    "validation_datasets": "validation_data",
}


@dataclass(frozen=True)
class TheirFlags:
    """Flags that share one answer: a note if they cannot change the net, and else an error."""

    names: str
    advice: str
    harmless: bool | tuple[str, ...] = False  # always, never, or with these values
    nargs: int | str | None = None  # argparse's: 0 for a switch, "?" for one of Lightning's


_ROUNDS = "training always rounds"
_SCALES = (
    "nnue2score weight-scale-out weight-scale-l1 weight-scale-l2 weight-scale-l-out"
    " weight-quantized-max-hidden ft-quantized-one ft-quantized-max hidden-quantized-one"
    " hidden-quantized-max inference-l0-division-factor inference-sqr-crelu-division-factor"
)
_NESTED_SCALES = " ".join(f"quantize-config.{name}" for name in _SCALES.split())
_OFF = ("false", "0", "0.0", "none")

NNUE_PYTORCH = (
    TheirFlags("compile-backend", "the kernels are chosen with --backend", True),
    TheirFlags("data-loader-queue-size", "the loader is sized by --num-workers", True),
    TheirFlags("pin-memory no-pin-memory", "batches for a GPU are always page-locked", True, 0),
    TheirFlags("param-index", "it has none in nnue-pytorch either", True),
    TheirFlags("save-last-network", "last.ckpt is always kept; see --checkpoint-interval", True),
    TheirFlags("use-fake-act-quantization use-fake-weight-quantization", _ROUNDS, True, 0),
    TheirFlags(
        "no-use-fake-act-quantization no-use-fake-weight-quantization",
        f"{_ROUNDS}, but for --fake-quant-warmup-steps",
        nargs=0,
    ),
    TheirFlags(f"{_SCALES} {_NESTED_SCALES}", "scales come from --arch"),
)
# nnue-pytorch of 2021 took all flags of Lightning 1.x's trainer.
LIGHTNING = (
    TheirFlags(
        "log-every-n-steps flush-logs-every-n-steps log-gpu-memory track-grad-norm profiler",
        "the logs go by the clock, and a recipe can add callbacks and loggers",
        True,
    ),
    TheirFlags("logger", "a recipe can add loggers; see --config", True, "?"),
    TheirFlags(
        "enable-progress-bar process-position enable-model-summary weights-summary",
        "see --progress-bar-refresh-rate",
        True,
        "?",
    ),
    TheirFlags("checkpoint-callback enable-checkpointing", "last.ckpt is always kept", True, "?"),
    TheirFlags(
        "precision amp-backend amp-level",
        "--backend reference is all float32; the others mix precisions",
        True,
    ),
    TheirFlags(
        "auto-lr-find auto-scale-batch-size",
        "it has none in nnue-pytorch either; see --lr and `nnue bench tune`",
        True,
        "?",
    ),
    TheirFlags(
        "benchmark deterministic detect-anomaly terminate-on-nan",
        "runs always repeat, given --seed, and stop on a loss that is not finite",
        True,
        "?",
    ),
    TheirFlags(
        "auto-select-gpus sync-batchnorm replace-sampler-ddp prepare-data-per-node"
        " move-metrics-to-cpu inference-mode strategy distributed-backend",
        "devices are chosen with --gpus",
        True,
        "?",
    ),
    TheirFlags(
        "num-sanity-val-steps limit-test-batches limit-predict-batches min-epochs min-steps"
        " reload-dataloaders-every-n-epochs reload-dataloaders-every-epoch"
        " multiple-trainloader-mode truncated-bptt-steps gradient-clip-algorithm",
        "training has no such step",
        True,
        "?",
    ),
    TheirFlags("max-steps", "use --epoch-size and --max-epochs", ("-1", "none")),
    TheirFlags("limit-train-batches", "use --epoch-size", ("1.0",)),
    TheirFlags("limit-val-batches", "use --validation-size", ("1.0",)),
    TheirFlags("val-check-interval", "use --epoch-size and --check-val-every-n-epoch", ("1.0",)),
    TheirFlags("accumulate-grad-batches", "use a larger --batch-size", ("1", "none")),
    TheirFlags("gradient-clip-val", "Adam bounds each step, unclipped; leave it out", _OFF),
    TheirFlags("fast-dev-run overfit-batches", "use --epoch-size and --max-epochs", _OFF, "?"),
    TheirFlags("stochastic-weight-avg", "use --swa-start-epoch", _OFF, "?"),
    TheirFlags("weights-save-path", "use --default-root-dir", ("none",)),
    TheirFlags("num-nodes", "use torchrun or srun, with --gpus for each machine", ("1",)),
    TheirFlags("num-processes", "use --accelerator cpu and --devices", ("1",)),
    TheirFlags("tpu-cores ipus", "use --accelerator cuda or cpu", ("none",)),
    TheirFlags("plugins", "name callbacks and loggers in a recipe; see --config", ("none",)),
)
TRAIN = NNUE_PYTORCH + LIGHTNING


def _only_for_training() -> Iterator[TheirFlags]:
    """Their serialize.py takes the settings of the loss and the optimizer too, and ignores them."""
    for setting in declared(Settings):
        if setting.group in ("Loss", "Optimizer") or setting.name.startswith(("ls_", "init")):
            name = setting.flag.removeprefix("--")
            names, nargs = (f"{name} no-{name}", 0) if setting.type is bool else (name, None)
            yield TheirFlags(names, "it is a setting of training", True, nargs)


SERIALIZE = (
    *NNUE_PYTORCH,
    *_only_for_training(),
    TheirFlags("device loader-num-workers", "--ft-optimize takes seconds, on all cores", True),
    TheirFlags("cupy no-cupy", "--ft-optimize takes seconds, on all cores", True, 0),
)
# There, any value below our lowest means what our lowest means: off, or automatic.
_LOWEST = {
    "one_cycle_steps": 0,
    "network_save_period": 0,
    "validation_size": 0,
    "random_fen_skipping": 0,
    "soft_early_fen_skipping": 0,
    "early_fen_skipping": -1,
    "simple_eval_skipping": -1,
    "lambda_schedule_steps": -1,
    "swa_start_epoch": -1,
    "save_top_k": -1,
    "threads": -1,
}
# There, these values ask for the default.
_DEFAULT = {
    "batch_size": (-1, 0),
    "default_root_dir": ("None",),
    "process_group_backend": ("none",),
    "accelerator": ("none",),
}
_NEAREST_OPTIMIZERS = {"ranger21": "rangerlite", "schedulefree": "adamw"}


def refuse_optimizer(name: str) -> None:
    if nearest := _NEAREST_OPTIMIZERS.get(name.lower()):
        raise InputError(
            f"there is no optimizer {name} here; at the same --lr, steps of the same size come from"
            f" --optimizer-name {nearest}"
        )


class _Answer(argparse.Action):
    def __init__(self, row: TheirFlags, **options: Any) -> None:
        super().__init__(nargs=row.nargs, **options)
        self.row = row

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        row = self.row
        harmless = row.harmless is True or str(values or "true").lower() in (row.harmless or ())
        if not harmless:
            raise InputError(f"{flag} has no meaning here: {row.advice}")
        log.warning(f"{flag} has no effect here: {row.advice}")


def add_their_flags(parser: argparse.ArgumentParser, rows: Iterable[TheirFlags]) -> None:
    hidden: dict[str, Any] = {"help": argparse.SUPPRESS, "default": argparse.SUPPRESS}
    for theirs, ours in RENAMED.items():
        action: Any = "append" if ours == "validation_data" else argparse.BooleanOptionalAction
        parser.add_argument("--" + theirs.replace("_", "-"), dest=ours, action=action, **hidden)
    for row in rows:
        for name in row.names.split():
            parser.add_argument(f"--{name}", action=_Answer, row=row, **hidden)


def adopt(namespace: argparse.Namespace) -> None:
    """Deal with values that mean something only to nnue-pytorch."""
    refuse_optimizer(getattr(namespace, "optimizer_name", ""))
    given = vars(namespace)
    for name in given.keys() & _LOWEST.keys():
        given[name] = max(given[name], _LOWEST[name])
    for name in given.keys() & _DEFAULT.keys():
        if given[name] in _DEFAULT[name]:
            del given[name]
    if given.get("max_epochs") == -1:  # Lightning's word for no limit
        given["max_epochs"] = None
