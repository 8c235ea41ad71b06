"""Stockfish's .nnue file: a version, a hash, a description, and the fields of nnue_layout.py."""

import contextlib
import json
import re

import numpy as np
from numpy.typing import NDArray

from nnue_forge.architecture.description import WIDEST, Architecture
from nnue_forge.architecture.shapes import changed, named, scales_of
from nnue_forge.architecture.tables import from_table, presets, stockfish_presets, to_table
from nnue_forge.formats.net import Net, Reader, encoded, word
from nnue_forge.formats.nnue_layout import Hashes, fields
from nnue_forge.formats.recognise import Body
from nnue_forge.support.errors import InputError

LONGEST_DESCRIPTION = 1 << 20
# Ends the description of a net whose bytes do not reveal its architecture: a name, or all of it.
_TAG = re.compile(r" \[architecture ([\w.,=+-]{1,200}|\{.*\})\]\Z")
_AFTER_18 = (
    "or it is for a development version after Stockfish 18, which has that release's hash but other"
    " threats, and is not supported"
)


def _tag(arch: Architecture) -> str:
    if arch.name.partition(",")[0] in presets():
        with contextlib.suppress(InputError):
            if named(arch.name).form == arch.form:
                return arch.name
    # The name may be a path on this machine, which a published net should not tell.
    return json.dumps(
        to_table(arch) | {"name": arch.name.rpartition("/")[2]}, separators=(",", ":")
    )


def _tagged(tag: str) -> Architecture | None:
    with contextlib.suppress(ValueError, RecursionError):
        if tag.startswith("{"):
            return from_table(json.loads(tag))
        if ".toml" not in tag.lower():
            return named(tag)
    return None


def encode_nnue(net: Net) -> list[bytes]:
    """The file, in two pieces."""
    arch, hashes = net.arch, Hashes.of(net.arch)
    body, text = b"".join(encoded(fields(net))), net.description
    found = Body(hashes.version, hashes.file, np.frombuffer(body, np.uint8)).recognise()
    if (
        not found
        or found.form != arch.form
        or (arch.name.partition(",")[0] in presets() and found.name != arch.name)
    ):
        text += f" [architecture {_tag(arch)}]"
    description = text.encode(errors="surrogateescape")
    if len(description) > LONGEST_DESCRIPTION:
        raise InputError("the description is longer than 1 MiB")
    return [word(hashes.version) + word(hashes.file) + word(len(description)) + description, body]


def _architecture(
    body: Body, description: str, given: Architecture | None
) -> tuple[Architecture, str]:
    """Return it, and the description without its tag."""
    tag = _TAG.search(description)
    # Another tool may have kept the text of another net.
    if tag and (tagged := _tagged(tag[1])) and body.fits(tagged):
        return body.with_table(tagged), description[: tag.start()]
    if given and ".toml" in given.name.lower() and body.fits(given):
        return body.with_table(given), description
    if not (arch := body.recognise()):
        if body.hashes.transformer ^ presets()["sf18"].features.hash <= 2 * WIDEST:
            raise InputError(f"it is truncated; {_AFTER_18}")
        raise InputError(
            f"its shape is unknown (file hash {body.hashes.file:08X}), or it is truncated;"
            " `nnue info` lists the architectures, and --arch takes a description"
        )
    # Two of the scales have one version, so a custom shape without threats does not reveal its own.
    if (
        given
        and not arch.engines
        and not arch.listed.sets
        and given.file.version == arch.file.version
    ):
        arch = changed(arch, scales=scales_of(given))
    return arch, description


def parse_nnue(data: NDArray[np.uint8], given: Architecture | None = None) -> Net:
    """`given` decides what the file leaves open."""
    reader = Reader(data)
    known = [*stockfish_presets(), *([given] if given else [])]
    version, file_hash, length = reader.word(), reader.word(), reader.word()
    start = data[12 : 12 + min(length, LONGEST_DESCRIPTION)].tobytes()
    if version not in {arch.file.version for arch in known} and b" [architecture {" not in start:
        raise InputError(
            f"not a .nnue file: it begins with {data[:4].tobytes()!r}; if it is another"
            " engine's net, give its description to --arch"
        )
    if length > LONGEST_DESCRIPTION:
        raise InputError(f"the description claims {length:,} bytes; the limit is 1 MiB")
    description = reader.take(length).tobytes().decode(errors="surrogateescape")
    net = Net.blank(
        *_architecture(Body(version, file_hash, data[reader.offset :]), description, given)
    )
    try:
        reader.read(fields(net))
        if reader.left:
            raise InputError(
                f"{reader.left:,} bytes follow the end of the net, and engines refuse that"
            )
    except InputError as error:
        if net.arch.features.hash != presets()["sf18"].features.hash:
            raise
        raise InputError(f"{error}; {_AFTER_18}") from error
    return net
