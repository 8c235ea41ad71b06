"""The tools of `nnue data`, which make, inspect and rewrite training data."""
