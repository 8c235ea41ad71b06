"""Which format a data file has, by its extension and its first bytes.

What each format can hold is in cpp/formats/format.h.
"""

import itertools
import re
import struct
from pathlib import Path
from typing import NamedTuple

from nnue_forge import native
from nnue_forge.native import Format
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import naming
from nnue_forge.support.text import open_text

# Files with one record per line. Their content selects among the rows of cpp/formats/format.h.
LINE_TEXT_EXTENSIONS = ".txt", ".csv", ".tsv", ".epd", ".book", ".jsonl"
EXTENSIONS = {
    ".binpack": Format.binpack,
    ".bin": Format.bin,
    ".plain": Format.plain,
    ".vf": Format.viriformat,
    ".viri": Format.viriformat,
    ".bullet": Format.bulletformat,
    ".bf": Format.bulletformat,
    ".data": Format.bulletformat,
    ".marlin": Format.marlinformat,
    **dict.fromkeys(LINE_TEXT_EXTENSIONS, Format.bullet_text),
}
WRITTEN = {extension: format for extension, format in EXTENSIONS.items() if format.writable}
# Trainers give these to several formats, so the content has to decide.
_SHARED_EXTENSIONS = ".binpack", ".bin", ".plain", ".data"
_BOARD_FORMATS = Format.bulletformat, Format.marlinformat, Format.viriformat

_TEXT = re.compile(rb"[^\x00-\x08\x0e-\x1f]+")
_TEXT_HEAD_LENGTH = 1 << 16
# A FEN, then a delimiter and a number: training data, even if its layout is unknown.
_LABELLED_FEN = re.compile(r"(?:/\w{1,8}){7}\s[\w \"-]*(?:\||[,;\t\[][ \"]*[-+#]?\d)")
_KING, _CASTLING_ROOK, _BLACK = 5, 6, 8  # in a piece's nibble


class _BoardRecord(NamedTuple):
    """32 bytes that begin with an occupancy and a nibble for each piece."""

    squares: list[int]
    pieces: list[int]
    tail: bytes  # the last eight bytes, in which the formats differ

    def fits_bulletformat(self) -> bool:
        _, result, own_king, enemy_king = struct.unpack("<hBBB3x", self.tail)
        kings = [self.squares[self.pieces.index(king)] for king in (_KING, _KING | _BLACK)]
        castling = any(piece & 7 == _CASTLING_ROOK for piece in self.pieces)
        return result <= 2 and kings == [own_king, enemy_king ^ 56] and not castling

    def fits_marlinformat(self) -> bool:
        en_passant, result = self.tail[0] & 127, self.tail[6]
        return result <= 2 and (en_passant == 64 or 16 <= en_passant < 48)


def written_format(path: Path) -> Format:
    if path.suffix.lower() not in WRITTEN:
        raise InputError(f"{path}: the output's name has to end in {', '.join(WRITTEN)}")
    return WRITTEN[path.suffix.lower()]


def _read_text_head(path: Path, errors: str = "strict") -> str:
    with open_text(path, errors) as file:
        return file.read(_TEXT_HEAD_LENGTH)


def contains_labelled_positions(path: Path) -> bool:
    """Whether a text file is training data, and not notes, metrics or an opening book."""
    # Data in another encoding has to count, so that opening it reports the encoding.
    head = _read_text_head(path, errors="ignore").replace("\0", "")
    lines = [line for line in head.splitlines() if line.strip() and not line.startswith("#")]
    labelled = [bool(_LABELLED_FEN.search(line) or _try_text_format(line)) for line in lines[:32]]
    # Notes may quote a record, and data may have titles and a header.
    return any(labelled) and (labelled[0] or 2 * sum(labelled) >= len(labelled))


def _try_text_format(text: str) -> Format | None:
    try:
        return native.detect_text_format(text)
    except InputError:
        return None


def detect_text_format(path: Path) -> Format:
    """Return the format of a file with one record per line, which may be compressed."""
    head = _read_text_head(path)
    with naming(path):
        if (format := native.detect_text_format(head)) is None:
            raise InputError(
                "no line in its first 64 KiB has a FEN;"
                " Stockfish's text has to end in .plain, and PGN in .pgn"
            )
    return format


def format_of(path: Path, head: bytes) -> Format:
    """`head` is the start of the file. Raises InputError where name and content leave a doubt."""
    with naming(f"{path}: byte 0"):
        format = _detect_binary_format(path, head)
    if not format.is_text:
        return format
    if format == Format.plain:  # other trainers give this extension to bullet's text
        return _try_text_format(_read_text_head(path)) or format
    return detect_text_format(path)


def _detect_binary_format(path: Path, head: bytes) -> Format:
    """For text, return the format that the extension maps to."""
    extension = path.suffix.lower()
    named = EXTENSIONS[extension]
    if head.startswith(b"BINP"):
        if named != Format.binpack:
            raise InputError("this is a .binpack; give it that extension")
        return named
    if records := _leading_board_records(head):
        return _board_format(path, records, len(head))
    if named.is_text:
        return named
    if named == Format.binpack and b"BINP".startswith(head):
        return named  # truncated, as its reader will say
    if _TEXT.fullmatch(head):
        advice = "; name it .txt" if contains_labelled_positions(path) else ""
        raise InputError(f"this is text, and not a {extension}{advice}")
    if named == Format.binpack:
        raise InputError("not a .binpack: it does not begin with BINP")
    return named


def _board_format(path: Path, records: list[_BoardRecord], size: int) -> Format:
    # In viriformat, moves follow the first board; in the other two, further boards do.
    moves_follow = len(records) == 1 and size > 32
    fitting = []
    if all(record.fits_bulletformat() for record in records):
        fitting.append(Format.bulletformat)
    if all(record.fits_marlinformat() for record in records):
        fitting.append(Format.viriformat if moves_follow else Format.marlinformat)

    extension = path.suffix.lower()
    named = EXTENSIONS[extension]
    # Stockfish's packed positions can look like boards by chance, so decoding has to settle it.
    if named == Format.bin and _decodes(path, named, (0, size - size % 40)):
        fitting = [named, *(format for format in fitting if _decodes(path, format))]
    if extension in _SHARED_EXTENSIONS:
        if len(fitting) == 1:
            return fitting[0]
    elif named in fitting or (named in _BOARD_FORMATS and not fitting):
        return named  # its reader locates any damage
    choices = " or ".join(f"{f.name} ({_own_extension(f)})" for f in fitting or _BOARD_FORMATS)
    if len(fitting) == 1:
        raise InputError(f"this is {choices}; give it that extension")
    raise InputError(f"this could be {choices}; say which, by giving it that extension")


def _decodes(path: Path, format: Format, place: tuple[int, int] | None = None) -> bool:
    """Whether this offset and length, or else the first chunk, hold sound records."""
    file = native.DataFile(path, format)
    try:
        return native.count_records(file, place or file.chunk_at(0)) > 0
    except InputError:
        return False


def _own_extension(format: Format) -> str:
    return next(extension for extension, named in EXTENSIONS.items() if named == format)


def _leading_board_records(head: bytes) -> list[_BoardRecord]:
    records = (_board_record(head[at : at + 32]) for at in range(0, len(head) - 31, 32))
    return [record for record in itertools.takewhile(bool, records) if record]


def _board_record(record: bytes) -> _BoardRecord | None:
    occupancy, packed, tail = struct.unpack("<Q16s8s", record)
    squares = [square for square in range(64) if occupancy >> square & 1]
    nibbles = [byte >> shift & 15 for byte in packed for shift in (0, 4)]
    pieces, unused = nibbles[: len(squares)], nibbles[len(squares) :]
    if len(squares) > 32 or any(unused) or any(piece & 7 == 7 for piece in pieces):
        return None
    if pieces.count(_KING) != 1 or pieces.count(_KING | _BLACK) != 1:
        return None
    return _BoardRecord(squares, pieces, tail)
