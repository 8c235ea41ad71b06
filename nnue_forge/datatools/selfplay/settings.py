"""The settings of `nnue data generate`, declared as those of training are."""

from dataclasses import dataclass
from typing import Annotated, Literal

from nnue_forge.support.validation import Within

DEPTH, RANDOM_PLIES = 8, 8


@dataclass(frozen=True)
class SelfPlay:
    """Self-play"""

    positions: Annotated[int, "how many to write", Within(1, 10**15)] = 1_000_000
    depth: Annotated[
        int | None, f"of each search; {DEPTH}, unless --nodes is given", Within(1, 245)
    ] = None
    nodes: Annotated[int | None, "for each search", Within(1, 10**12)] = None
    seed: Annotated[int | None, "of the openings; unset, a fresh one", Within(0, 2**63 - 1)] = None
    book: Annotated[str | None, "positions to start from, as EPD or .pgn"] = None
    variant: Annotated[
        Literal["standard", "chess960", "dfrc"],
        "the start positions, without a book; in dfrc each side has its own back rank",
    ] = "standard"
    random_plies: Annotated[
        int | None,
        "a game opens with this many random moves, or one more, which are not kept; unset,"
        f" {RANDOM_PLIES}, but none until a book is used up",
        Within(1, 100),
    ] = None
    score_limit: Annotated[
        int,
        "a game is won once the score has stayed beyond this for four plies",
        Within(100, 32000),
    ] = 3000
    option: Annotated[tuple[str, ...], "UCI options, each as NAME=VALUE"] = ()
    workers: Annotated[int | None, "engines to run; unset, one for each core", Within(1, 1024)] = (
        None
    )
    timeout: Annotated[
        float, "seconds after which a search counts as a hang", Within(0.1, 1_000_000)
    ] = 60.0
