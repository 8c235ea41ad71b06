from nnue_forge.native._data import *  # noqa: F403
from nnue_forge.native._loader import *  # noqa: F403
from nnue_forge.native._nets import *  # noqa: F403

ISA: str

def instruction_sets() -> list[str]: ...
