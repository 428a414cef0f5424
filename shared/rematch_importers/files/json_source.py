"""Open JSON Lines, a JSON array or a single JSON object as a source of records."""

from functools import partial
from typing import Any

from rematch_contracts.models.conversations import parse_arguments
from rematch_importers.chat_messages import is_message
from rematch_importers.files.base import InputFile, RawRecords, RecordSource
from rematch_importers.files.json_repair import repair_json
from rematch_importers.files.text import read_json_lines

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")


def open_source(file: InputFile, first_line: str) -> RecordSource:
    """`first_line` is the first non-blank line, stripped."""
    if _is_json_lines(file, first_line):
        line_number, first_record = next(read_json_lines(file))
        return RecordSource(
            first_record, line_number, lambda steps: _stream_values(file, steps) if steps else read_json_lines(file)
        )
    from rematch_importers.files import json_stream  # Imports ijson, which JSON Lines do not need.

    first_value = json_stream.preview_first_value(file)
    is_record_array = isinstance(first_value, list) and not (first_value and is_bare_message(first_value[0]))
    if is_record_array:
        first_value = first_value[0] if first_value else []
    return RecordSource(first_value, None, partial(_stream_values, file, is_record_array=is_record_array))


def is_bare_message(value: Any) -> bool:
    return is_message(value) and "messages" not in value


def _stream_values(file: InputFile, steps: list[str], *, is_record_array: bool = True) -> RawRecords:
    from rematch_importers.files import json_stream

    return json_stream.iter_values(file, steps, unwrap_arrays=is_record_array or bool(steps))


def _is_json_lines(file: InputFile, first_line: str) -> bool:
    starts_document = first_line == "{" or first_line.startswith("[")
    if file.suffix in JSON_LINES_SUFFIXES and not starts_document:
        return True
    return first_line.startswith("{") and isinstance(parse_arguments(repair_json(first_line)), dict)
