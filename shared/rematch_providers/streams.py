"""Parses server-sent events, and decodes a model's response with or without streaming."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import from_json

from rematch_providers.errors import CallError, CallErrorKind, truncate_body
from rematch_providers.exchange import BodyDecoder, RawResponse
from rematch_providers.reported_errors import build_reported_error, find_reported_error

StreamAssembler = Callable[[list[Any]], dict[str, Any] | None]
"""Builds a response body from a stream's parsed events, with None for `[DONE]`. Returns None if it is incomplete."""

END_MARKER = b"[DONE]"
_STREAM_PREFIXES = (b"data:", b"event:", b":", b"id:", b"retry:")


def build_model_decoder(
    assemble_stream: StreamAssembler, check_payload: Callable[[dict[str, Any]], None] | None = None
) -> BodyDecoder:
    """Return a decoder that converts a stream into the body that the provider returns without streaming.

    It raises `CallError` if either form is incomplete or reports an error, as `check_payload` may too.
    """

    def decode_body(response: RawResponse) -> dict[str, Any] | None:
        body = response.body.removeprefix(BOM_UTF8).lstrip()
        # An empty body counts as a stream that ended before its first event.
        is_stream = not body or body.startswith(_STREAM_PREFIXES)
        if not is_stream and not body.startswith(b"{"):
            return None
        payload = _assemble_payload(body, assemble_stream) if is_stream else parse_complete_json(body)
        if error := find_reported_error(payload):
            raise build_reported_error(error)
        if check_payload:
            check_payload(payload)
        return payload if is_stream else None

    return decode_body


def iter_events(body: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each event's name and data. SSE libraries also decode other fields, at several times the cost per token."""
    name, data_lines = b"", []
    for line in [*body.removeprefix(BOM_UTF8).splitlines(), b""]:
        if line.startswith(b"data:"):
            data_lines.append(line[5:].removeprefix(b" "))
        elif line.startswith(b"event:"):
            name = line[6:].strip()
        elif not line:
            if data_lines:
                yield name, b"\n".join(data_lines)
            name, data_lines = b"", []


def parse_complete_json(data: bytes) -> Any:
    """Raise a retryable `CallError` if `data` is not JSON, as after a dropped connection."""
    try:
        return from_json(data)
    except ValueError:
        message = f"the response was interrupted, or is not JSON: {truncate_body(data)}"
        raise CallError(message, CallErrorKind.SERVER_ERROR) from None


def _assemble_payload(body: bytes, assemble_stream: StreamAssembler) -> dict[str, Any]:
    events: list[Any] = []
    for name, raw_data in iter_events(body):
        if not (data := raw_data.strip()):
            continue
        event = None if data == END_MARKER else parse_complete_json(data)
        if error := find_reported_error(event) or (event if name == b"error" else None):
            raise build_reported_error(error, has_output=bool(events))
        events.append(event)
    try:
        payload = assemble_stream(events)
    except (LookupError, TypeError, AttributeError):
        raise CallError(f"the stream is not that of a chat model: {truncate_body(body)}") from None
    if payload is None:
        raise CallError("the stream ended before the answer was complete", CallErrorKind.SERVER_ERROR)
    return payload
