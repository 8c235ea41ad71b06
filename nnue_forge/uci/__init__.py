"""Talking to a UCI engine."""
