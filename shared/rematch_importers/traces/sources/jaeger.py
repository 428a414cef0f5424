"""Traces exported from Jaeger's UI or API."""

from collections.abc import Iterator

from rematch_contracts.models.conversations import Span
from rematch_importers.json_values import (
    JsonObject,
    as_dict,
    as_list,
    drop_empty_values,
    get_first_value,
    parse_number,
    parse_timestamp,
    require_objects,
)
from rematch_importers.traces.sources.otlp import parse_attributes
from rematch_importers.traces.spans import build_span

_MICROSECONDS_PER_SECOND = 10**6


def matches_record(record: JsonObject) -> bool:
    first_spans = as_list(record.get("spans"))[:1] or [record]
    return ("traceID" in record and "processes" in record) or any("spanID" in as_dict(span) for span in first_spans)


def parse_spans(record: JsonObject) -> Iterator[Span]:
    for span in [record] if "spanID" in record else require_objects(record.get("spans"), "spans"):
        process = as_dict(span.get("process") or as_dict(record.get("processes")).get(str(span.get("processID"))))
        resource = drop_empty_values({"service.name": process.get("serviceName")}) | parse_attributes(
            process.get("tags")
        )
        tags = parse_attributes(span.get("tags"))
        logs = [parse_attributes(log.get("fields")) for log in require_objects(span.get("logs"), "logs")]
        parent_references = [
            reference
            for reference in require_objects(span.get("references"), "references")
            if reference.get("refType") == "CHILD_OF"
        ]
        start = parse_timestamp(span.get("startTime"), _MICROSECONDS_PER_SECOND) or 0
        has_failed = tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR"
        error_message = tags.get("otel.status_description") or "error"
        yield build_span(
            trace_id=get_first_value(span, "traceID") or record.get("traceID"),
            span_id=span.get("spanID"),
            parent_id=parent_references[0].get("spanID") if parent_references else span.get("parentSpanID"),
            name=span.get("operationName"),
            start=start,
            end=round(start + (parse_number(span.get("duration")) or 0) / _MICROSECONDS_PER_SECOND, 6),
            attributes=resource | tags,
            events=[(fields.get("event"), fields) for fields in logs],
            error=error_message if has_failed else None,
        )
