"""The files that hold a net."""
