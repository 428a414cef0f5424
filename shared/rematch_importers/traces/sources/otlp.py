"""OTLP as JSON or protobuf, including the legacy field names that Tempo uses."""

import json
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

from rematch_contracts.models.conversations import Span
from rematch_importers.json_values import (
    MAX_DEPTH,
    JsonObject,
    as_dict,
    get_first_value,
    parse_number,
    parse_timestamp,
    require_objects,
)
from rematch_importers.traces.spans import build_span, parse_status_error

_RESOURCE_SPANS_KEYS = ("resourceSpans", "resource_spans", "batches")
_SCOPE_SPANS_KEYS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")
_MAX_REPORTED_ERRORS = 5


def matches_record(record: JsonObject) -> bool:
    return any(isinstance(_unwrap_export(record).get(key), list) for key in _RESOURCE_SPANS_KEYS)


def _unwrap_export(record: JsonObject) -> JsonObject:
    """Remove the envelope that newer Tempo and Jaeger APIs add."""
    return as_dict(get_first_value(record, "trace", "result")) or record


def parse_spans(record: JsonObject) -> Iterator[Span]:
    for get_resource, raw_span in _iter_raw_spans(record):
        if span := _parse_span(get_resource, raw_span):
            yield span


def _iter_raw_spans(record: JsonObject) -> Iterator[tuple[Callable[[], JsonObject], JsonObject]]:
    """Yield each span with a getter of its resource's attributes, so that an invalid resource fails only its spans."""
    for batch in require_objects(get_first_value(_unwrap_export(record), *_RESOURCE_SPANS_KEYS), "resourceSpans"):
        get_resource = cache(partial(parse_attributes, as_dict(batch.get("resource")).get("attributes")))
        for scope in require_objects(get_first_value(batch, *_SCOPE_SPANS_KEYS), "scopeSpans"):
            for raw_span in require_objects(scope.get("spans"), "spans"):
                yield get_resource, raw_span


def _parse_span(get_resource: Callable[[], JsonObject], span: JsonObject) -> Span | None:
    resource = get_resource()
    if resource.get("service.namespace") == "rematch":
        return None  # Ingesting Rematch's spans would emit more spans, in an infinite loop.
    return build_span(
        trace_id=get_first_value(span, "traceId", "trace_id"),
        span_id=get_first_value(span, "spanId", "span_id"),
        parent_id=get_first_value(span, "parentSpanId", "parent_span_id"),
        name=span.get("name"),
        start=parse_timestamp(get_first_value(span, "startTimeUnixNano", "start_time_unix_nano"), 10**9),
        end=parse_timestamp(get_first_value(span, "endTimeUnixNano", "end_time_unix_nano"), 10**9),
        attributes=resource | parse_attributes(span.get("attributes")),
        events=parse_events(span.get("events")),
        error=parse_status_error(span.get("status")),
    )


class OtlpBatch(NamedTuple):
    spans: list[Span]
    errors: list[str]
    """One message for each rejected span."""


def parse_otlp_request(body: bytes, *, protobuf: bool) -> OtlpBatch:
    """Parse one OTLP/HTTP request. Raise ValueError if the request, rather than a single span, is malformed."""
    try:
        request = _decode_protobuf(body) if protobuf else json.loads(body)
    except RecursionError:
        raise ValueError("the request is nested too deeply") from None
    if not isinstance(request, dict):
        raise ValueError("the request should be an object with resourceSpans")
    batch = OtlpBatch([], [])
    for index, (get_resource, raw_span) in enumerate(_iter_raw_spans(request)):
        try:
            if span := _parse_span(get_resource, raw_span):
                batch.spans.append(span)
        except ValueError as error:
            batch.errors.append(f"span at index {index}: {error}")
    return batch


def encode_otlp_response(errors: list[str], *, protobuf: bool) -> bytes:
    """Return an ExportTraceServiceResponse, whose `partial_success` is set only if `errors` is not empty."""
    from google.protobuf import json_format  # type: ignore[import-untyped,unused-ignore]
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    response = ExportTraceServiceResponse()
    if errors:
        response.partial_success.rejected_spans = len(errors)
        response.partial_success.error_message = "; ".join(errors[:_MAX_REPORTED_ERRORS])
    return response.SerializeToString() if protobuf else json_format.MessageToJson(response, indent=None).encode()


def _decode_protobuf(body: bytes) -> JsonObject:
    from google.protobuf import json_format, message  # type: ignore[import-untyped,unused-ignore]
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    try:
        request: JsonObject = json_format.MessageToDict(ExportTraceServiceRequest.FromString(body))
    except (message.Error, json_format.Error):
        raise ValueError("the request is not an OTLP trace export in protobuf") from None
    return request


def parse_events(events: Any) -> list[tuple[Any, JsonObject]]:
    return [
        (get_first_value(event, "name", "event_name"), parse_attributes(event.get("attributes")))
        for event in require_objects(events, "events")
    ]


def parse_attributes(pairs: Any, depth: int = 0) -> JsonObject:
    """Parse an OTLP or Jaeger list of key-value pairs. Return a plain object unchanged."""
    if isinstance(pairs, dict):
        return pairs
    return {
        str(pair.get("key", "")): _parse_any_value(pair.get("value"), depth)
        for pair in require_objects(pairs, "attributes")
    }


def _parse_any_value(any_value: Any, depth: int) -> Any:
    if not isinstance(any_value, dict):
        return any_value
    if depth >= MAX_DEPTH:
        raise ValueError(f"an attribute is nested more than {MAX_DEPTH} levels deep")
    value_type, value = next(iter(any_value.items()), (None, None))
    match value_type:
        case "arrayValue" | "array_value":
            return [
                _parse_any_value(item, depth + 1)
                for item in require_objects(as_dict(value).get("values"), "an array's values")
            ]
        case "kvlistValue" | "kvlist_value":
            return parse_attributes(as_dict(value).get("values"), depth + 1)
        case "intValue" | "int_value" if isinstance(value, str) and value.removeprefix("-").isdecimal():
            return int(value)
        case "doubleValue" | "double_value" if parse_number(value) is not None:
            return parse_number(value)
    return value
