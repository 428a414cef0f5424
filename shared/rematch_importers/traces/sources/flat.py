"""Flat lists of spans, as exported by the SDKs' console exporters, Phoenix and custom exporters."""

from collections.abc import Iterator

from rematch_contracts.models.conversations import Span
from rematch_importers.json_values import (
    JsonObject,
    as_dict,
    as_list,
    drop_empty_values,
    get_first_value,
    parse_timestamp,
    require_objects,
)
from rematch_importers.traces.sources.otlp import parse_attributes, parse_events
from rematch_importers.traces.spans import build_span, parse_status_error

_TRACE_ID_KEYS = ("trace_id", "traceId", "context.trace_id")
_SPAN_ID_KEYS = ("span_id", "spanId", "context.span_id")
_PARENT_ID_KEYS = ("parent_span_id", "parentSpanId", "parent_id", "parentId")
_START_TIME_KEYS = ("start_time", "startTime", "startTimeUnixNano", "start_time_unix_nano")
_END_TIME_KEYS = ("end_time", "endTime", "endTimeUnixNano", "end_time_unix_nano")


def matches_record(record: JsonObject) -> bool:
    # A chat log may carry a span's ids, and an exported test case has `spans`.
    if "messages" in record:
        return False
    return _is_span(record) or any(_is_span(as_dict(span)) for span in as_list(record.get("spans"))[:1])


def _is_span(record: JsonObject) -> bool:
    fields = as_dict(record.get("context")) | record
    return all(
        any(key in fields for key in keys)
        for keys in (_TRACE_ID_KEYS, _SPAN_ID_KEYS, (*_START_TIME_KEYS, "attributes"))
    )


def parse_spans(record: JsonObject) -> Iterator[Span]:
    for span in [record] if _is_span(record) else require_objects(record["spans"], "spans"):
        fields = as_dict(span.get("context")) | span
        resource = as_dict(span.get("resource"))
        columns = {key.removeprefix("attributes."): item for key, item in span.items() if key.startswith("attributes.")}
        column_attributes = drop_empty_values({"openinference.span.kind": span.get("span_kind")} | columns)
        yield build_span(
            trace_id=get_first_value(fields, *_TRACE_ID_KEYS),
            span_id=get_first_value(fields, *_SPAN_ID_KEYS),
            parent_id=get_first_value(span, *_PARENT_ID_KEYS)
            or get_first_value(as_dict(span.get("parent")), *_SPAN_ID_KEYS),
            name=span.get("name"),
            start=parse_timestamp(get_first_value(span, *_START_TIME_KEYS)),
            end=parse_timestamp(get_first_value(span, *_END_TIME_KEYS)),
            attributes=parse_attributes(resource.get("attributes", resource))
            | column_attributes
            | _flatten_attributes(span),
            events=parse_events(get_first_value(span, "events", "span_events")),
            error=parse_status_error(
                span.get("status") or {"code": span.get("status_code"), "message": span.get("status_message")}
            ),
        )


def _flatten_attributes(span: JsonObject) -> JsonObject:
    """Return the attributes of `span` with dotted keys. Phoenix exports `llm.model_name` as nested objects."""
    attributes: JsonObject = {}
    queue = list(parse_attributes(span.get("attributes")).items())
    for key, value in queue:
        if (
            isinstance(value, dict)
            and key != "metadata"
            and ("." not in key or key.startswith(("llm.", "gen_ai.usage")))
        ):
            queue += [(f"{key}.{name}", item) for name, item in value.items()]
        else:
            attributes[key] = value
    return attributes
