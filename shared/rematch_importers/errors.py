"""How readers report a file or a record that cannot be imported."""

from pathlib import Path
from typing import NamedTuple


class InvalidFileError(Exception):
    """A file cannot be used. The message has its path, the line number if known, and the cause."""

    def __init__(self, path: Path, cause: str, line: int | None = None) -> None:
        super().__init__(f"{path}, line {line}: {cause}" if line else f"{path}: {cause}")


class EmptyFileError(InvalidFileError):
    """A well-formed file has no records."""


class SkippedRecord(NamedTuple):
    """A well-formed record that contains no conversation. Readers yield it instead of a test case."""

    location: str
    reason: str
