"""JSON records without a list of messages. Each module here implements `RecordFormat` and is discovered."""

from typing import Protocol

from rematch_importers.discovery import discover_modules
from rematch_importers.json_values import JsonObject


class RecordFormat(Protocol):
    NAME: str
    FIELD_ROLES: dict[str, str]
    """What each field becomes, if not metadata."""

    def matches_record(self, record: JsonObject) -> bool:
        """Called with a file's first record, if that has no list of messages."""

    def convert_record(self, record: JsonObject) -> JsonObject:
        """Return a record with `messages`, and optionally `expected` and `id`. Other fields become metadata.

        Raise ValueError if `record` is invalid.
        """


def detect_record_format(record: JsonObject) -> RecordFormat | None:
    record_formats: list[RecordFormat] = discover_modules(__name__)
    return next((record_format for record_format in record_formats if record_format.matches_record(record)), None)
