"""Detect the format of JSON records from the first one, and parse them."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from rematch_contracts.models.imports import ImportOptions
from rematch_contracts.models.templates import as_text
from rematch_importers.chat_messages import is_message
from rematch_importers.columns import COLUMN_OPTIONS
from rematch_importers.errors import SkippedRecord
from rematch_importers.files import chat_columns, flat_records, json_records, message_paths, promptfoo_records
from rematch_importers.files.base import ARRAY_STEP, InputFile, Location, ParsedRecord, RawRecords, RecordSource
from rematch_importers.files.json_source import is_bare_message
from rematch_importers.files.text import MAX_RECORD_CHARACTERS, TOO_LONG_MESSAGE, open_binary
from rematch_importers.import_notes import METADATA_ROLE
from rematch_importers.record_formats import RecordFormat, detect_record_format

_SESSION_ID_KEYS = ("session_id", "conversation_id", "thread_id", "chat_id")
_TRACE_BATCH_KEYS = ("resourceSpans", "batches", "data")


def read_records(
    file: InputFile, source: RecordSource, options: ImportOptions
) -> Iterator[ParsedRecord | SkippedRecord]:
    first_record = source.first_record
    if isinstance(first_record, dict) and not is_bare_message(first_record):
        if options.path is None and {"messages", "conversations"}.isdisjoint(first_record) and _is_trace(first_record):
            file.reject_options(options, "traces", *COLUMN_OPTIONS)
            return _parse_traces(file, _read_trace_exports(file, source))
        if options.path is None and promptfoo_records.is_promptfoo_record(first_record):
            return promptfoo_records.read_records(file, source, options)
        if options.path is None and "messages" not in first_record and not message_paths.find_paths(first_record):
            has_column_options = any(getattr(options, name) for name in COLUMN_OPTIONS)
            if not has_column_options and (record_format := detect_record_format(first_record)):
                file.notes.add_roles({key: record_format.FIELD_ROLES.get(key, METADATA_ROLE) for key in first_record})
                return _convert_records(file, source.read_values([]), record_format)
        if (steps := flat_records.find_record_steps(first_record, options)) is not None:
            return flat_records.read_records(file, source, steps, options)
    file.reject_options(options, "chat logs. Use the option path", "question_column")
    return _read_chat_records(file, source, options)


def _read_chat_records(
    file: InputFile, source: RecordSource, options: ImportOptions
) -> Iterator[ParsedRecord | SkippedRecord]:
    message_path = options.path
    first_record, records = source.first_record, source.read_values([])
    if message_path is None and is_bare_message(first_record):
        records = _merge_messages(file, records)
        first_record = []
    if message_path is None and isinstance(first_record, dict) and "messages" not in first_record:
        try:
            message_path = message_paths.infer_path(first_record)
        except ValueError as error:
            hint = "" if message_paths.find_paths(first_record) else ". If one is the question, set question_column"
            raise file.build_error(source.line_number, f"{error}{hint}") from None
    if message_path:
        message_path = message_paths.resolve_path(message_path, first_record)
    record_steps, message_keys = message_paths.split_path(message_path or "messages")
    if record_steps:
        records = source.read_values(record_steps)
    if message_path and {".".join(message_keys), message_path}.isdisjoint(message_paths.find_paths(first_record)):
        cause = f"the path {message_path} leads to no messages. {message_paths.format_path_hint(first_record)}"
        records = _require_message_key(file, records, message_keys, cause)
    yield from _parse_records(
        file,
        records,
        message_keys,
        options,
        is_native_allowed=message_path is None,
        is_native_file=json_records.has_native_fields(first_record),
    )


def _parse_records(
    file: InputFile,
    records: RawRecords,
    message_keys: list[str],
    options: ImportOptions,
    *,
    is_native_allowed: bool,
    is_native_file: bool,
) -> Iterator[ParsedRecord | SkippedRecord]:
    columns = chat_columns.ChatColumns(file, options, message_keys)
    for location, record in records:
        try:
            option_values = columns.pop_option_values(record)
            if isinstance(record, list) and record and not is_native_file:
                result = json_records.parse_foreign_record(location, {"messages": record}, ["messages"])
            elif not message_keys:
                raise ValueError("should be a list of messages")
            elif not isinstance(record, dict):
                raise ValueError("should be an object")
            elif is_native_allowed and (is_native_file or json_records.is_native_record(record)):
                result = json_records.parse_native_record(location, chat_columns.move_assertions_to_metadata(record))
            else:
                result = json_records.parse_foreign_record(
                    location, record, message_keys, has_column_values=bool(option_values)
                )
            if isinstance(result, ParsedRecord):
                columns.complete_record(result, option_values)
        except ValueError as error:
            raise file.build_error(location, str(error)) from None
        yield result
    columns.require_matched_options()


def _convert_records(
    file: InputFile, records: RawRecords, record_format: RecordFormat
) -> Iterator[ParsedRecord | SkippedRecord]:
    for location, record in records:
        try:
            if not isinstance(record, dict):
                raise ValueError("should be an object")
            result = json_records.parse_foreign_record(location, record_format.convert_record(record), ["messages"])
        except ValueError as error:
            raise file.build_error(location, str(error)) from None
        yield result._replace(format=record_format.NAME) if isinstance(result, ParsedRecord) else result


def _require_message_key(file: InputFile, records: RawRecords, message_keys: list[str], cause: str) -> RawRecords:
    """Return `records`. Raise InvalidFileError with `cause` if there is none, or the first lacks `message_keys[0]`."""
    first_item = next(records, None)
    if first_item is None:
        raise file.build_error(None, cause)
    _, record = first_item
    if message_keys and not (isinstance(record, dict) and message_keys[0] in record):
        raise file.build_error(None, cause)
    return chain([first_item], records)


def _merge_messages(file: InputFile, records: RawRecords) -> RawRecords:
    """Merge `records` that are single messages into one conversation."""
    messages, session_keys, character_count = [], set(), 0
    for location, message in records:
        if not is_message(message):
            raise file.build_error(location, "should be a message, as the first record is")
        messages.append(message)
        session_keys.add(as_text([message.get(key) for key in _SESSION_ID_KEYS]))
        if len(session_keys) > 1:
            raise file.build_error(location, "belongs to another session. Put each session's messages in one record")
        character_count += len(as_text(message))
        if character_count > MAX_RECORD_CHARACTERS:
            raise file.build_error(location, f"the conversation is {TOO_LONG_MESSAGE}")
    yield 1, messages


def _is_trace(record: Any) -> bool:
    from rematch_importers import traces

    return traces.is_trace_record(record)


def _read_trace_exports(file: InputFile, source: RecordSource) -> RawRecords:
    """If a document exceeds the size limit of a record, return each of its batches as a separate export."""
    batch_key = next((key for key in _TRACE_BATCH_KEYS if isinstance(source.first_record.get(key), list)), None)
    if source.line_number is not None or batch_key is None or not _exceeds_record_limit(file):
        return source.read_values([])
    return ((location, {batch_key: [batch]}) for location, batch in source.read_values([batch_key, ARRAY_STEP]))


def _exceeds_record_limit(file: InputFile) -> bool:
    with open_binary(file) as stream:
        stream.seek(MAX_RECORD_CHARACTERS)
        return bool(stream.read(1))


def _parse_traces(file: InputFile, records: RawRecords) -> Iterator[ParsedRecord | SkippedRecord]:
    from rematch_importers import traces

    current_location: Location | None = None

    def track_location() -> Iterator[Any]:
        nonlocal current_location
        for location, record in records:
            current_location = location
            yield record
        current_location = None  # A later error is not caused by the last record.

    try:
        for result in traces.read_test_cases(track_location()):
            if isinstance(result, SkippedRecord):
                yield result
            else:
                fields = result.model_dump(exclude_defaults=True)
                yield ParsedRecord(f"session {result.id}", "traces", fields, is_duplicate_id_allowed=True)
    except ValueError as error:
        raise file.build_error(current_location, str(error)) from None
