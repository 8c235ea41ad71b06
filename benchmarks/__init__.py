"""Measurements, each side by side in one run. docs/performance.md has the commands."""
