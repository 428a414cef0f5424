"""The base class of events, and the marker that pages republished ones."""

from rematch_contracts.base import Model


class Event(Model):
    pass


class LogContinues(Model):
    """Ends a page of republished events if more pages follow. It is not part of the log."""
