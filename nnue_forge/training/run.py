"""A run from start to end: one Trainer.fit for each stage."""

import contextlib
import gc
import logging
import math
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from nnue_forge.architecture.tables import Table
from nnue_forge.backends.base import Backend
from nnue_forge.data_loader.dataset import DataSet
from nnue_forge.model import NNUE
from nnue_forge.support.errors import InputError
from nnue_forge.support.flags import seconds
from nnue_forge.support.sniff import AnyPath
from nnue_forge.training import best, history, machine, optimizers, report
from nnue_forge.training.backend_choice import start_backend
from nnue_forge.training.banner import log_run_config
from nnue_forge.training.embedded_architecture import (
    encode_custom_architecture,
    extract_architecture,
)
from nnue_forge.training.extensions import Extensions
from nnue_forge.training.fit import fit, quiet_lightning
from nnue_forge.training.folder import SETTINGS, RunFolder, has_finished
from nnue_forge.training.logs import RunLogger
from nnue_forge.training.loss import Loss
from nnue_forge.training.module import DivergedError, NNUEModule
from nnue_forge.training.progress import Progress
from nnue_forge.training.ranks import RankLostError, Ranks, is_leader
from nnue_forge.training.recipes import (
    Recipe,
    Stage,
    absolute,
    checked_settings,
    load_recipe,
    overridden,
    write_recipe,
)
from nnue_forge.training.resume_command import build_recipe_arguments, format_resume_command
from nnue_forge.training.saving import Saver, SelfCheck
from nnue_forge.training.settings import Settings
from nnue_forge.training.start import Start, prepare
from nnue_forge.training.stopping import CALLBACK_REASON, Stopper
from nnue_forge.training.taught_data import open_data
from nnue_forge.training.weight_tracker import WeightTracker

log = logging.getLogger("nnue")


@dataclass(frozen=True)
class TrainedRun:
    folder: Path
    last_checkpoint: Path
    last_net: Path | None  # None if the run was interrupted, and every export was refused
    best_net: Path | None  # None without validation
    losses: dict[str, dict[int, float]]  # the losses of metrics.csv, by step
    steps: int
    finished: bool
    stopped_by: str | None


def train(
    data: AnyPath | Iterable[AnyPath] | None = None,
    *,
    config: AnyPath | None = None,
    callbacks: Callback | Iterable[Callback] | None = None,
    logger: Logger | Iterable[Logger] | None = None,
    started: float | None = None,
    **settings: Any,
) -> TrainedRun | None:
    """Train a net. The keywords are train.py's flags, and override the recipe in `config`.

    `max_time` counts from `started`, a time.monotonic(), or else from now. With several ranks,
    only the first has the callbacks and loggers and gets the run; the others get None.
    """
    started = time.monotonic() if started is None else started
    given = checked_settings({"data": data} | settings)
    recipe_path = Path(config or "").expanduser()
    recipe = load_recipe(recipe_path) if config else Recipe([{}])
    stages = [overridden(stage, given) for stage in recipe.stages]
    limit = stages[0].get("max_time")
    stopper = Stopper(started + (seconds(limit) if limit else math.inf))
    if not is_leader():
        log.setLevel(logging.WARNING)
    table = None if "arch" in given else recipe.architectures.get(stages[0].get("arch", ""))
    start = _prepare_embedded(stages, table, recipe_path) if table else prepare(stages, is_leader())
    recipe_arguments = build_recipe_arguments(recipe_path, given)
    try:
        if start.ended_by_callback:
            return _report_ended_run(start, stopper, recipe_arguments if config else [])
        with quiet_lightning():
            extensions = Extensions([], [])
            if is_leader():
                extensions = Extensions.of(recipe, callbacks, logger, recipe_arguments)
                _open_data_early(start)
            ranks = Ranks.launch(start.settings)
            _follow_first_rank(start, ranks)
            first_stage = start.counters.stage
            while model := _run_stage(start, ranks, stopper, extensions, first_stage):
                start = start.next_stage(model)
                gc.collect()  # the Trainer and the module form a cycle that holds the old weights
    except (DivergedError, RankLostError):
        if is_leader():  # the first rank reports for all
            raise
    finally:
        stopper.restore_handlers()
        if start.folder:
            start.folder.close()
    return _result(start, start.folder, stopper) if start.folder else None


def _prepare_embedded(stages: list[Stage], architecture: Table, recipe_path: Path) -> Start:
    """As `prepare`, with the architecture that the recipe embeds instead of the one it names."""
    with extract_architecture(architecture, recipe_path) as path:
        start = prepare([stage | {"arch": path} for stage in stages], is_leader())
    start.stages = [stage | {"arch": stages[0]["arch"]} for stage in start.stages]
    return start


def _report_ended_run(
    start: Start, stopper: Stopper, recipe_arguments: list[str]
) -> TrainedRun | None:
    """Submitting the command again must not train past the callback's decision."""
    command = format_resume_command(Path(str(start.continued)), recipe_arguments)
    log.info(f"A callback has finished this run. To train it further:\n  {command}")
    if not start.folder:
        return None
    stopper.reason = CALLBACK_REASON
    start.folder.mark(finished=True)
    return _result(start, start.folder, stopper)


def _result(start: Start, folder: RunFolder, stopper: Stopper) -> TrainedRun:
    reached_end = start.is_last_stage and start.settings.ends_after(start.counters.epoch)
    return TrainedRun(
        folder.path,
        folder.last_checkpoint,
        folder.last_net if folder.last_net.exists() else None,
        folder.best_net if folder.best_net.exists() else None,
        history.losses_in(folder.path),
        start.counters.step,
        reached_end or has_finished(folder.path),
        None if reached_end else stopper.reason or "another rank",
    )


def _open_data_early(start: Start) -> None:
    """Bad files are named now: not when their stage begins, and not by every rank."""
    alone = (start.settings.devices or 1) == 1 and "," not in (start.settings.gpus or "").strip(",")
    for stage in range(start.counters.stage + alone, len(start.stages)):
        settings = start.settings_of(stage)
        if not settings.has_teacher:
            DataSet.open(settings.data + settings.validation_data)


def _follow_first_rank(start: Start, ranks: Ranks) -> None:
    """Take rank 0's seed and weights."""
    for stage in range(start.counters.stage + 1, len(start.stages)):
        if start.settings_of(stage).batch_size % ranks.count:
            raise InputError(f"stage {stage + 1}: its batch does not divide among the ranks")
    seed = ranks.follow_leader(torch.tensor(start.settings.seed))
    start.settings = replace(start.settings, seed=int(seed))
    for name, weight in start.model.weights.items():
        if not weight.detach().sum().isfinite():
            raise InputError(f"the weights to start from are not finite in layer '{name}'")
        weight.data = ranks.follow_leader(weight.detach().clone())  # no longer a view of its file


def _run_stage(
    start: Start, ranks: Ranks, stopper: Stopper, extensions: Extensions, first_stage: int
) -> NNUE | None:
    """If another stage is to follow, return the net for it."""
    workers = machine.claim(start.settings, ranks.device, ranks.sharing_cores)
    data = open_data(start.settings, ranks, start.holdout_history)
    start.holdout_history = data.holdout_history
    start.fit_epoch_to(data.positions_a_pass)
    settings = data.settings = start.settings
    counters, leader, identity = start.counters, ranks.rank == 0, data.identity
    if start.state and start.state.fitted_defaults and start.state.data_identity != identity:
        log.info("Changed: the training data is not what the checkpoint's run read")
    loss = Loss(settings, ranks.device)
    backend = _backend(start, ranks, loss)

    with contextlib.ExitStack() as cleanup:
        cleanup.callback(backend.close)
        stream = data.stream(backend, ranks, counters, workers)
        cleanup.callback(stream.close)
        validation = cleanup.enter_context(ThreadPoolExecutor(1)).submit(
            data.validation_batches if leader else lambda _: [], backend
        )
        module = NNUEModule(start, ranks, backend, loss, stream, validation)
        stopper.listen()
        if not leader:
            fit(module, [stopper, SelfCheck()], [])
        else:
            log_run_config(module, start.stages, workers, data)
            if whole := start.uncarried:
                report.loss_before_carrying(whole, data, module.settings)
            start.uncarried = None
            if counters.stage == first_stage:
                for logger in extensions.loggers:
                    logger.log_hyperparams(_hyperparameters(start))
            _lead(start, module, stopper, extensions, workers, identity)
        goes_on = module.finished and not start.is_last_stage and not module.stopping
        return module.final_model() if goes_on else None


def _all_stages(start: Start) -> list[Settings]:
    return [Settings(**absolute(vars(start.settings_of(i)))) for i in range(len(start.stages))]


def _hyperparameters(start: Start) -> dict[str, Any]:
    """The first stage's settings, and under stageN/ those in which a later stage differs."""
    first, *later = map(vars, _all_stages(start))
    values = dict(first)
    for number, stage in enumerate(later, 2):
        values |= {f"stage{number}/{name}": x for name, x in stage.items() if x != first[name]}
    return {name: list(x) if isinstance(x, tuple) else x for name, x in values.items()}


def _lead(
    start: Start,
    module: NNUEModule,
    stopper: Stopper,
    extensions: Extensions,
    workers: int,
    data_identity: str,
) -> None:
    """Train as rank 0, which also writes and reports."""
    root = Path(start.settings.default_root_dir).expanduser()
    folder = start.folder = start.folder or RunFolder.create(root)
    logs = RunLogger(folder.path, start.counters.step)
    logs.guarded(folder.mark, False)
    architecture = encode_custom_architecture(module.model.arch)
    logs.guarded(write_recipe, _all_stages(start), folder.path / SETTINGS, architecture)
    if start.continued:
        logs.guarded(folder.note_parent, start.continued)
        logs.guarded(best.inherit, start.continued, start.counters.step, folder)
    log.info(f"{'Output:':12}{folder.path}")
    saver = Saver(module, folder, start.stages, data_identity, start.holdout_history)
    progress = Progress(module, workers, stopper.deadline)
    # In this order, an epoch is checked, saved and reported before users' callbacks see it.
    callbacks = [stopper, SelfCheck(), saver, progress, *extensions.callbacks]
    module.tracker = WeightTracker(module.model) if extensions.callbacks else None
    try:
        fit(module, callbacks, [*extensions.loggers, logs])
    except (DivergedError, machine.MachineError) as error:
        kept = []
        if folder.last_checkpoint.exists():
            kept.append(f"{folder.last_checkpoint} is the last good checkpoint")
        if folder.best_net.exists():
            kept.append(f"{folder.best_net} is the best net")
        raise type(error)(f"{error}; {', and '.join(kept) or 'nothing was saved'}") from error
    finally:
        saver.close()
        logs.close()
        if module.tracker:
            module.tracker.close()
    if module.finished and not start.is_last_stage:
        saver.keep_stage()
    if report.log_run_summary(
        module, saver, stopper.reason, start.is_last_stage, extensions.recipe_arguments
    ):
        folder.mark(finished=True)


def _backend(start: Start, ranks: Ranks, loss: Loss) -> Backend:
    model, settings = start.model.to(ranks.device), start.settings
    state, start.state = start.state, None  # it keeps the checkpoint's file in memory
    if not state:
        model.clip_all()
    backend = start_backend(settings.backend, model, loss, optimizers.extras(settings))
    if len({row[0] for row in ranks.gather(backend.name == "reference")}) > 1:
        raise machine.MachineError("the backend works on only some ranks; run `nnue doctor`")
    backend.exchange = ranks.exchange
    if state:
        for kind, tensors in backend.states().items():
            for name, tensor in tensors.items():
                tensor.copy_(getattr(state, kind)[name])
    return backend
