"""A training run: settings, loss, the Lightning module and its callbacks."""
