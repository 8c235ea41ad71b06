"""Converts text with one record per line, which may be compressed, to a data file."""

import functools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import chess

from nnue_forge import native
from nnue_forge.data_loader.files import File, identify
from nnue_forge.data_loader.formats import detect_text_format
from nnue_forge.datatools.output import check_data_target, warn_of_losses, writing_data
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import first_bytes, naming
from nnue_forge.support.text import is_compressed, open_text
from nnue_forge.support.threads import progress
from nnue_forge.uci.units import Units

log = logging.getLogger("nnue")

BLOCK_LENGTH = 1 << 20  # characters; also the maximum length of a line
# Large for precision, and below the score at which Units.score clamps with any --units.
PROBE_CENTIPAWNS = 1500


class ConversionCounts(NamedTuple):
    position_count: int
    damaged_count: int  # lines skipped with `skip_damaged`


def convert_text(
    source: Path,
    target: Path,
    units: Units | None = None,
    skip_damaged: bool = False,
    force: bool = False,
) -> ConversionCounts:
    """With `units`, the scores of any format are taken as centipawns."""
    target_format = check_data_target(target, [source], force)
    compressed = is_compressed(source)
    first_bytes(source, compressed)
    format = detect_text_format(source) if compressed else identify(source).format
    if not format.has_scores and not target_format.has_moves:
        raise InputError(
            f"{source}: it has no scores, which {target_format.name} requires;"
            " write a .binpack, .bin or .plain"
        )
    get_scale = functools.partial(_get_units_per_centipawn, units) if units else None
    converter = native.TextConverter(format, target_format, skip_damaged, get_scale)
    with (
        writing_data(target, force) as output,
        progress(None if compressed else source.stat().st_size) as bar,
    ):
        for block in _read_line_blocks(source):
            with naming(source):
                output.write(converter.convert_lines(block))
            bar.update(len(block))
        output.write(converter.finish())
        if not converter.position_count:
            raise InputError(f"{source}: the file holds no positions")
    if format.has_scores and (units or format.has_centipawns):
        log.info(f"{source}: {(units or Units()).note}")
    warn_of_losses([File(source, format, native.DataFile(source, format))], target_format)
    return ConversionCounts(converter.position_count, converter.damaged_count)


def _get_units_per_centipawn(units: Units, fen: str) -> float:
    return units.score(PROBE_CENTIPAWNS, chess.Board(fen)) / PROBE_CENTIPAWNS


def _read_line_blocks(path: Path) -> Iterator[str]:
    with open_text(path, errors="replace") as file:  # the parser reports the line of a bad byte
        while block := file.read(BLOCK_LENGTH):
            if len(line_end := file.readline(BLOCK_LENGTH)) == BLOCK_LENGTH:
                raise InputError(f"{path}: a line is longer than 1 MiB")
            yield block + line_end
