"""The export formats of tracing tools. Each module here implements `TraceSource` and is discovered."""

from collections.abc import Iterator
from typing import Any, Protocol

from rematch_contracts.models.conversations import Span
from rematch_importers.discovery import discover_modules
from rematch_importers.json_values import JsonObject
from rematch_importers.traces.sources import flat


class TraceSource(Protocol):
    """If a span can be split across records, also define `merge_records(records)`, which yields complete records."""

    def matches_record(self, record: JsonObject) -> bool: ...

    def parse_spans(self, record: JsonObject) -> Iterator[Span]:
        """Yield spans from `build_span`, with GenAI or OpenInference attributes. Raise ValueError if invalid."""


def detect_source(record: Any) -> TraceSource | None:
    if not isinstance(record, dict):
        return None
    # Other tools' spans can match the generic `flat` format too, so it is tested last.
    sources: list[TraceSource] = sorted(discover_modules(__name__), key=lambda source: source is flat)
    return next((source for source in sources if source.matches_record(record)), None)
