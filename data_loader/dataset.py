"""A set of chunks from any number of files, and what a fixed sample of them shows."""

import functools
import hashlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from nnue_forge import native
from nnue_forge.data_loader.files import CHUNK, ChunkSpan, IndexedFile, expand_all, open_file
from nnue_forge.data_loader.filters import EVERYTHING, PIECE_COUNTS, Filters, Floats
from nnue_forge.data_loader.game_survey import GameSurvey
from nnue_forge.data_loader.pool import Pool, plan_pool
from nnue_forge.features.batch import SAMPLE, Samples
from nnue_forge.native import Format
from nnue_forge.support.cores import usable_cores
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import AnyPath

log = logging.getLogger("nnue")
T = TypeVar("T")

# A row of a data set's table of chunks. "file" is an index into its files.
CHUNKS = np.dtype([*CHUNK.descr, ("file", "u8")])
CALIBRATION_CHUNKS = 16
LEAST_KEPT_SHARE = 1e-5


@dataclass
class Damage:
    """A damaged chunk is skipped whole and reported once. If they are common, that is an error."""

    messages: set[str] = field(default_factory=set)
    tolerated: bool = True

    def add(self, messages: Sequence[str], tried: int, chunks: int) -> None:
        fresh = [message for message in messages if message not in self.messages]
        self.messages.update(fresh)
        count = len(self.messages)
        common = count >= chunks or count > max(3, min(tried, chunks) / 10)
        if fresh and (common or not self.tolerated):
            others = f" ({count} chunks are damaged; see `nnue data check`)"
            raise InputError(fresh[0] + others if count > 1 else fresh[0])
        for message in fresh:
            log.warning(f"{message}; this chunk is skipped")


@dataclass(frozen=True)
class Calibration:
    """The filters, calibrated on a sample of the data, and what they are expected to keep."""

    filter: native.Filter  # with random skipping taken literally, as in the next two
    kept_share: float
    kept_per_chunk: float
    evens_piece_counts: bool
    pool: Pool  # what training does in place of random skipping
    pool_filter: native.Filter


def _place(chunk: np.void) -> ChunkSpan:
    return int(chunk["offset"]), int(chunk["length"])


def _find_path_files(paths: Sequence[str], files: Sequence[IndexedFile]) -> list[frozenset[int]]:
    """For each of `paths`, the indices into `files` of those that it names, by any link."""
    if len(paths) == 1:
        return [frozenset(range(len(files)))]
    indices = {os.path.realpath(file.path): index for index, file in enumerate(files)}
    expanded = {path: map(os.path.realpath, expand_all([path])) for path in dict.fromkeys(paths)}
    # A file that has appeared since `files` was listed is not part of the data set.
    path_files = {
        path: frozenset(indices[name] for name in names if name in indices)
        for path, names in expanded.items()
    }
    return [path_files[path] for path in paths]


@dataclass(frozen=True)
class DataSet:
    files: list[IndexedFile]
    path_files: list[frozenset[int]]  # for each given path, the indices of the files that it names
    chunks: NDArray[np.void]
    damage: Damage
    warned: set[str] = field(default_factory=set)
    # Which of the chunks' positions belong to this set: validation data is cut out here.
    selection: native.Selection = field(default_factory=lambda: native.Selection(native.Side.all))

    @staticmethod
    def open(patterns: Sequence[AnyPath]) -> "DataSet":
        paths = [os.fspath(pattern) for pattern in patterns]
        named = expand_all(paths)
        with ThreadPoolExecutor(16) as pool:
            files = list(pool.map(open_file, named))
        chunks = np.zeros(sum(len(file.chunks) for file in files), CHUNKS)
        chunks[list(CHUNK.names or ())] = np.concatenate([file.chunks for file in files])
        chunks["file"] = np.repeat(np.arange(len(files)), [len(file.chunks) for file in files])
        return DataSet(files, _find_path_files(paths, files), chunks, Damage())

    def with_chunks(self, chunks: NDArray[np.void]) -> "DataSet":
        return replace(self, chunks=chunks)

    def select(self, selection: native.Selection) -> "DataSet":
        return replace(self, selection=selection)

    @property
    def repeat_counts(self) -> NDArray[np.int64]:
        """For each file, the number of paths that name it, divided by their common divisor."""
        path_counts = Counter(index for indices in self.path_files for index in indices)
        counts = np.array([path_counts[index] or 1 for index in range(len(self.files))], np.int64)
        counts //= np.gcd.reduce(counts)
        return counts

    def deduplicate(self) -> "DataSet":
        """Return the set with each distinct chunk once, however many paths or files have it."""
        all_files = frozenset(range(len(self.files)))
        return replace(self, chunks=self.distinct_chunks(), path_files=[all_files])

    def distinct_chunks(self) -> NDArray[np.void]:
        """One of each set of copies, in an order that is random and depends only on the content."""
        return self.chunks[np.unique(self.chunks["fingerprint"], return_index=True)[1]]

    def identity(self) -> str:
        """Differs if the chunks or their repeat counts do, or if only one set holds games out."""
        fingerprints = self.repeat_chunks()["fingerprint"]
        side = np.full(len(fingerprints), self.selection.side.value, np.float64)
        return hashlib.sha256(fingerprints.tobytes() + side.tobytes()).hexdigest()

    def repeat_chunks(self) -> NDArray[np.void]:
        """Return the chunks of one pass: each as often as its file's repeat count."""
        return np.repeat(self.chunks, self.repeat_counts[self.chunks["file"]])

    def describe(self, show_repeats: bool = False) -> str:
        counts = self.repeat_counts
        paths = [
            f"{self.files[i].path}" + (f" x{counts[i]}" if show_repeats and counts[i] > 1 else "")
            for i in np.unique(self.chunks["file"])
        ]
        more = f" and {len(paths) - 8} more" if len(paths) > 8 else ""
        return f"{', '.join(paths[:8])}{more} ({self.chunks['length'].sum() / 1e6:,.1f} MB)"

    def _read_chunks(
        self, chunks: NDArray[np.void], read: Callable[[native.DataFile, np.void], T]
    ) -> Iterator[T]:
        """Read chunks on all cores, and leave out the damaged ones."""

        def attempt(chunk: np.void) -> T | InputError:
            try:
                return read(self.files[chunk["file"]].reader, chunk)
            except InputError as error:
                return error

        with ThreadPoolExecutor(usable_cores()) as pool:
            results = list(pool.map(attempt, chunks))
        errors = [str(result) for result in results if isinstance(result, InputError)]
        self.damage.add(errors, len(chunks), len(self.chunks))
        return (result for result in results if not isinstance(result, InputError))

    def _warn_of_idle_filters(self, filters: Filters) -> None:
        paths = [file.path for file in self.files if file.format == Format.bulletformat]
        if (note := filters.note_on_bulletformat(paths)) and note not in self.warned:
            self.warned.add(note)
            log.warning(note)

    def _expected_counts(self, filter: native.Filter) -> tuple[float, Floats, float]:
        """Estimates for the whole set: positions, those kept by piece count, tree samples kept."""

        def count(file: native.DataFile, chunk: np.void) -> Floats:
            read, by_pieces, tree_samples = native.expected_counts(file, *_place(chunk), filter)
            return np.array([chunk["length"], read, tree_samples, *by_pieces], np.float64)

        rows = list(self._read_chunks(self.distinct_chunks()[:CALIBRATION_CHUNKS], count))
        if not any(row[1] for row in rows):
            raise InputError(f"{self.describe()}: there are no positions in it")
        sums = np.sum(rows, axis=0)
        _, read, tree_samples, *by_pieces = sums * (self.chunks["length"].sum() / sums[0])
        return float(read), np.array(by_pieces), float(tree_samples)

    @functools.cached_property
    def positions(self) -> float:
        """How many the chunks hold. Of more than CALIBRATION_CHUNKS chunks it is an estimate."""
        return self._expected_counts(Filters().native(np.zeros(PIECE_COUNTS)))[0]

    def calibrate(self, filters: Filters) -> Calibration:
        self._warn_of_idle_filters(filters)
        read, arriving, tree_samples = self._expected_counts(filters.native(np.ones(PIECE_COUNTS)))
        by_pieces = filters.keep_by_pieces(arriving)
        kept = float(arriving @ by_pieces) + tree_samples
        if kept < max(LEAST_KEPT_SHARE * read, len(self.chunks) / 2):
            raise InputError(
                f"{self.describe()}: the filters keep next to nothing, about {kept:.1f} of"
                f" {read:,.0f} positions; loosen the --*-skipping flags"
            )
        per_chunk = kept / len(self.chunks)
        pool = plan_pool(per_chunk, filters.random_fen_skipping)
        return Calibration(
            filter=filters.native(by_pieces),
            kept_share=kept / read,
            kept_per_chunk=per_chunk,
            evens_piece_counts=filters.evens_piece_counts(arriving),
            pool=pool,
            pool_filter=filters.native(by_pieces, pool.boost),
        )

    def sift(self, chunks: NDArray[np.void], filter: native.Filter, most: int) -> list[Samples]:
        """Up to `most` samples of each chunk: always the same ones, in a shuffled order."""

        def read(file: native.DataFile, chunk: np.void) -> Samples:
            seed = int(chunk["fingerprint"])
            kept = native.sift(file, _place(chunk), filter, self.selection, seed)
            return kept.view(SAMPLE)[:most].copy()

        return list(self._read_chunks(chunks, read))

    def survey_games(self, chunks: NDArray[np.void], legacy_rule: bool) -> list[GameSurvey]:
        read = functools.partial(GameSurvey.from_chunk, legacy_rule=legacy_rule)
        return list(self._read_chunks(chunks, read))

    def add_copied_games(self, listed: native.PositionSet) -> None:
        """Add to `listed` all positions of the games that share a middlegame with it."""
        everything = EVERYTHING.native(np.ones(PIECE_COUNTS))
        selection = native.Selection(native.Side.training, listed)

        def find_keys(file: native.DataFile, chunk: np.void) -> NDArray[np.uint8]:
            return native.find_copied_game_keys(file, _place(chunk), everything, selection)

        # All chunks are read before the first insertion, so thread timing has no effect.
        for keys in list(self._read_chunks(self.distinct_chunks(), find_keys)):
            listed.insert(keys)

    def count(
        self,
        chunks: NDArray[np.void],
        into: native.PositionSet | None = None,
        tree_samples: bool = True,
    ) -> int:
        """Count this set's positions in some chunks, unfiltered, and add them to `into`."""
        filters = replace(EVERYTHING, tree_sample_accept=float(tree_samples))
        everything = filters.native(np.ones(PIECE_COUNTS))

        def read(file: native.DataFile, chunk: np.void) -> int:
            keys = native.position_keys(file, _place(chunk), everything, self.selection)
            if into is not None:
                into.insert(keys)
            return len(keys.view(np.uint64))

        return sum(self._read_chunks(chunks, read))
