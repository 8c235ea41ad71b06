"""Errors, files, workers and flags: what knows nothing of chess."""
