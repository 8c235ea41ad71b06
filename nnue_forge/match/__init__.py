"""Games between nets, and what follows from their results."""
