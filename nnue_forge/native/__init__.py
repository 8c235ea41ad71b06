"""The C++ extension, in the best build that this processor runs. NNUE_ISA names another."""

import importlib
import os
import sys

# A script in a checkout imports the checkout's package, but the builds lie in the installed one.
__path__ = [*__path__, *(os.path.join(entry, "nnue_forge", "native") for entry in sys.path)]

instruction_sets = importlib.import_module(f"{__name__}._detect").instruction_sets

ISA = os.environ.get("NNUE_ISA", "").lower() or instruction_sets()[0]
if ISA not in instruction_sets():
    raise SystemExit(f"error: NNUE_ISA={ISA}: this processor runs {', '.join(instruction_sets())}")

_build = importlib.import_module(f"{__name__}._{ISA}")
globals().update({name: value for name, value in vars(_build).items() if name[0] != "_"})
