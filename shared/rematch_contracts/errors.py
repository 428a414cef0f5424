"""The base class of user-facing errors. Imports nothing, since every command loads it at start-up."""


class RematchError(Exception):
    """An error that the user can act on. Its message names the cause and the remedy."""
