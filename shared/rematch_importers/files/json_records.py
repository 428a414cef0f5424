"""Parse one JSON record. Unknown fields are errors in a native (Rematch) record, and metadata in a foreign one."""

from difflib import get_close_matches
from functools import lru_cache
from itertools import accumulate
from operator import getitem
from typing import Any

from rematch_contracts.models.conversations import TestCase, parse_arguments
from rematch_contracts.models.templates import as_text
from rematch_importers import request_logs
from rematch_importers.chat_messages import is_message_list, needs_normalization, normalize_chat, translate_errors
from rematch_importers.errors import SkippedRecord
from rematch_importers.files.base import Location, ParsedRecord, format_location
from rematch_importers.format_names import NATIVE_FORMAT, OPENAI_FORMAT
from rematch_importers.json_values import JsonObject
from rematch_importers.tool_definitions import TOOL_KEYS, extract_tools
from rematch_providers.chat_dialects import anthropic, responses

_FIELDS = frozenset(TestCase.model_fields)
_NATIVE_ONLY_FIELDS = _FIELDS - {"id", "messages", "metadata", "tags", "source", "tools"}
# Other formats have keys that resemble the excluded fields, such as `sources` and `n_messages`.
_SPELL_CHECKED_FIELDS = _FIELDS - {"messages", "source", "spans", "tools"}
_CALL_FIELDS_BY_KEY = {"usage": "usage", "model": "model", "modelId": "model", "cost": "cost"}
_REQUEST_LOG_KEYS = frozenset(
    (
        *request_logs.REPLY_KEYS,
        *request_logs.INLINE_RESPONSE_KEYS,
        *request_logs.SYSTEM_PROMPT_KEYS,
        *TOOL_KEYS,
        *_CALL_FIELDS_BY_KEY,
    )
)
_FORMATS_BY_SYSTEM_KEY = {"system": anthropic.NAME, "instructions": responses.NAME}
_MAX_TAGS = 50
_MAX_NAME_CHARACTERS = 180
"""Below the limit of a Name, so that a suffix can be appended."""


def has_native_fields(record: Any) -> bool:
    """Return True if `record` has `messages` and a field that only Rematch's format uses."""
    return isinstance(record, dict) and "messages" in record and not _NATIVE_ONLY_FIELDS.isdisjoint(record)


def is_native_record(record: JsonObject) -> bool:
    # Other formats have `tools` too, but only Rematch's has an object as `source`.
    source = record.get("source")
    has_native_source = isinstance(source, dict) if "tools" in record else not isinstance(source, str)
    if has_native_source and record.keys() <= _FIELDS:
        return True
    return has_native_fields(record) or any(_is_misspelled_field(key) for key in record.keys() - _FIELDS)


@lru_cache(maxsize=1024)
def _is_misspelled_field(key: str) -> bool:
    key = key.lower()
    is_anagram = sorted(key) in map(sorted, _SPELL_CHECKED_FIELDS)
    return is_anagram or bool(get_close_matches(key, _SPELL_CHECKED_FIELDS, cutoff=0.82))


def parse_native_record(location: Location, record: JsonObject) -> ParsedRecord:
    """Raise ValueError for an unknown field. Mutates `record`."""
    if not record.keys() <= _FIELDS:
        unknown_key = next(key for key in record if key not in _FIELDS)
        raise ValueError(
            f"{unknown_key[:200]}: unknown field. To keep such fields as metadata, set the path to messages"
        )
    format_name = NATIVE_FORMAT if len(record) > 1 else OPENAI_FORMAT
    messages = record.get("messages")
    if isinstance(messages, list) and any(map(needs_normalization, messages)):
        format_name, record["messages"], turn_metadata = normalize_chat(messages)
        record.setdefault("turn_facts", turn_metadata)
    if record.get("tools"):
        with translate_errors("tools"):
            record["tools"] = extract_tools(record) or record["tools"]
    return ParsedRecord(location, format_name, record)


def parse_foreign_record(
    location: Location, record: JsonObject, message_keys: list[str], *, has_column_values: bool = False
) -> ParsedRecord | SkippedRecord:
    """Raise ValueError unless `message_keys` lead to a list of valid messages. Mutates `record`.

    `has_column_values` is True if an option has taken a field from `record`, so that a reply's field may be incomplete.
    """
    parent: Any = record
    for key in message_keys[:-1]:
        parent = parent.get(key) if isinstance(parent, dict) else None
    if not isinstance(parent, dict) or message_keys[-1] not in parent:
        raise ValueError(f"{'.'.join(message_keys)}: missing")
    raw_value = parent.pop(message_keys[-1])
    raw_messages = parse_arguments(raw_value) or []
    if isinstance(raw_value, str) and not is_message_list(raw_messages) and request_logs.has_provider_response(record):
        raw_messages = [{"role": "user", "content": raw_value}]
    if not isinstance(raw_messages, list):
        raise ValueError(f"{'.'.join(message_keys)}: should be a list of messages")
    if len(raw_messages) == 1 and is_message_list(raw_messages[0]):  # LangChain logs a batch of one conversation.
        raw_messages = raw_messages[0]
    if parent.get("previous_response_id"):
        return SkippedRecord(format_location(location), "its earlier turns are only at previous_response_id")
    is_request_log = parent is not record or not _REQUEST_LOG_KEYS.isdisjoint(record)
    call_fields = None
    if is_request_log:
        raw_messages = _append_reply(raw_messages, record, message_keys, is_required=not has_column_values)
        call_fields = _collect_call_fields(parent) | _collect_call_fields(record)
    format_name, messages, turn_metadata = normalize_chat(raw_messages, call_fields)
    if not any(message["role"] == "user" for message in messages):
        for message in messages:
            if message["role"] not in ("system", "developer", "assistant", "tool"):
                role = as_text(message["role"])[:40]
                raise ValueError(f"the role {role!r} should be system, user, assistant or tool")
        return SkippedRecord(format_location(location), "no message from the user")
    fields = {"messages": messages, "turn_facts": turn_metadata, "expected": record.pop("expected", None)}
    if is_request_log:
        for key, system_prompt in _pop_system_prompts(record, parent).items():
            system_message = {"role": "system", "content": system_prompt}
            if system_prompt and system_message not in messages:
                messages.insert(0, system_message)
                if format_name == OPENAI_FORMAT:
                    format_name = _FORMATS_BY_SYSTEM_KEY.get(key, format_name)
        with translate_errors("tools"):
            fields["tools"] = extract_tools(parent) or extract_tools(record)
    if _is_valid_name(record.get("id")):
        fields["id"] = str(record.pop("id"))
    tags = record.get("tags")
    if isinstance(tags, list) and len(tags) <= _MAX_TAGS and all(map(_is_valid_name, tags)):
        fields["tags"] = record.pop("tags")
    fields["metadata"] = _collect_metadata(record)
    task_id = record.get("task_id", record.get("custom_id"))
    id_prefix = f"{task_id}-" if _is_valid_name(task_id) else ""
    return ParsedRecord(location, format_name, fields, is_duplicate_id_allowed=True, id_prefix=id_prefix)


def _append_reply(
    raw_messages: list[Any], record: JsonObject, message_keys: list[str], *, is_required: bool
) -> list[Any]:
    """Append the reply from the innermost object that has one, among those on the path `message_keys`."""
    for fields in reversed(list(accumulate(message_keys[:-1], getitem, initial=record))):
        if conversation := request_logs.append_reply(raw_messages, fields, is_required=is_required):
            return conversation
    return raw_messages


def _collect_call_fields(fields: JsonObject) -> JsonObject:
    return {name: fields[key] for key, name in _CALL_FIELDS_BY_KEY.items() if key in fields}


def _collect_metadata(record: JsonObject) -> JsonObject:
    """Merge the remaining fields of `record` with its `metadata` object."""
    metadata = record.pop("metadata") if isinstance(record.get("metadata"), dict) else {}
    if "tools" in record:
        record["tools"] = parse_arguments(record["tools"])
    if any(key in record and record[key] != value for key, value in metadata.items()):
        metadata = {"metadata": metadata}  # Merging would overwrite one of the conflicting values.
    return record | metadata


def _pop_system_prompts(record: JsonObject, request: JsonObject) -> dict[str, Any]:
    """Remove and return the system prompts by key. `request` is the object in `record` that has the messages."""
    prompts = request_logs.pop_system_prompts(request)
    if isinstance(request.get("config"), dict):  # The arguments of Gemini's SDK.
        prompts |= request_logs.pop_system_prompts(request["config"])
    if request is not record:  # Outside the request, `system` may be the name of an application.
        prompts |= request_logs.pop_system_prompts(record, request_logs.SYSTEM_PROMPT_KEYS[1:])
    return prompts


def _is_valid_name(value: Any) -> bool:
    if type(value) not in (str, int):
        return False
    name = str(value)
    return bool(name.strip()) and len(name) <= _MAX_NAME_CHARACTERS and name.isprintable()
