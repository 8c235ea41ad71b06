"""best.nnue, the net with the lowest validation loss, and best.json, which says what it is."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path

from nnue_forge.support.atomic import duplicate, writing
from nnue_forge.support.validation import validated
from nnue_forge.training.folder import BEST_NET, BEST_RECORD, RunFolder

# The metric name of Score.loss. Without a lambda schedule it equals val_loss and is not logged.
FINAL_LAMBDA_LOSS = "val_loss_final_lambda"


@dataclass(frozen=True)
class Score:
    """A net's validation loss at the lambda that the stage ends with, so that epochs compare."""

    step: int
    loss: float
    # The loss of a net with one fixed output. It changes with the validation positions and with
    # the settings of the loss, and so tells whether two scores were measured alike.
    baseline: float

    def compares_with(self, other: "Score") -> bool:
        return math.isclose(self.baseline, other.baseline, rel_tol=1e-5)

    def replaces(self, best: "Score | None") -> bool:
        return best is None or not self.compares_with(best) or self.loss < best.loss


def recorded(checkpoints: Path) -> Score | None:
    """The score of the best.nnue in this folder, if there is one with a sound record."""
    try:
        score = validated(Score, json.loads((checkpoints.parent / BEST_RECORD).read_bytes()))
    except (OSError, ValueError):
        return None
    return score if (checkpoints / BEST_NET).exists() else None


def record(score: Score, folder: RunFolder) -> None:
    with writing(folder.path / BEST_RECORD) as out:
        out.write(json.dumps(asdict(score)).encode())


def set_aside_unless_comparable(score: Score, folder: RunFolder) -> None:
    """A best net that was measured in another way is not beaten, so it stays under a new name."""
    if (old := recorded(folder.checkpoints)) and not score.compares_with(old):
        duplicate(folder.best_net, folder.best_net.with_stem(f"best-step={old.step}"))


def inherit(checkpoint: Path, step: int, folder: RunFolder) -> None:
    """Give a run that goes on in a new folder the best net from before its checkpoint."""
    score = recorded(checkpoint.absolute().parent)
    if score and score.step <= step and not folder.best_net.exists():
        duplicate(checkpoint.with_name(BEST_NET), folder.best_net)
        record(score, folder)
