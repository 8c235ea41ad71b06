"""The net that a run starts from."""

import logging

from nnue_forge.architecture.description import Architecture
from nnue_forge.architecture.shapes import choose, wanted_for
from nnue_forge.model import NNUE
from nnue_forge.nets.carry import CHECKED_POSITIONS, carry
from nnue_forge.nets.clip_limits import find_excess_weights, raise_clip_limits
from nnue_forge.nets.files import Stored, with_virtual_rows
from nnue_forge.nets.fresh import fresh_model
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import naming
from nnue_forge.training.optimizers import OPTIMIZERS
from nnue_forge.training.settings import Settings
from nnue_forge.training.stack_table import with_stack_flags
from nnue_forge.uci.process import Engine

log = logging.getLogger("nnue")


def _wanted(settings: Settings, stored: Stored | None) -> Architecture:
    flags, engine = settings.shape_flags, Engine.open(settings.engine) if settings.engine else None
    loaded = engine.architectures() if engine else []  # its main net comes first
    origin = f"--engine ({engine.name})" if engine else ""
    if stored:
        arch = wanted_for(stored.model.arch, settings.arch, flags, stored.hides_scales)
    elif settings.arch or not loaded:
        arch = choose(settings.arch, flags)
    else:
        arch = next((preset for preset in loaded if preset.width == settings.l1), loaded[0])
        flags.require(arch, origin)
    if loaded and all(preset.form != arch.form for preset in loaded):
        advice = f"; --arch {loaded[0].name} carries its weights over" if stored else ""
        raise InputError(f"{origin} means {loaded[0].name}, but the net is {arch.name}{advice}")
    return arch


def _seed(settings: Settings) -> int:
    return settings.init_seed if settings.init_seed >= 0 else settings.seed or 0


def _virtual(settings: Settings) -> bool | None:
    """Whether the settings ask for virtual rows; None leaves it to the net."""
    if settings.shape_flags.virtual is None and OPTIMIZERS[settings.optimizer_name].whitening:
        return True
    return settings.shape_flags.virtual


def new_model(settings: Settings) -> NNUE:
    arch, virtual = _wanted(settings, None), _virtual(settings)
    arch = with_stack_flags(arch, settings, keep_table=False)
    if virtual is None:
        virtual = arch.features.pieces.factoriser
    return fresh_model(arch, virtual, _seed(settings), settings.init, settings.init_ft_inputs)


def continued_model(settings: Settings, stored: Stored, source: str) -> NNUE:
    """Of a run that goes on with its optimizer, and so cannot change its net."""
    model, arch = stored.model, _wanted(settings, stored)
    if arch.form != model.arch.form:
        raise InputError(
            f"{source} means {model.arch.name}, not {arch.name}; to carry its weights into a new"
            " run, use --resume-from-model"
        )
    if settings.shape_flags.virtual not in (None, model.virtual):
        raise InputError(
            f"{source} means {model.feature_name}, but --features is {settings.features}"
        )
    return model


def carried_model(settings: Settings, stored: Stored, source: str) -> tuple[NNUE, NNUE | None]:
    """Return the net in the shape that is asked for and, if some of it was lost, the whole one."""
    model, original = _transfer_weights(settings, stored, source)
    previous_arrays = model.arch.arrays
    model = raise_clip_limits(model, stored.model.arch)
    for name, array in model.arch.arrays.items():
        if array.limit > previous_arrays[name].limit:
            log.info(
                f"{source}: '{name}' exceeds head.limit={model.arch.head.limit:g}, so training"
                f" clips that array at ±{array.limit / array.scale:.4g}"
            )
    if not (excess := find_excess_weights(model)):
        return model, original
    for name, peak in excess.items():
        array = model.arch.arrays[name]
        log.warning(
            f"{source}: '{name}' has weights up to ±{peak / array.scale:.4g}, which are clipped to"
            f" ±{array.limit / array.scale:.4g}, the training limit of {model.arch.name}"
        )
    # `model` may share its tensors with the original, whose loss is reported after the clipping.
    tensors = {name: tensor.clone() for name, tensor in model.tensors().items()}
    return NNUE(model.arch, tensors), stored.model


def _transfer_weights(settings: Settings, stored: Stored, source: str) -> tuple[NNUE, NNUE | None]:
    model, arch = stored.model, _wanted(settings, stored)
    has_table = model.arch.file.stack_table and model.arch.stacks.key == arch.stacks.key
    arch, virtual = with_stack_flags(arch, settings, has_table), _virtual(settings)
    if virtual is False and model.virtual and arch == model.arch:
        raise InputError(
            f"{source} means {model.feature_name}, but --features is {settings.features}"
        )
    if arch == model.arch and arch.stacks.shared_terms == model.arch.stacks.shared_terms:
        return with_virtual_rows(model, virtual or model.virtual), None
    if virtual is None:  # new groups begin alike, and shared rows let them go on learning together
        virtual = model.virtual or (
            arch.features.pieces.factoriser and arch.pieces != model.arch.pieces
        )
    with naming(source):
        carried = carry(model, arch, virtual, _seed(settings))
    text = f"Carried {model.arch.name} to {arch.name}"
    if carried.lost:
        log.warning(f"{text}, which has no place for {'; or for '.join(carried.lost)}")
        return carried.model, model
    log.info(f"{text}; {CHECKED_POSITIONS:,} positions evaluate as before")
    return carried.model, None
