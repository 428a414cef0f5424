"""Apply the column options to records that have a list of messages, and report what their other fields became."""

from functools import lru_cache
from typing import Any

from rematch_contracts.models.assertion_types import METADATA_KEY
from rematch_contracts.models.imports import ImportOptions
from rematch_importers.cell_values import parse_reply
from rematch_importers.columns import EXPECTED_HEADERS, find_unique_column, format_unused_field_warning
from rematch_importers.files.base import InputFile, ParsedRecord
from rematch_importers.format_names import NATIVE_FORMAT
from rematch_importers.import_notes import METADATA_ROLE
from rematch_importers.json_values import JsonObject, as_dict, as_list
from rematch_importers.request_logs import REPLY_KEYS, SYSTEM_PROMPT_KEYS

_ROLES_BY_OPTION = {"answer_column": "expected", "reply_column": "recorded reply"}
_ROLES_BY_KEY = {METADATA_KEY: "assertions", "tools": "tools"}
_ROLES_BY_CONSUMED_KEY = (
    dict.fromkeys((*REPLY_KEYS, "choices", "candidates"), "recorded reply")
    | dict.fromkeys(SYSTEM_PROMPT_KEYS, "system prompt")
    | {"assert": "assertions"}
)
_MAX_REPORTED_KEYS = 1000
_INSPECTED_RECORD_COUNT = 100
"""The number of records in which to look for fields that did not become metadata."""


class ChatColumns:
    def __init__(self, file: InputFile, options: ImportOptions, message_keys: list[str]) -> None:
        self._file = file
        self._paths_by_option = {name: path for name in _ROLES_BY_OPTION if (path := getattr(options, name))}
        self._unmatched_options = set(self._paths_by_option)
        self._reported_keys: set[str] = set()
        self._message_key = next(iter(message_keys), "")
        self._message_role = "messages" if len(message_keys) == 1 else f"messages (from {'.'.join(message_keys)})"
        self._record_count = 0
        self._record_keys: list[str] = []
        file.notes.add_roles({path: _ROLES_BY_OPTION[name] for name, path in self._paths_by_option.items()})

    def pop_option_values(self, record: Any) -> JsonObject:
        """Remove the fields that the options name, so that nothing else reads them, and return them by option."""
        option_values = {name: _pop_path(as_dict(record), path) for name, path in self._paths_by_option.items()}
        self._record_count += 1
        if self._record_count <= _INSPECTED_RECORD_COUNT:
            self._record_keys = list(as_dict(record))
        return option_values

    def complete_record(self, record: ParsedRecord, option_values: JsonObject) -> None:
        """Raise ValueError if the value of `reply_column` would be a second reply. Mutates `record`."""
        fields = record.fields
        if option_values:
            self._unmatched_options -= {name for name, value in option_values.items() if value is not None}
            if "answer_column" in option_values:
                fields["expected"] = option_values["answer_column"]
            if option_values.get("reply_column") is not None and (messages := as_list(fields.get("messages"))):
                if as_dict(messages[-1]).get("role") == "assistant":
                    raise ValueError("reply_column: the record already has a reply to its last message")
                messages += parse_reply(option_values["reply_column"])
        if record.format != NATIVE_FORMAT and (metadata := as_dict(fields.get("metadata"))):
            rename_assert_key(metadata)
            if fields.get("expected") is None and "answer_column" not in option_values:
                fields["expected"] = _find_expected_value(fields.get("messages"), metadata)
            if not metadata.keys() <= self._reported_keys and len(self._reported_keys) < _MAX_REPORTED_KEYS:
                self._report_keys(metadata, fields.get("expected"))

        if self._record_count <= _INSPECTED_RECORD_COUNT:
            self._report_consumed_keys(record)

    def require_matched_options(self) -> None:
        """Raise InvalidFileError if no record had a value in the field that an option names."""
        if self._unmatched_options:
            name = min(self._unmatched_options)
            raise self._file.build_error(None, f"{name}: no record has a value in {self._paths_by_option[name]}")

    def _report_consumed_keys(self, record: ParsedRecord) -> None:
        metadata = as_dict(record.fields.get("metadata"))
        roles = {key: _ROLES_BY_CONSUMED_KEY.get(key, key) for key in self._record_keys if key not in metadata}
        if self._record_keys:
            self._file.notes.add_roles(roles | {self._message_key: self._message_role})

    def _report_keys(self, metadata: JsonObject, expected: Any) -> None:
        notes = self._file.notes
        for key, value in metadata.items():
            if key in self._reported_keys or value is None or key == self._message_key:
                continue
            self._reported_keys.add(key)
            is_expected = value is expected
            notes.add_roles({key: "expected" if is_expected else _ROLES_BY_KEY.get(key, METADATA_ROLE)})
            if not is_expected and (warning := format_unused_field_warning(key, has_expected=expected is not None)):
                notes.add_warning(warning)


def move_assertions_to_metadata(record: JsonObject) -> JsonObject:
    """Move the `assertions` or `assert` list of a record in Rematch's format into its metadata. Mutates `record`."""
    rename_assert_key(record)
    if METADATA_KEY in record and isinstance(metadata := record.setdefault("metadata", {}), dict):
        if METADATA_KEY in metadata:
            raise ValueError(f"has both {METADATA_KEY} and metadata.{METADATA_KEY}")
        metadata[METADATA_KEY] = record.pop(METADATA_KEY)
    return record


def rename_assert_key(fields: JsonObject) -> None:
    if isinstance(fields.get("assert"), list) and METADATA_KEY not in fields:
        fields[METADATA_KEY] = fields.pop("assert")


def _find_expected_value(messages: Any, metadata: JsonObject) -> Any:
    """The value stays in `metadata` too, where users' Evaluators may read it."""
    # In a log of finished conversations, `target` is more likely a setting than an answer, as it is in Inspect.
    has_reply = not as_list(messages) or as_dict(messages[-1]).get("role") == "assistant"
    key = _find_expected_key(tuple(metadata), has_reply=has_reply)
    return metadata[key] if key else None


@lru_cache(maxsize=64)
def _find_expected_key(keys: tuple[str, ...], *, has_reply: bool) -> str | None:
    return find_unique_column(keys, EXPECTED_HEADERS if has_reply else (*EXPECTED_HEADERS, ("target",)))


def _pop_path(record: JsonObject, path: str) -> Any:
    """Remove and return the value under a key or a dotted `path`, or return None."""
    *parent_keys, last_key = [path] if path in record else path.split(".")
    for key in parent_keys:
        record = as_dict(record.get(key))
    return record.pop(last_key, None)
