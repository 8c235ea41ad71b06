"""Feature sets, and the batch that carries them. The indices are computed in cpp/features."""
