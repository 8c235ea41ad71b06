"""The one error for bad input."""


class InputError(ValueError):
    """Input that the user has to mend. Commands print its text as one line."""
