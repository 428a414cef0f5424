"""The client's exceptions, and the command line's exit statuses."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from rematch_contracts.errors import RematchError as RematchError
from rematch_importers.errors import InvalidFileError


class ExitStatus(IntEnum):
    FINISHED = 0
    GATE_FAILED = 1
    REJECTED = 2
    FAILED = 3
    INCONCLUSIVE = 4
    INTERRUPTED = 130


class Refused(RematchError):
    """A request was rejected. `code` identifies the cause, as `unknown_name`."""

    def __init__(self, reason: str, code: str) -> None:
        super().__init__(reason)
        self.code = code


class Unreachable(RematchError):
    """The server did not respond, or its response was not from Rematch."""


@contextmanager
def convert_input_errors() -> Iterator[None]:
    """Re-raise InvalidFileError and pydantic's ValidationError as RematchError."""
    try:
        yield
    except InvalidFileError as error:
        raise RematchError(str(error)) from None
    except ValueError as error:
        from pydantic import ValidationError  # At module level, it would slow the start of every command.

        from rematch_contracts.base import format_validation_errors

        if not isinstance(error, ValidationError):
            raise
        raise RematchError(format_validation_errors(error.errors())) from None
