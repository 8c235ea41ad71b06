"""Decodes whole files, to find beforehand what a run would meet."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nnue_forge import native
from nnue_forge.data_loader.files import ChunkSpan, expand, open_file
from nnue_forge.support.errors import InputError
from nnue_forge.support.threads import over_chunks


class Checked(NamedTuple):
    file: str
    positions: int  # in sound chunks
    problems: list[str]


def check(patterns: Sequence[str]) -> Iterator[Checked]:
    """One result for each file, and one for each pattern that cannot be expanded."""
    for pattern in patterns:
        try:
            paths = expand(pattern)
        except InputError as error:
            yield Checked(pattern, 0, [str(error)])
        else:
            yield from map(check_file, paths)


def check_file(path: Path) -> Checked:
    try:
        file = open_file(path)
    except InputError as error:
        return Checked(str(path), 0, [str(error)])

    def count_or_problem(place: ChunkSpan) -> int | str:
        try:
            return native.count_records(file.reader, place)
        except InputError as error:
            return str(error)

    chunks = over_chunks(count_or_problem, file.places(), lambda place: place[1])
    results = [result for _, result in chunks]
    positions = sum(result for result in results if isinstance(result, int))
    problems = [result for result in results if isinstance(result, str)]
    if not positions and not problems:
        problems.append(f"{path}: the file holds no positions")
    return Checked(str(path), positions, problems)
