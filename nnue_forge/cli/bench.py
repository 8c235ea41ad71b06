"""nnue bench: how fast this machine trains and loads, and which settings suit it."""

import argparse
import dataclasses
import json
from typing import Any

from nnue_forge.data_loader.files import BUNDLED_SAMPLE
from nnue_forge.data_loader.filters import Filters
from nnue_forge.support.flags import add_flags, given
from nnue_forge.training.settings import Settings

_LOADER = {field.name for field in dataclasses.fields(Filters)} | {
    "data",
    "batch_size",
    "num_workers",
    "arch",
    "backend",
    "features",
}
_TRAIN = _LOADER | {"l1", "l2", "l3", "resume_from_model", "optimizer_name"}
_TRAIN |= {"accelerator", "gpus", "threads"}


def register(commands: Any) -> None:
    actions = commands.add_parser("bench", help="time training or loading").add_subparsers(
        required=True, metavar="WHAT"
    )
    for name, text, flags, run in (
        (
            "train",
            "time the training step on batches that are already on the device",
            _TRAIN,
            run_train,
        ),
        (
            "loader",
            "time the host's part of a GPU run; with --backend cpu, of a CPU run",
            _LOADER,
            run_loader,
        ),
        ("tune", "time training by workers, threads and batch size", _TRAIN, run_tune),
    ):
        description = f"{text}; without DATA, on the bundled sample"
        parser = actions.add_parser(name, help=text, description=description)
        add_flags(parser, Settings, flags)
        parser.add_argument(
            "--seconds", type=_seconds, default=2.0, help="for each timing (default: 2)"
        )
        parser.add_argument("--json", action="store_true", help="print the result as JSON")
        parser.set_defaults(run=run)


def _seconds(text: str) -> float:
    if not 0 < float(text) <= 3600:
        raise argparse.ArgumentTypeError(f"{text} is not within 0 to 3600")
    return float(text)


def _flags(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"data": (str(BUNDLED_SAMPLE),), "seed": 0} | given(arguments, Settings)


def run_train(arguments: argparse.Namespace) -> None:
    from nnue_forge.bench.step import time_step

    r = time_step(_flags(arguments), arguments.seconds)
    if arguments.json:
        print(json.dumps(r))
        return
    print(
        f"{r['arch']} ({r['features']}), batch {r['batch_size']:,}, {r['backend']} on {r['device']}"
    )
    print(f"Training:   {r['positions_per_second']:,.0f} positions/s, {r['step_ms']:.3f} ms a step")
    print(f"Validation: {r['validation_positions_per_second']:,.0f} positions/s")
    print(f"Memory:     {r['memory_bytes'] / 1e9:.2f} GB")
    if "floor_ms" in r:
        print(
            f"Floor:      {r['floor_ms']:.3f} ms at {r['bytes_per_second'] / 1e9:,.0f} GB/s and"
            f" {r['flops_per_second'] / 1e12:.3g} TFLOP/s; the step takes"
            f" {r['floor_ratio']:.2f} times that"
        )
    print("Stages, run one after another:")
    for stage, ms in r["stage_ms"].items():
        print(f"  {stage:22}{ms:9.3f} ms")


def run_loader(arguments: argparse.Namespace) -> None:
    from nnue_forge.bench.loader import time_loader

    r = time_loader(Settings(**_flags(arguments)), arguments.seconds)
    text = (
        f"{r['num_workers']} workers read {r['read_per_second']:,.0f} positions/s and keep"
        f" {r['kept_per_second']:,.0f} ({r['kept_share']:.2%}); the first batch took"
        f" {r['first_batch_seconds']:.2f} s"
    )
    print(json.dumps(r) if arguments.json else text)


def run_tune(arguments: argparse.Namespace) -> None:
    from nnue_forge.bench.tune import advice, tune

    rows = []
    if not arguments.json:
        print("batch size  threads  workers   positions/s  waiting for data")
    for row in tune(_flags(arguments), arguments.seconds):
        rows.append(row)
        if not arguments.json:
            print(
                f"{row.batch_size:10,}{row.threads:9}{row.num_workers:9}"
                f"{row.positions_per_second:14,.0f}{row.data_wait:18.0%}",
                flush=True,
            )
    result = {"rows": [row._asdict() for row in rows], "advice": advice(rows)}
    print(json.dumps(result) if arguments.json else result["advice"])
