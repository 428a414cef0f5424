"""Normalize messages of any chat dialect to OpenAI's schema, and extract their token usage."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from rematch_contracts.models.conversations import Usage
from rematch_contracts.models.reasoning import REASONING_FIELDS, extract_reasoning, is_reasoning_part
from rematch_contracts.models.templates import as_text
from rematch_importers.discovery import discover_modules
from rematch_importers.format_names import OPENAI_FORMAT
from rematch_importers.json_values import JsonObject, as_dict, drop_empty_values
from rematch_importers.token_attributes import build_usage_attributes, extract_usage
from rematch_providers import chat_dialects
from rematch_providers.chat_dialects import ChatDialect, build_tool_call, responses
from rematch_providers.content_parts import normalize_content, normalize_part

SAME_CALL_KEY = "is_same_call"
"""Marks an assistant message that came from the same model call as the previous one, so its usage is not counted."""
# Other fields are logging metadata, which a pipeline may reject when the message is replayed.
_OPTIONAL_FIELDS = ("name", "tool_calls", "tool_call_id", "refusal", "tool_name")
READER_ERRORS = (KeyError, IndexError, TypeError, AttributeError, ValueError)
_PLAIN_KEYS = frozenset(("role", "content", "tool_call_id"))
_PLAIN_ROLES = ("user", "assistant", "system", "tool")
_ROLE_ALIASES = {"human": "user", "gpt": "assistant", "ai": "assistant", "model": "assistant"}
_UNSUPPORTED_TEXT_FIELDS = ("text", "message", "parts", "contents", "blocks", "value", "output", "response", "answer")
_UNSUPPORTED_CALL_FIELDS = ("toolCalls", "toolInvocations", "functionCall", "function_calls", "tool_call", "tool_use")
_UNSUPPORTED_FIELDS = (*_UNSUPPORTED_TEXT_FIELDS, *_UNSUPPORTED_CALL_FIELDS)


class NormalizedChat(NamedTuple):
    format: str
    messages: list[JsonObject]
    turn_metadata: list[JsonObject]
    """One entry per user turn, or none if no message reports usage."""


def detect_dialect(message: Any, likely_dialect: ChatDialect | None = None) -> ChatDialect | None:
    """Return None for an OpenAI message. `likely_dialect` is tested first."""
    if not isinstance(message, dict):
        return None
    if type(message.get("content")) is str and message.get("role") in _PLAIN_ROLES and message.keys() <= _PLAIN_KEYS:
        return None  # Fast path for the commonest messages: testing every dialect would slow down large files.
    if likely_dialect and likely_dialect.matches_message(message):
        return likely_dialect
    dialects: list[ChatDialect] = discover_modules(chat_dialects.__name__)
    for dialect in dialects:
        if dialect.matches_message(message):
            return dialect
    return None


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return ("role" in value and ("content" in value or "tool_calls" in value)) or detect_dialect(value) is not None


def is_message_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and is_message(convert_role_pair(value[0]))


def needs_normalization(message: Any) -> bool:
    """Return True if `message` is in a dialect, or has content that is not in the standard form."""
    if not isinstance(message, dict):
        return convert_role_pair(message) is not message
    content = message.get("content")
    if type(content) is str and len(message) == 2 and message.get("role") in _PLAIN_ROLES:
        return False
    if message.get("role") == "model" or detect_dialect(message) or _find_unsupported_field(message):
        return True
    if isinstance(content, list):
        return not all(map(_is_standard_part, content))
    return not content and bool(_get_substitute_text(message))


@contextmanager
def translate_errors(location: str) -> Iterator[None]:
    """Raise any error of a dialect's reader as a ValueError that names `location`."""
    try:
        yield
    except READER_ERRORS as error:
        raise _build_error(location, error) from None


def normalize_chat(raw_messages: list[Any], call_fields: JsonObject | None = None) -> NormalizedChat:
    """Raise ValueError, naming its index, for a message that is invalid in its dialect.

    `call_fields` has the `usage`, `model` and `cost` of the last model call, where its message lacks them.
    """
    format_name = OPENAI_FORMAT
    messages: list[JsonObject] = []
    calls_per_turn: list[list[JsonObject]] = []
    dialect = None
    for index, raw_message in enumerate(raw_messages):
        try:
            if not isinstance(raw_message, dict):
                raw_message = convert_role_pair(raw_message)
                if not isinstance(raw_message, dict):
                    raise ValueError("should be an object")
            if dialect := detect_dialect(raw_message, dialect):
                format_name = dialect.NAME
                converted_messages = dialect.convert_message(raw_message)
            else:
                converted_messages = [raw_message]
            for message in converted_messages:
                normalized = _normalize_message(message)
                if format_name == responses.NAME and responses.merge_message(messages, normalized):
                    messages[-1] = _normalize_message(messages[-1])
                    if message.get("usage") and calls_per_turn and calls_per_turn[-1]:
                        calls_per_turn[-1][-1] = message
                    continue
                messages.append(normalized)
                role = normalized["role"]
                if role == "user":
                    calls_per_turn.append([])
                elif role == "assistant" and calls_per_turn and SAME_CALL_KEY not in raw_message:
                    calls_per_turn[-1].append(message)
        except READER_ERRORS as error:
            raise _build_error(f"messages[{index}]", error, format_name) from None
    _assign_tool_call_ids(messages)
    if call_fields and calls_per_turn and (last_calls := calls_per_turn[-1]):
        last_calls[-1] = call_fields | drop_empty_values(last_calls[-1])
    usages_per_turn = [list(map(_extract_usage, calls)) for calls in calls_per_turn]
    has_usage = any(map(any, usages_per_turn))
    turn_metadata = [{"llm_calls": usages} for usages in usages_per_turn] if has_usage else []
    return NormalizedChat(format_name, messages, turn_metadata)


def convert_role_pair(item: Any) -> Any:
    """Convert LangChain's `("user", "text")` shorthand to a message. Return any other `item` unchanged."""
    match item:
        case [str(role), str(content)] if role in _PLAIN_ROLES or role in _ROLE_ALIASES:
            return {"role": role, "content": content}
    return item


def _build_error(location: str, error: Exception, format_name: str | None = None) -> ValueError:
    if isinstance(error, KeyError):
        return ValueError(f"{location}: {error.args[0]} is missing")
    if isinstance(error, ValueError):
        return ValueError(f"{location}: {error}")
    format_suffix = f" for the format {format_name}" if format_name else ""
    return ValueError(f"{location}: a field has the wrong type{format_suffix}")


def _normalize_message(message: JsonObject) -> JsonObject:
    role, content = _ROLE_ALIASES.get(message["role"], message["role"]), message.get("content")
    if type(content) is str and len(message) == 2:
        return {"role": role, "content": content}
    if field := _find_unsupported_field(message):
        raise ValueError(f"{field} is not a field of any supported message format. Use content and tool_calls")
    reasoning = None
    if role == "assistant" and (isinstance(content, list) or not message.keys().isdisjoint(REASONING_FIELDS)):
        reasoning = extract_reasoning(message, _select_objects(content))
    if role == "tool":
        if content is not None and not _is_part_list(content):
            content = as_text(content)
    elif isinstance(content, list) and not all(map(_is_standard_part, content)):
        content = _normalize_parts(content)
    elif not content:
        content = _get_substitute_text(message) or content
    normalized: JsonObject = {"role": role, "content": content}
    normalized |= {key: message[key] for key in _OPTIONAL_FIELDS if message.get(key)}
    if reasoning:
        normalized["reasoning_content"] = reasoning
    if "tool_calls" in normalized:
        normalized["tool_calls"] = [_normalize_tool_call(call) for call in normalized["tool_calls"]]
    return normalized


def _find_unsupported_field(message: JsonObject) -> str | None:
    """Return the name of a field whose text or tool calls would otherwise be dropped as logging metadata."""
    if not message.keys().isdisjoint(_UNSUPPORTED_FIELDS) and not message.get("tool_calls"):
        fields = _UNSUPPORTED_CALL_FIELDS if message.get("content") else _UNSUPPORTED_FIELDS
        for field in fields:
            if message.get(field):
                return field
    return None


def _get_substitute_text(message: JsonObject) -> Any:
    """Return the refusal or the transcript that an assistant message has instead of content."""
    return message.get("refusal") or as_dict(message.get("audio")).get("transcript")


def _select_objects(content: Any) -> list[JsonObject]:
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []


def _is_standard_part(part: Any) -> bool:
    if not isinstance(part, dict) or is_reasoning_part(part) or _is_tool_part(part):
        return False
    return part.get("type") == "text" or normalize_part(part) is part


def _is_tool_part(part: JsonObject) -> bool:
    label = str(part.get("type") or list(part)).lower()
    return "tool" in label or "function" in label


def _normalize_parts(parts: list[Any]) -> Any:
    for part in _select_objects(parts):
        if _is_tool_part(part):
            part_type = str(part.get("type") or next(iter(part)))[:40]
            raise ValueError(f"content: a part of the type {part_type!r} is not supported. Use tool_calls")
    return normalize_content(parts)


def _is_part_list(content: Any) -> bool:
    return isinstance(content, list) and all(
        isinstance(part, dict) and part.get("type") in ("text", "image_url") for part in content
    )


def _normalize_tool_call(call: JsonObject) -> JsonObject:
    if custom_call := call.get("custom"):
        return build_tool_call(custom_call["name"], custom_call.get("input"), call.get("id"))
    return build_tool_call(call["function"]["name"], call["function"].get("arguments"), call.get("id"))


def _assign_tool_call_ids(messages: list[JsonObject]) -> None:
    """Fill in missing ids in place. A result without one answers the first recent call of its tool, or of any tool."""
    call_count = 0
    pending_names_by_id: dict[str, Any] = {}
    previous_role = None
    for message in messages:
        if pending_names_by_id and message["role"] != "tool" and previous_role != "assistant":
            pending_names_by_id.clear()
        previous_role = message["role"]
        if message["role"] != "tool" and "tool_calls" not in message:
            continue
        for call in message.get("tool_calls", ()):
            call_count += 1
            call["id"] = str(call["id"] or f"call_{call_count}")
            pending_names_by_id[call["id"]] = call["function"]["name"]
        tool_name = message.pop("tool_name", None) or message.get("name")
        if "tool_call_id" in message:
            message["tool_call_id"] = str(message["tool_call_id"])
            pending_names_by_id.pop(message["tool_call_id"], None)
        elif message["role"] == "tool" and pending_names_by_id:
            matching_ids = (call_id for call_id, name in pending_names_by_id.items() if tool_name in (name, None))
            message["tool_call_id"] = next(matching_ids, next(iter(pending_names_by_id)))
            del pending_names_by_id[message["tool_call_id"]]


def _extract_usage(message: JsonObject) -> Usage | None:
    if not message.get("usage"):
        return None
    cost = message.get("cost", as_dict(message["usage"]).get("cost"))
    model_and_cost = {"gen_ai.response.model": message.get("model"), "gen_ai.usage.cost": cost}
    usage = extract_usage(build_usage_attributes(message["usage"]) | model_and_cost)
    return usage if usage and usage.input_tokens else None  # Every request has input tokens, so 0 means unknown.
