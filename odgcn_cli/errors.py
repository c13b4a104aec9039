"""The one error that users can cause."""


class InputError(ValueError):
    """A file or argument cannot be used. The message is one line that says why and what to do."""
