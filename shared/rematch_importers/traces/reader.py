"""Group a file's spans into sessions. Spans may come in any order, so they are buffered in a temporary database."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import Any

from rematch_contracts.models.conversations import Span, TestCase
from rematch_importers.errors import SkippedRecord
from rematch_importers.json_values import as_dict
from rematch_importers.traces.sessions import build_test_case
from rematch_importers.traces.sources import detect_source
from rematch_importers.traces.spans import extract_session_candidate

_ENVELOPE_KEYS = ("data", "traces", "runs", "post", "patch")

_CREATE_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE spans (trace_id TEXT, span_json BLOB);
    CREATE INDEX spans_by_trace ON spans (trace_id);
    CREATE TABLE session_candidates (trace_id TEXT, start REAL, negated_end REAL, session_id TEXT);
    CREATE INDEX session_candidates_by_trace ON session_candidates (trace_id, start, negated_end, session_id);
"""
_SELECT_SESSIONS = """
    SELECT session_id, json_group_array(trace_id)
    FROM (
        SELECT trace_id, min(rowid) AS position, coalesce(
            (
                SELECT session_id FROM session_candidates WHERE session_candidates.trace_id = spans.trace_id
                ORDER BY start, negated_end, session_id LIMIT 1
            ),
            trace_id
        ) AS session_id
        FROM spans GROUP BY trace_id
    )
    GROUP BY session_id ORDER BY min(position)
"""


def is_trace_record(record: Any) -> bool:
    """Return True if `record`, a file's first JSON value or the first item of its array, is trace data."""
    items = _unwrap_envelope(record)
    return bool(items) and detect_source(items[0]) is not None


def read_test_cases(records: Iterable[Any]) -> Iterator[TestCase | SkippedRecord]:
    """Yield one result per session. For an invalid record, raise ValueError before yielding anything."""
    # An empty name creates a temporary file. The caller may advance the iterator from different threads.
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.executescript(_CREATE_SCHEMA)
        for span in _parse_spans(records):
            database.execute("INSERT INTO spans VALUES (?, ?)", (span.trace_id, span.to_canonical_json()))
            if candidate := extract_session_candidate(span):
                database.execute("INSERT INTO session_candidates VALUES (?, ?, ?, ?)", (span.trace_id, *candidate))
        for session_id, trace_ids_json in database.execute(_SELECT_SESSIONS):
            spans = [
                Span.model_validate_json(span_json)
                for trace_id in json.loads(trace_ids_json)
                for (span_json,) in database.execute("SELECT span_json FROM spans WHERE trace_id = ?", (trace_id,))
            ]
            location = f"trace {session_id}" if spans[0].trace_id == session_id else f"session {session_id}"
            yield build_test_case(session_id, spans) or SkippedRecord(location, "no span holds a user's request")


def _parse_spans(records: Iterable[Any]) -> Iterator[Span]:
    merged_sources = []
    all_items = (item for record in records for item in _unwrap_envelope(record))
    for source, items in groupby(all_items, key=detect_source):
        if source is None:
            raise ValueError("not a trace, a span or a run")
        if source in merged_sources:
            raise ValueError("runs are interleaved with traces of another format. Use one file per format")
        if merge_records := getattr(source, "merge_records", None):
            merged_sources.append(source)
        for item in merge_records(items) if merge_records else items:
            yield from source.parse_spans(item)


def _unwrap_envelope(record: Any) -> list[Any]:
    """Return the items in `record`. An API response wraps them in an object, and an empty export is `{}`."""
    if isinstance(record, list):
        return record
    fields = as_dict(record)
    item_lists = [fields[key] for key in _ENVELOPE_KEYS if isinstance(fields.get(key), list)]
    if record == {} or (item_lists and not detect_source(record)):
        return [item for items in item_lists for item in items]
    return [record]
