"""One player's engine process, and the proof that it plays with that player's net."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace

import chess
import chess.engine

from nnue_forge.match.rules import Player
from nnue_forge.support.errors import InputError
from nnue_forge.uci.option_files import get_net_values, validate_nets_unchanged
from nnue_forge.uci.options import Options
from nnue_forge.uci.search import START_SECONDS, FaultError, Searcher, exact_score

PROBE_DEPTH = 6
MIDDLEGAME = "r1b2rk1/pp2bppp/2n1pn2/q2p4/2P2B2/P1N1PN2/1PQ2PPP/2KR1B1R b - - 0 11"
BLANKED_SHARE = 16  # the control net has zeros for the last of so many parts of its bytes


class PlayerEngine(Searcher):
    def __init__(self, player: Player) -> None:
        self.player = player
        try:
            super().__init__(player.side.engine.path)
        except FaultError as error:
            raise InputError(f"{player.side.engine.path}: the engine {error}") from error

    def load(self) -> None:
        """Set the net and the options, and see that the engine searches with them."""
        net, side = self.player.net, self.player.side
        with self._naming_faults():
            self.initialize()
            if net or get_net_values(side.options):
                self.lines.clear()  # it no longer matters whether the engine has found its own net
            if net:
                if not side.engine.has_option(net.option):
                    raise self.fault(f"has no option '{net.option}' for the net (see --net-option)")
                self.configure([(net.option, str(net.path))])
            self.configure(side.options)
            validate_nets_unchanged(side.option_files)
            self._validate_nets()
            self.probe(depth=1)  # Stockfish gives its verdict on a net only when it searches
            if net and side.engine.is_stockfish and not self.names_its_net:
                raise self.fault("does not report that it uses the net")

    @property
    def names_its_net(self) -> bool:
        """Whether the last search came with Stockfish's line that names the player's file."""
        net = self.player.net
        return net is not None and any(f"evaluation using {net.path}" in x for x in self.lines)

    def probe(self, fen: str = chess.STARTING_FEN, depth: int = PROBE_DEPTH) -> str:
        """The score, nodes and moves of a short search."""
        with self._naming_faults():
            limit = chess.engine.Limit(depth=depth)
            self.search(chess.Board(fen), limit, START_SECONDS, game=object())
            self._validate_nets()
        last = next((line for line in reversed(self.lines) if exact_score(line) is not None), "")
        return " ".join(re.findall(r"\b(?:score \w+|nodes) -?\d+|\bpv .*", last))

    @contextlib.contextmanager
    def _naming_faults(self) -> Iterator[None]:
        """Outside a game, a fault is no forfeit but an error."""
        try:
            yield
        except FaultError as error:
            engine = self.player.side.engine
            raise InputError(f"{self.player.name}: {engine.name} {error}") from error

    def _validate_nets(self) -> None:
        net, side = self.player.net, self.player.side
        self.validate_net_loaded([*([str(net.path)] if net else []), *get_net_values(side.options)])

    def fault(self, what: str, hung: bool = False) -> FaultError:
        text, net = str(super().fault(what, hung)), self.player.net
        return FaultError(text.replace(str(net.path), self.player.name) if net else text, hung)


@contextlib.contextmanager
def _loaded(player: Player, options: Options) -> Iterator[PlayerEngine]:
    side = replace(player.side, options=options)
    with contextlib.closing(PlayerEngine(replace(player, side=side))) as engine:
        engine.load()
        yield engine


def confirm(player: Player) -> str:
    """Make sure that the engine plays with the player's net.

    Return the result of a search that tells engines and nets apart.
    """
    with _loaded(player, player.side.options) as engine:
        named = engine.names_its_net
        probe = engine.probe()
    if player.side.options:  # with some, such as Threads, a search does not repeat
        with _loaded(player, ()) as engine:
            probe = engine.probe()
    if not named:
        _confirm_by_control(player)
    return probe


def _confirm_by_control(player: Player) -> None:
    """For engines that do not name their net: it has to search otherwise if the net's end is blank.

    That fails if the engine has fallen back on another evaluation, and also if it reads only the
    start of a file that is too large for it.
    """
    if not (net := player.net):
        return
    subject = f"{player.name}: {player.side.engine.name}"
    searches = _repeatable_searches(player)
    if searches != _repeatable_searches(player):
        raise InputError(f"{subject} never searches alike, so nothing shows that it uses the net")
    content = net.path.read_bytes()
    used = len(content.rstrip(b"\0"))
    control = replace(net, path=net.path.with_stem("control"))
    try:
        control.path.write_bytes(content[: used - used // BLANKED_SHARE].ljust(len(content), b"\0"))
        if _repeatable_searches(replace(player, net=control)) != searches:
            return
    except InputError:  # it refuses the control net, so it reads what it is given
        return
    finally:
        control.path.unlink(missing_ok=True)
    raise InputError(
        f"{subject} does not use the net given to '{net.option}', or not all of it: it searches"
        " the same when the file's end is blanked"
    )


def _repeatable_searches(player: Player) -> list[str]:
    options = tuple(pair for pair in player.side.options if pair[0].lower() != "threads")
    with _loaded(player, options) as engine:
        return [engine.probe(), engine.probe(MIDDLEGAME)]
