"""The measurements behind `nnue bench`."""
