"""The input and output types of every file reader."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rematch_contracts.models.imports import ImportOptions
from rematch_importers.errors import InvalidFileError
from rematch_importers.import_notes import ImportNotes
from rematch_importers.json_values import JsonObject

Location = int | str
"""A line number, or a description such as `sheet FAQ, row 3`."""
RawRecords = Iterator[tuple[Location, Any]]
ARRAY_STEP = "[]"
"""The path step that selects every item of an array. Any other step is an object's key."""


class InputFile(NamedTuple):
    path: Path
    display_name: Path
    """The name that the user knows. It differs from `path` for an upload in a temporary file."""
    encoding: str
    notes: ImportNotes

    @property
    def suffix(self) -> str:
        """The extension in lower case, ignoring `.gz`."""
        return Path(self.display_name.name.lower().removesuffix(".gz")).suffix

    def reject_options(self, options: ImportOptions, file_kind: str, *option_names: str) -> None:
        """Raise InvalidFileError if one of `option_names`, which have no effect on this file, is set."""
        for name in option_names:
            if getattr(options, name):
                raise self.build_error(None, f"the option {name} does not apply to {file_kind}")

    def build_error(self, location: Location | None, cause: str) -> InvalidFileError:
        if isinstance(location, str):
            return InvalidFileError(self.display_name, f"{location}: {cause}")
        return InvalidFileError(self.display_name, cause, location)


class RecordSource(NamedTuple):
    """The JSON values of a JSON, JSON Lines, YAML or Parquet file."""

    first_record: Any
    """Its arrays may be truncated."""
    line_number: int | None
    """The line of `first_record`, in JSON Lines only."""
    read_values: Callable[[list[str]], RawRecords]
    """Reads the file from its start, and yields the matches of the given path steps in each record."""


class ParsedRecord(NamedTuple):
    """The fields of a test case before validation and id assignment."""

    location: Location
    format: str
    fields: JsonObject
    is_duplicate_id_allowed: bool = False
    """If True, a duplicate id gets a suffix instead of causing an error."""
    id_prefix: str = ""
    """The prefix of a generated id."""


def select_values(records: RawRecords, steps: list[str]) -> RawRecords:
    """Yield the matches of `steps` in `records` that are already in memory."""
    for location, value in records:
        if not steps:
            yield location, value
        elif steps[0] == ARRAY_STEP and isinstance(value, list):
            prefix = format_location(location)
            yield from select_values(((f"{prefix}, item {n}", item) for n, item in enumerate(value, 1)), steps[1:])
        elif isinstance(value, dict) and steps[0] in value:
            yield from select_values(iter([(location, value[steps[0]])]), steps[1:])


def format_location(location: Location) -> str:
    return f"line {location}" if isinstance(location, int) else location
