"""Copies positions in their order into another format: all of them, or the first."""

from collections.abc import Callable, Iterator
from pathlib import Path

from nnue_forge import native
from nnue_forge.data_loader.files import ChunkSpan, File, identify, open_file
from nnue_forge.datatools.output import check_data_target, warn_of_losses, writing_data
from nnue_forge.native import Format
from nnue_forge.support.errors import InputError
from nnue_forge.support.threads import progress

_ALL = 2**63


def convert(source: Path, target: Path, force: bool = True) -> int:
    """Return the number of positions."""
    format = check_data_target(target, [source], force)
    file = open_file(source)
    writer = native.DataWriter(format)
    positions = 0
    with writing_data(target, force) as out, progress(source.stat().st_size) as bar:
        for place in file.places():
            positions += writer.convert(file.reader, *place, out.write, _ALL)
            bar.update(place[1])
        out.write(writer.finish())
        _require_some(positions, source)
    warn_of_losses([file], format)
    return positions


def head(source: Path, target: Path, count: int, force: bool = False) -> int:
    """Return the number of positions, which is `count` unless the source has fewer."""
    format = check_data_target(target, [source], force)
    file = identify(source)
    with writing_data(target, force) as out:
        positions = stream_head(file, format, out.write, count)
    warn_of_losses([file], format)
    return positions


def stream_head(file: File, format: Format, sink: Callable[[bytes], object], count: int) -> int:
    """Reads no further than it has to, so a huge or unfinished file will do."""
    writer = native.DataWriter(format)
    positions = 0
    with progress(count, " positions") as bar:
        for place in _places(file):
            written = writer.convert(file.reader, *place, sink, count - positions)
            bar.update(written)
            if (positions := positions + written) == count:
                break
    sink(writer.finish())
    _require_some(positions, file.path)
    return positions


def _places(file: File) -> Iterator[ChunkSpan]:
    offset, size = 0, file.path.stat().st_size
    while offset < size:
        yield (place := file.reader.chunk_at(offset))
        offset = sum(place)


def _require_some(positions: int, source: Path) -> None:
    if not positions:
        raise InputError(f"{source}: the file holds no positions")
