"""What all pictures share: names that stay text, and a file that is written whole."""

import warnings
from pathlib import Path

from matplotlib.figure import Figure

from nnue_forge.match.pgn import printable
from nnue_forge.support.atomic import writing
from nnue_forge.support.errors import InputError

FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


def literal(text: str, longest: int = 60) -> str:
    """For a label: no formulas between dollar signs, and the end of a long name."""
    text = printable(text)
    return (text if len(text) <= longest else "…" + text[1 - longest :]).replace("$", r"\$")


def image_format(path: Path) -> str:
    if (name := path.suffix[1:].lower()) not in FORMATS:
        raise InputError(f"{path}: a picture's name has to end in .{', .'.join(FORMATS)}")
    return name


def save(figure: Figure, path: Path) -> None:
    with writing(path) as out, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(out, format=image_format(path), dpi=130)
