"""`make demo`: python -m nnue_forge.cli.demo FOLDER [ENGINE] trains on the bundled sample."""

import sys

from nnue_forge.cli.command import edge
from nnue_forge.cli.main import main as nnue
from nnue_forge.data_loader.files import BUNDLED_SAMPLE
from nnue_forge.support.errors import InputError
from nnue_forge.training.run import train
from nnue_forge.uci.process import Engine


def _usable(command: str) -> str | None:
    """The architecture to train for this engine, if there is one."""
    try:
        return Engine.open(command).architectures()[0].name
    except InputError as error:
        print(f"{error}; the demo goes on without it")
        return None


def main(root: str, engine: str | None = None) -> None:
    with edge():
        arch = _usable(engine) if engine else None
        # The sample is so small that a net begins to learn it by heart after these few positions.
        run = train(
            BUNDLED_SAMPLE,
            arch=arch,
            batch_size=2048,
            epoch_size=40_000,
            max_epochs=3,
            max_time=45,
            default_root_dir=root,
        )
    if engine and arch and run and Engine.open(engine).release:
        nnue(["verify", str(run.last_net), "--engine", engine])
    print("This net is very weak. docs/training.md says how to train a strong one.")


if __name__ == "__main__":
    main(*sys.argv[1:])
