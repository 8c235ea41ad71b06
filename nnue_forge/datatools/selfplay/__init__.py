"""Training data from an engine's games against itself."""
