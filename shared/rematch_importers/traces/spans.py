"""Span handling that all trace sources share: construction, ids, status, sessions and deduplication."""

import base64
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from rematch_contracts.models.conversations import Span
from rematch_contracts.models.templates import as_text
from rematch_importers.json_values import JsonObject, as_dict, decode_json, get_first_value, sanitize_value, to_name

EVENTS_KEY = "span.events"
"""The attribute that stores a span's events."""
_BASE64_ID = re.compile(r"[A-Za-z0-9+/_-]{22}==|[A-Za-z0-9+/_-]{11}=")
_HEX_ID = re.compile(r"(?:0x)?([0-9a-fA-F]{32}|[0-9a-fA-F]{16})")
_SESSION_METADATA_KEYS = ("session_id", "thread_id", "conversation_id")
_SESSION_ATTRIBUTE_KEYS = (
    "session.id",
    "langfuse.session.id",
    "gen_ai.conversation.id",
    "gcp.vertex.agent.session_id",
    *(
        f"{prefix}.{key}"
        for prefix in ("langsmith.metadata", "traceloop.association.properties")
        for key in _SESSION_METADATA_KEYS
    ),
)


class SessionCandidate(NamedTuple):
    """A span's session id. The outermost span sorts first and is used, since a sub-agent may have another id."""

    start: float
    negated_end: float
    session_id: str


def build_span(
    *,
    trace_id: Any,
    span_id: Any,
    parent_id: Any,
    name: Any,
    start: float | None,
    end: float | None,
    attributes: JsonObject,
    events: Iterable[tuple[Any, JsonObject]] = (),
    error: Any = None,
) -> Span:
    """Build a storable Span from untrusted values. Raise ValueError if `trace_id` or `span_id` is missing."""
    trace_id, span_id = _normalize_id(trace_id), _normalize_id(span_id)
    if trace_id is None:
        raise ValueError("a span has no trace id")
    if span_id is None:
        raise ValueError("a span has no id")
    if event_objects := [{"name": event_name, "attributes": fields} for event_name, fields in events]:
        attributes = attributes | {EVENTS_KEY: event_objects}
    if not start:
        start = end or 0
    return Span(
        trace_id=trace_id,
        id=span_id,
        parent_id=_normalize_id(parent_id),
        name=sanitize_value(as_text(name)),
        start=start,
        end=max(start, end or 0),
        attributes=sanitize_value(attributes),
        error=sanitize_value(as_text(error)) if error else None,
    )


def _normalize_id(raw_id: Any) -> str | None:
    """Return an OpenTelemetry id as lower-case hex, or None if it is all zeros. Return any other id as a Name."""
    if isinstance(raw_id, str):
        if _BASE64_ID.fullmatch(raw_id):
            raw_id = base64.urlsafe_b64decode(raw_id).hex()
        if match := _HEX_ID.fullmatch(raw_id):
            return match[1].lower() if int(match[1], 16) else None
    return to_name(raw_id)


def parse_status_error(status: Any) -> Any:
    """Return the error message of an OpenTelemetry `status` object or code, or None if it is not an error."""
    fields = status if isinstance(status, dict) else {"code": status}
    code = str(get_first_value(fields, "code", "status_code")).upper()
    if code != "2" and not code.endswith("ERROR"):
        return None
    return get_first_value(fields, "message", "description") or "error"


def extract_session_candidate(span: Span) -> SessionCandidate | None:
    raw_id = get_first_value(span.attributes, *_SESSION_ATTRIBUTE_KEYS)
    if not raw_id:
        metadata = as_dict(decode_json(span.attributes.get("metadata")))
        raw_id = get_first_value(metadata, *_SESSION_METADATA_KEYS)
    session_id = to_name(raw_id)
    return SessionCandidate(span.start, -span.end, session_id) if session_id else None


def find_session_id(spans: list[Span]) -> str | None:
    """Return the session id of the outermost of one trace's `spans` that has one."""
    candidate = min(filter(None, map(extract_session_candidate, spans)), default=None)
    return candidate.session_id if candidate else None


def deduplicate_spans(spans: Iterable[Span]) -> list[Span]:
    """Return each span once, in chronological order. Of duplicates, keep the latest, then the most complete."""
    spans_by_id: dict[tuple[str, str], Span] = {}
    for span in spans:
        existing_span = spans_by_id.setdefault((span.trace_id, span.id), span)
        if existing_span is not span and existing_span != span:
            spans_by_id[span.trace_id, span.id] = max(
                span, existing_span, key=lambda item: (item.end, len(item.attributes), item.to_canonical_json())
            )
    return sorted(spans_by_id.values(), key=lambda span: (span.start, -span.end, span.trace_id, span.id))
