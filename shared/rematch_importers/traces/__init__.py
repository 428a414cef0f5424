"""Reconstruct conversations from traces: OpenTelemetry, Langfuse and LangSmith.

The stages are `sources` (records to spans), `span_tree` (spans to trees), `turns` (trees to turns), `transcript`
(a turn to messages) and `sessions` (a session's turns to a test case).
"""

from rematch_importers.traces.reader import is_trace_record, read_test_cases
from rematch_importers.traces.sessions import build_test_case
from rematch_importers.traces.sources.otlp import encode_otlp_response, parse_otlp_request
from rematch_importers.traces.spans import find_session_id

__all__ = [
    "build_test_case",
    "encode_otlp_response",
    "find_session_id",
    "is_trace_record",
    "parse_otlp_request",
    "read_test_cases",
]
