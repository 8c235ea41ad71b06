"""Chooses a description by the flags, and changes its shape.

A changed preset has a name that says it all, such as sf17,l1=512,l2=31.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nnue_forge.architecture.description import Architecture, Listed
from nnue_forge.architecture.head import Head, Layer
from nnue_forge.architecture.tables import presets, read_description, stockfish_presets
from nnue_forge.features.pieces import PieceSet
from nnue_forge.features.sets import HALFKA_V2_HM, parse_features
from nnue_forge.native import MOST_OUTPUTS
from nnue_forge.support.errors import InputError

# Stockfish has varied how its layers connect, and their scales. These presets stand for each way.
DESIGNS = {"squared": "sf15.1", "deep": "sf19", "plain": "sf14.1", "pairwise": "sf15"}
SCALES = {"127": "sf17", "255": "sf18", "256": "sf19"}
CODINGS = {"none": False, "leb128": True}


def _with_fields_of(head: Head, other: Head, own: str, of_layers: str) -> Head:
    def taken(source: object, names: str) -> dict[str, Any]:
        return {name: getattr(source, name) for name in names.split()}

    if not head.fc2:
        raise InputError("only a head of three layers has Stockfish's 'layers' and 'scales'")
    layers: dict[str, Any] = {
        layer.name: replace(layer.described, **taken(getattr(other, layer.name), of_layers))
        for layer in head.layers
    }
    return replace(head, **taken(other, own), **layers)


def _with_design(arch: Architecture, name: str) -> Architecture:
    other = presets()[DESIGNS[name]].head
    return replace(
        arch, head=_with_fields_of(arch.head, other, "activation skip output_reads", "activation")
    )


def _with_scales(arch: Architecture, name: str) -> Architecture:
    other, file = presets()[SCALES[name]], arch.file
    head = _with_fields_of(
        arch.head, other.head, "scale ceiling shift input_scale", "scale sum_scale shift"
    )
    if any(file.version == presets()[preset].file.version for preset in SCALES.values()):
        file = replace(file, version=other.file.version)
    return replace(arch, head=head, file=file)


def _name_among(
    arch: Architecture, names: dict[str, str], change: Callable[[Architecture, str], Architecture]
) -> str | None:
    for name in names:
        try:
            if change(arch, name).head == arch.head:
                return name
        except InputError:
            continue
    return None


@functools.lru_cache
def design_of(arch: Architecture) -> str | None:
    return _name_among(arch, DESIGNS, _with_design)


@functools.lru_cache
def scales_of(arch: Architecture) -> str | None:
    return _name_among(arch, SCALES, _with_scales)


def _with_features(arch: Architecture, text: str) -> Architecture:
    features = parse_features(text, arch.features)[0]
    pieces = next((part for part in features.parts if isinstance(part, PieceSet)), None)
    after = len(features.parts) - 1 - features.parts.index(pieces) if pieces else 0
    listed = Listed(tuple(part.name for part in features.listed), arch.listed.mirror, after)
    return replace(arch, pieces=pieces, listed=listed)


def _with_neurons(arch: Architecture, name: str, neurons: int) -> Architecture:
    flag = f"L{int(name[-1]) + 2}"
    if name not in [layer.name for layer in arch.head.layers[:-1]]:
        raise InputError(f"{arch.name} is {arch.outline}, so it has no {flag}")
    if not 0 < neurons <= MOST_OUTPUTS:
        raise InputError(f"{flag} is {neurons}; a dense layer has 1 to {MOST_OUTPUTS} outputs")
    layer: Layer = getattr(arch.head, name)
    changes: dict[str, Any] = {name: replace(layer, neurons=neurons)}
    return replace(arch, head=replace(arch.head, **changes))


@dataclass(frozen=True)
class _Key:
    """A word in the name of a changed preset."""

    get: Callable[[Architecture], object]
    set: Callable[[Architecture, Any], Architecture]


_KEYS = {
    "features": _Key(lambda arch: arch.features.name(), _with_features),
    "l1": _Key(lambda arch: arch.width, lambda arch, n: replace(arch, width=int(n))),
    "l2": _Key(lambda arch: arch.l2, lambda arch, n: _with_neurons(arch, "fc0", int(n))),
    "l3": _Key(lambda arch: arch.l3, lambda arch, n: _with_neurons(arch, "fc1", int(n))),
    "layers": _Key(design_of, _with_design),
    "scales": _Key(scales_of, _with_scales),
    "compression": _Key(
        lambda arch: "leb128" if arch.file.leb128 else "none",
        lambda arch, name: replace(arch, file=replace(arch.file, leb128=CODINGS[name])),
    ),
}


def _with_values(arch: Architecture, values: dict[str, Any]) -> Architecture:
    """Each change has to leave a sound net, so one that fails is tried again after the others."""
    postponed: dict[str, Any] = {}
    for key, value in values.items():
        try:
            arch = _KEYS[key].set(arch, value)
        except InputError:
            postponed[key] = value
            if len(postponed) == len(values):
                raise
    return _with_values(arch, postponed) if postponed else arch


def changed(arch: Architecture, **values: Any) -> Architecture:
    """With other values for the keys above, unless they are None. The result may be a preset."""
    new = _with_values(arch, {key: value for key, value in values.items() if value is not None})
    if new == arch:
        return arch
    for preset in reversed(stockfish_presets()):
        if (preset.width, preset.l2) != (new.width, new.l2):
            continue
        alike = replace(new, file=replace(new.file, joint_psqt=preset.file.joint_psqt))
        if alike.form == preset.form:
            return replace(preset, stacks=new.stacks)
    if new.head.activation == "crelu" and scales_of(new) in ("255", "256"):
        raise InputError(f"only nets with a pairwise product can have the scales {scales_of(new)}")
    base = presets().get(arch.name.partition(",")[0], arch)
    words = [
        f"{word}={key.get(new)}" for word, key in _KEYS.items() if key.get(new) != key.get(base)
    ]
    option = "EvalFile" if new.file.format == "nnue" else new.option
    engine = replace(new.engine, releases=(), option=option)
    return replace(new, name=",".join([base.name, *words]), engine=engine)


def named(name: str) -> Architecture:
    """What --arch stands for: a preset or a .toml file, and any changes after commas."""
    if (end := name.lower().rfind(".toml")) >= 0:
        base, rest = read_description(Path(name[: end + 5]).expanduser()), name[end + 5 :]
    else:
        first, _, rest = name.partition(",")
        base = presets().get(first.strip().lower())  # type: ignore[assignment]
    try:
        values = dict(word.split("=") for word in rest.lower().replace(" ", "").split(",") if word)
        if base:
            return changed(base, **values)
    except InputError:
        raise
    except (KeyError, ValueError):
        pass
    raise InputError(
        f"unknown architecture '{name}'; supported: {', '.join(presets())}, or a .toml file"
    )


@dataclass(frozen=True)
class ShapeFlags:
    """What --features, --l1, --l2 and --l3 ask for."""

    features: str | None = None
    l1: int | None = None
    l2: int | None = None
    l3: int | None = None

    @property
    def virtual(self) -> bool | None:
        return "^" in self.features if self.features else None

    @property
    def sets(self) -> str:
        """None are named by a bare ^, which only asks for virtual rows."""
        return "" if self.features in (None, "^") else str(self.features)

    def unmet(self, arch: Architecture) -> dict[str, Any]:
        """By key. The net's own version of a set, and its own order of sets, meet the flag."""
        values: dict[str, Any] = {"features": None, "l1": self.l1, "l2": self.l2, "l3": self.l3}
        if self.sets:
            features = parse_features(self.sets, arch.features)[0]
            if set(features.parts) != set(arch.features.parts):
                values["features"] = features.name()
        return {
            key: value for key, value in values.items() if value not in (None, _KEYS[key].get(arch))
        }

    def applied(self, arch: Architecture) -> Architecture:
        return changed(arch, **self.unmet(arch))

    def require(self, arch: Architecture, origin: str) -> None:
        for key, value in self.unmet(arch).items():
            subject = "features are" if key == "features" else f"{key.upper()} is"
            raise InputError(
                f"{origin} means {arch.name}, whose {subject} {_KEYS[key].get(arch)}, not {value}"
            )

    def nearest_preset(self) -> Architecture:
        """The newest that fits; else the newest with these features, or with the most of them."""
        asked = self if self.sets else replace(self, features=HALFKA_V2_HM.name())

        def nearness(arch: Architecture) -> tuple[object, ...]:
            features, unmet = parse_features(asked.sets, arch.features)[0], asked.unmet(arch)
            alike = bool(features.listed) == bool(arch.features.listed)
            shared = len(set(features.parts) & set(arch.features.parts))
            # Where the flags fit a net with PSQT and one without, they mean the released one.
            return (
                not unmet,
                "features" not in unmet,
                features.pieces.weights == arch.features.pieces.weights,
                alike,
                shared,
                arch.psqt,
            )

        nearest = max(reversed(stockfish_presets()), key=nearness)
        if self.unmet(nearest) and "full_threats" in self.sets.lower().replace(" ", "").split("+"):
            raise InputError(
                f"--features {self.features} with these widths is no Stockfish's net, and the"
                " threats and scales have changed from version to version; say which you mean with"
                " --arch sf18, sf19 or another of `nnue info`"
            )
        return nearest


def wanted_for(
    net: Architecture, arch: str | None, flags: ShapeFlags, hides_scales: bool
) -> Architecture:
    """What the flags ask for, given a net that has this architecture already.

    Where the net's file `hides_scales`, the name of a release's net says no more than those.
    """
    if not arch:
        return flags.applied(net)
    asked = named(arch)
    released = [preset for preset in stockfish_presets() if preset.engine.name == "Stockfish"]
    if hides_scales and asked in released and scales_of(asked) == scales_of(net):
        return flags.applied(net)
    asked = flags.applied(asked)
    is_preset = asked.name.partition(",")[0] in presets()
    if (
        is_preset
        and net.file.stack_table
        and asked.file.stack_table
        and net.stacks.key == asked.stacks.key
    ):
        asked = replace(
            asked, stacks=replace(asked.stacks, owners=net.stacks.owners)
        )  # its own table
    same = asked.form == net.form and (asked.name in presets() or asked == net)
    return net if same else asked


def choose(arch: str | None, flags: ShapeFlags) -> Architecture:
    """For a fresh net."""
    return flags.applied(named(arch) if arch else flags.nearest_preset())
