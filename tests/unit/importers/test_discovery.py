"""Adding a format requires only one new module."""

import sys

import pytest

from rematch_importers import record_formats, table_layouts
from rematch_importers.dataset_reader import DatasetReader
from rematch_importers.discovery import discover_modules
from rematch_importers.traces import sources
from rematch_providers import chat_dialects

DIALECT_MODULE = """
NAME = "New"
def matches_message(message): return "ask" in message
def convert_message(message): return [{"role": "user", "content": message["ask"]}]
"""
RECORD_FORMAT_MODULE = """
NAME = "New"
FIELD_ROLES = {"ask": "question"}
def matches_record(record): return "ask" in record
def convert_record(record): return {"messages": [{"role": "user", "content": record["ask"]}]}
"""
LAYOUT_MODULE = """
NAME = "New"
def score_headers(headers, options): return int("ask" in headers)
def build_row_parser(*_): return lambda row: {"messages": [{"role": "user", "content": row["ask"]}]}
"""
TRACE_SOURCE_MODULE = """
from rematch_importers.traces.spans import build_span
def matches_record(record): return "ask" in record
def parse_spans(record):
    attributes = {"input.value": record["ask"]}
    yield build_span(trace_id="t", span_id="s", parent_id=None, name="turn", start=1, end=2, attributes=attributes)
"""


@pytest.mark.parametrize(
    ("package", "module", "content"),
    [
        (chat_dialects, DIALECT_MODULE, '{"chat": [{"ask": "Where?"}]}'),
        (record_formats, RECORD_FORMAT_MODULE, '{"ask": "Where?"}'),
        (table_layouts, LAYOUT_MODULE, "ask,topic\nWhere?,orders\n"),
        (sources, TRACE_SOURCE_MODULE, '{"ask": "Where?"}'),
    ],
    ids=["dialect", "record", "layout", "trace"],
)
def test_new_module_is_discovered_as_a_format(monkeypatch, tmp_path, package, module, content):
    (tmp_path / "new.py").write_text(module)
    (tmp_path / "upload").write_text(content)
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
    discover_modules.cache_clear()
    try:
        assert [case.messages[0].content for case in DatasetReader(tmp_path / "upload")] == ["Where?"]
    finally:
        discover_modules.cache_clear()
        sys.modules.pop(f"{package.__name__}.new", None)
