"""Data sets, filters and batches: the Python face of the C++ loader."""
