"""Decodes an application's response that is plain text, server-sent events or JSON Lines, and detects its errors."""

import re
from email.message import EmailMessage
from itertools import pairwise
from typing import Any

import jmespath
from pydantic_core import from_json

from rematch_contracts.models.providers import Http
from rematch_contracts.models.templates import as_text
from rematch_providers.errors import CallError, CallErrorKind, truncate_body
from rematch_providers.exchange import RawResponse
from rematch_providers.reported_errors import build_reported_error, find_reported_error
from rematch_providers.streams import END_MARKER, iter_events, parse_complete_json

_WHOLE_BODY = "@"
_EVENT_STREAM = re.compile(rb"\s*(?:data|event|id|retry|):.*\n\r?\n", re.DOTALL)
_JSON_LINES_TYPES = ("application/x-ndjson", "application/jsonl")
_HTML_DOCUMENT = re.compile(r"\s*<(!doctype html|html)", re.IGNORECASE)
_TEXT_EVENT_NAMES = re.compile(r"|data|.*(message|token|delta|text|chunk|content|answer)s?")
"""The names of the events whose plain text is part of the answer, unlike `ping` or `end`."""
_REASONING_EVENT_NAMES = re.compile("reasoning|think|thought", re.IGNORECASE)
_NOT_JSON: Any = object()


def decode_body(endpoint: Http, response: RawResponse) -> dict[str, Any] | None:
    """Return the response's values under the default paths, or None if the body is one JSON value."""
    body, content_type = response.body, response.content_type.lower()
    if content_type.startswith(_JSON_LINES_TYPES):
        return _merge_events(endpoint, [(b"", line) for line in body.splitlines() if line.strip()])
    if content_type.startswith("text/event-stream") or (body.endswith(b"\n") and _is_untyped_stream(body)):
        return _merge_events(endpoint, list(iter_events(body)))
    is_json = "json" in content_type
    if is_json and b'"error"' not in body:
        return None
    output = _try_parse_json(body)
    check_output(endpoint, output)
    if is_json or isinstance(output, dict | list | str):
        return None
    text = _decode_text(body, response.content_type)
    if _HTML_DOCUMENT.match(text) and not content_type.startswith("text/plain"):
        raise CallError(f"the response is a web page: {truncate_body(text)}")
    if endpoint.answer != _WHOLE_BODY:
        raise CallError(f"the response is not JSON (if its text is the answer, set answer: '@'): {truncate_body(text)}")
    return {"answer": text}


def check_output(endpoint: Http, output: Any) -> None:
    """Raise `CallError` if `output` reports an error and has no answer."""
    error = find_reported_error(output)
    if error and not _has_answer(endpoint, output):
        raise build_reported_error(error)


def search_path(path: str, output: Any) -> Any:
    """Evaluate the JMESPath expression `path` on `output`. Raise `CallError` if the evaluation fails."""
    try:
        return jmespath.search(path, output)
    except ValueError as error:
        raise CallError(f"{path} cannot be evaluated on the response ({type(error).__name__})") from None


def _has_answer(endpoint: Http, output: dict[str, Any]) -> bool:
    """Return True if `output`, which reports an error, also has an answer."""
    if endpoint.answer == _WHOLE_BODY:
        return output.keys() != {"error"}
    return search_path(endpoint.answer, output) not in (None, "")


def _is_untyped_stream(body: bytes) -> bool:
    return bool(_EVENT_STREAM.match(body)) and any(iter_events(body))


def _try_parse_json(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:
        return _NOT_JSON


def _decode_text(body: bytes, content_type: str = "") -> str:
    headers = EmailMessage()
    headers["Content-Type"] = content_type
    charset = headers.get_content_charset("utf-8-sig")
    try:
        return body.decode(charset)
    except (UnicodeError, LookupError):
        raise CallError(f"the response is not {charset} text: {truncate_body(body)}") from None


def _merge_events(endpoint: Http, raw_events: list[tuple[bytes, bytes]]) -> dict[str, Any]:
    answers: list[str] = []
    reasoning_fragments: list[str] = []
    tool_calls: list[Any] = []
    documents: list[Any] = []
    usage = None
    events = _parse_events(endpoint, raw_events)
    for name, event in events:
        answer = search_path(endpoint.answer, event)
        if isinstance(event, dict):
            name = f"{name} {as_text(event.get('type'))} {as_text(event.get('event'))}"
            usage = search_path(endpoint.usage, event) or usage
            _extend_unique(tool_calls, search_path(endpoint.tool_calls, event))
            _extend_unique(documents, search_path(endpoint.documents, event))
        if answer is not None:
            fragments = reasoning_fragments if _REASONING_EVENT_NAMES.search(name) else answers
            fragments.append(as_text(answer))
    if not answers and not reasoning_fragments:
        return {"last_event": events[-1][1]}
    return {
        "answer": _join_answers(answers, endpoint.answer_events),
        "reasoning": "".join(reasoning_fragments),
        "tool_calls": tool_calls,
        "documents": documents,
        "usage": usage,
    }


def _parse_events(endpoint: Http, raw_events: list[tuple[bytes, bytes]]) -> list[tuple[str, Any]]:
    """Return the name and value of each event that may have content. Raise `CallError` for an error event."""
    named_data = [(name.decode(errors="replace"), data) for name, data in raw_events if data.strip() != END_MARKER]
    for name, data in named_data:
        event = _try_parse_json(data)
        error = find_reported_error(event)
        if error or name == "error":
            details = data.decode(errors="replace") if event is _NOT_JSON else event
            raise build_reported_error(error or details, has_output=True)
    events: list[tuple[str, Any]]
    if endpoint.answer == _WHOLE_BODY:
        events = _parse_text_events(named_data)
    else:
        events = [(name, parse_complete_json(data)) for name, data in named_data if data.lstrip()[:1] in (b"{", b"[")]
    if not named_data:
        raise CallError("the stream ended before its first event", CallErrorKind.SERVER_ERROR)
    if not events:
        hint = "for events of plain text, set answer: '@'"
        raise CallError(f"no event has an answer ({hint}). The last: {truncate_body(named_data[-1][1])}")
    return events


def _parse_text_events(named_data: list[tuple[str, bytes]]) -> list[tuple[str, Any]]:
    """Events are JSON only if all are strings, or all are objects: a token such as `1.50` or `null` is text."""
    named_data = [
        (name, data)
        for name, data in named_data
        if _TEXT_EVENT_NAMES.fullmatch(name) or _REASONING_EVENT_NAMES.search(name)
    ]
    values = [(name, _try_parse_json(data)) for name, data in named_data]
    if {type(value) for _, value in values} in ({str}, {dict}):
        return values
    try:
        return [(name, data.decode()) for name, data in named_data]
    except UnicodeError:
        raise CallError("an event of the stream is not UTF-8 text") from None


def _extend_unique(items: list[Any], new_items: Any) -> None:
    """Append the `new_items` that no earlier event had: a final event often repeats them."""
    if new_items:
        items += [item for item in (new_items if isinstance(new_items, list) else [new_items]) if item not in items]


def _join_answers(answers: list[str], mode: str | None) -> str:
    fragments = [answer for answer in answers if answer]
    if mode == "last":
        return fragments[-1] if fragments else ""
    if mode is None and len(fragments) > 1:
        is_cumulative = all(later.startswith(earlier) for earlier, later in pairwise(fragments))
        if is_cumulative or fragments[-1].strip() == "".join(fragments[:-1]).strip():
            raise CallError(
                "the stream's last event repeats the earlier ones: set answer_events to last if it has the whole"
                " answer, or to join if each event has a new fragment"
            )
    return "".join(fragments)
