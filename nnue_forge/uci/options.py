"""UCI options as users write them: NAME=VALUE."""

from collections.abc import Iterable

from nnue_forge.support.errors import InputError

Options = tuple[tuple[str, str], ...]


def parse_options(texts: Iterable[str]) -> Options:
    """UCI ignores the case of a name, so of two spellings the later value holds."""
    options = {}
    for text in texts:
        name, _, value = map(str.strip, text.partition("="))
        if not (name and "=" in text and text.isprintable()):
            raise InputError(f"--option: {text!r} is not NAME=VALUE on one line, such as Hash=64")
        options[name.lower()] = name, value
    return tuple(options.values())
