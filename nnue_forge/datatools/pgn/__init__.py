"""Training data from PGN."""
