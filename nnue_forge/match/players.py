"""Makes players of nets. Each gets a private copy, which training cannot prune or overwrite."""

import itertools
import logging
from pathlib import Path

from nnue_forge.architecture.description import Architecture
from nnue_forge.match.pgn import printable
from nnue_forge.match.rules import Player, Side
from nnue_forge.support.errors import InputError
from nnue_forge.support.sniff import digest_of
from nnue_forge.uci.net_file import make_net_file
from nnue_forge.uci.process import Engine

log = logging.getLogger("nnue")

_TWINS = {"15", "15.1"}  # they load each other's nets without a word, and evaluate them wrongly


class UnreadableError(InputError):
    """The fault lies with the file, and not with the engine."""


class NetCopies:
    def __init__(self, folder: Path, given: Architecture | None) -> None:
        self.folder, self.given = folder, given
        self._numbers = itertools.count(1)
        self._fitting: set[tuple[Engine, str]] = set()

    def player(self, path: Path, name: str, side: Side) -> Player:
        stem = self.folder / f"net-{next(self._numbers)}"  # UCI cannot quote an odd name
        try:
            net = make_net_file(path, stem, self.given, side.net_option)
        except InputError as error:
            text = printable(str(error))
            if path.suffix.lower() == ".nnue" and path.is_file() and not side.engine.is_stockfish:
                text += "; --net-option hands a raw net to the engine unread"
            raise UnreadableError(text) from error
        if net.arch:
            self._require_fit(net.arch, name, side.engine)
        return Player(name, side, digest_of(net.path), net)

    @staticmethod
    def discard(player: Player) -> None:
        if player.net:
            player.net.path.unlink(missing_ok=True)

    def _require_fit(self, arch: Architecture, name: str, engine: Engine) -> None:
        """Catches the wrong nets that Stockfish would accept, or refuse without a reason."""
        if (engine, arch.name) in self._fitting or not arch.engines:
            return
        fits = not engine.release or engine.release in arch.engines
        if not engine.release and _TWINS.intersection(arch.engines):
            try:
                fits = arch.form in [own.form for own in engine.architectures()]
            except InputError:
                log.warning(f"{name}: cannot tell whether {engine.name} evaluates as {arch.name}")
        if not fits:
            raise InputError(
                f"{name}: this {arch.name} net is for {arch.loaded_by}, not {engine.name}"
            )
        self._fitting.add((engine, arch.name))
