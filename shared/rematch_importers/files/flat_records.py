"""Read JSON records that have a question instead of messages, by the column rules of a table."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from rematch_contracts.models.imports import ImportOptions
from rematch_importers.columns import (
    COLUMN_OPTIONS,
    EXPECTED_HEADERS,
    OUTPUT_HEADERS,
    QUESTION_HEADERS,
    REPLY_HEADERS,
    WRAPPER_KEYS,
    find_columns,
    get_match_key,
)
from rematch_importers.files import message_paths
from rematch_importers.files.base import ARRAY_STEP, InputFile, Location, ParsedRecord, RecordSource
from rematch_importers.files.chat_columns import rename_assert_key
from rematch_importers.format_names import FLAT_RECORD_FORMAT
from rematch_importers.json_values import JsonObject, as_dict, as_list
from rematch_importers.table_layouts import Row, question_answer

MAX_FIELDS = 2000
_MESSAGE_HEADERS = (*QUESTION_HEADERS, *OUTPUT_HEADERS, *REPLY_HEADERS)
_EXPECTED_SYNONYM_KEYS = frozenset(
    get_match_key(header) for tier in (*EXPECTED_HEADERS, ("answer",)) for header in tier if not header.endswith("s")
)
"""A plural is excluded, since its list is parsed differently."""


def find_record_steps(record: JsonObject, options: ImportOptions) -> list[str] | None:
    """Return the steps from the top-level `record` to the flat records, or None if it should be read as a chat log."""
    if options.path:
        if message_paths.resolve_path(options.path, record) in message_paths.find_paths(record):
            return None
        steps, _ = message_paths.split_path(options.path.replace("[*]", "[]").removesuffix("[]") + "[]")
        value: Any = record
        for key in steps[:-1]:
            value = as_dict(value).get(key)
        return steps if _is_record_list(value, options) else None
    if not options.question_column:
        if "messages" in record:
            return None
        with suppress(ValueError):
            message_paths.infer_path(record)
            return None
        # Messages that no column would read need the option path.
        message_keys = {path.partition(".")[0] for path in message_paths.find_paths(record)}
        if not all(find_columns([key], None, _MESSAGE_HEADERS) for key in message_keys):
            return None
    list_keys = [key for key, value in record.items() if _is_record_list(value, options)]
    # In {"questions": [{"question": ...}]}, the outer key is not the question.
    if _has_question({key: value for key, value in record.items() if key not in list_keys}, options):
        return []
    if len(list_keys) == 1:
        return [list_keys[0], ARRAY_STEP]
    return [] if options.question_column else None


def read_records(
    file: InputFile, source: RecordSource, steps: list[str], options: ImportOptions
) -> Iterator[ParsedRecord]:
    # The file is read twice, since a field's role depends on the other fields, which any one record may lack.
    headers: dict[str, None] = {}
    can_merge_synonyms = not (options.answer_column or options.reply_column)
    for location, record in _read_flat_records(file, source, steps, options):
        headers |= {key: None for key, value in record.items() if not _is_empty(value) and value not in ([], {})}
        # In a record that has both, even if one is null, `answer` is the recorded reply and no synonym of `expected`.
        can_merge_synonyms = can_merge_synonyms and len(_find_expected_synonyms(record)) < 2
        if len(headers) > MAX_FIELDS:
            raise file.build_error(location, f"the records have more than {MAX_FIELDS:,} different fields")
    new_names: dict[str, str] = {}
    if can_merge_synonyms and len(synonyms := _find_expected_synonyms(headers)) > 1:
        expected_header = (find_columns(synonyms, None, EXPECTED_HEADERS) or synonyms)[0]
        new_names = {header: expected_header for header in synonyms if header != expected_header}
        headers = {header: None for header in headers if header not in new_names}
        file.notes.add_roles(dict.fromkeys(new_names, "expected"))
    current_location: Location | None = None
    try:
        if not options.question_column and not question_answer.score_headers(list(headers), options):
            raise ValueError("the question is empty in every record")
        parse_row = question_answer.build_row_parser(list(headers), options, file.notes)
        for current_location, record in _read_flat_records(file, source, steps, options):
            row = {new_names.get(key, key): value for key, value in record.items() if not _is_empty(value)}
            fields = parse_row(row)
            _extract_inputs_and_metadata(file, fields)
            yield ParsedRecord(current_location, FLAT_RECORD_FORMAT, fields, is_duplicate_id_allowed=True)
    except ValueError as error:
        raise file.build_error(current_location, str(error)) from None


def _is_record_list(value: Any, options: ImportOptions) -> bool:
    first_item = next(iter(as_list(value)), None)
    if not isinstance(first_item, dict) or not _has_question(first_item, options):
        return False
    return bool(options.question_column) or not message_paths.find_paths(first_item)


def _has_question(record: JsonObject, options: ImportOptions) -> bool:
    return bool(find_columns(_flatten_record(record, options), options.question_column, QUESTION_HEADERS))


def _find_expected_synonyms(headers: Iterable[str]) -> list[str]:
    return [header for header in headers if get_match_key(header) in _EXPECTED_SYNONYM_KEYS]


def _read_flat_records(
    file: InputFile, source: RecordSource, steps: list[str], options: ImportOptions
) -> Iterator[tuple[Location, Row]]:
    for location, record in source.read_values(steps):
        if not isinstance(record, dict):
            raise file.build_error(location, "should be an object")
        yield location, _flatten_record(record, options)


def _is_empty(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else value is None


def _flatten_record(record: JsonObject, options: ImportOptions) -> JsonObject:
    """Replace the objects that hold the question or an answer with their fields, under dotted names."""
    if dict not in map(type, record.values()):
        return record
    has_question = bool(find_columns(record, options.question_column, QUESTION_HEADERS))
    paths = [path for name in COLUMN_OPTIONS if (path := getattr(options, name))]
    flat_record: JsonObject = {}
    pending = list(reversed(record.items()))
    while pending:
        key, value = pending.pop()
        is_wrapper = key in WRAPPER_KEYS and not has_question
        if isinstance(value, dict) and (is_wrapper or any(path.startswith(f"{key}.") for path in paths)):
            pending += ((f"{key}.{name}", item) for name, item in reversed(value.items()))
        else:
            flat_record[key] = value
    return flat_record


def _extract_inputs_and_metadata(file: InputFile, fields: JsonObject) -> None:
    """Read a record's `inputs` and `metadata` objects as the test case's own."""
    metadata = fields["metadata"]
    rename_assert_key(metadata)
    if isinstance(metadata.get("inputs"), dict):
        fields["inputs"] = metadata.pop("inputs")
        file.notes.add_roles({"inputs": "inputs"})
    nested_metadata = metadata.get("metadata")
    if isinstance(nested_metadata, dict) and nested_metadata.keys().isdisjoint(metadata):
        metadata |= metadata.pop("metadata")
