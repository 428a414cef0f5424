"""Parse chat messages from the schemas in which providers and frameworks log them."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from rematch_contracts.models.conversations import Content, extract_text
from rematch_contracts.models.reasoning import extract_reasoning, join_reasoning
from rematch_contracts.models.templates import as_text
from rematch_importers.chat_messages import READER_ERRORS, convert_role_pair
from rematch_importers.json_values import JsonObject, as_dict, as_list, decode_json, get_first_leaf, get_first_value
from rematch_providers.chat_dialects import ChatDialect, bedrock, gemini, langchain, responses
from rematch_providers.chat_dialects.anthropic import merge_cited_text_blocks
from rematch_providers.content_parts import build_image_part, normalize_part

_DIALECTS: tuple[ChatDialect, ...] = (bedrock, gemini, langchain, responses)
_ROLE_ALIASES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "chatbot"), "assistant"),
    **dict.fromkeys(("tool", "function", "tool-response"), "tool"),
}
_MESSAGE_CONTAINER_KEYS = (
    "messages",
    "contents",
    "choices",
    "generations",
    "candidates",
    "message",
    "new_message",
    "replies",
)
_CHOICE_KEYS = ("choices", "generations", "candidates")
"""Keys of lists of alternative completions, of which applications use the first."""
_TOOL_CALL_TYPES = ("tool_call", "tool-call", "tool_use", "function_call")
_TOOL_RESULT_TYPES = ("tool_call_response", "tool-result", "tool_result", "function_call_output")
_TEXT_TYPES = (None, "text", "input_text", "output_text", "refusal")
_MEDIA_TYPES = ("image_url", "image", "input_image", "input_audio", "file", "input_file", "document", "uri", "blob")
_PART_FIELDS = {"type", "text", "toolUse", "toolResult"}
_CALL_ID_KEYS = ("call_id", "tool_call_id", "tool_use_id", "toolCallId", "id")
_MAX_DEPTH = 8


@dataclass
class TraceToolCall:
    id: str | None
    name: str
    arguments: Any
    result: str | None = None


@dataclass
class TraceMessage:
    role: str
    parts: list[JsonObject] = field(default_factory=list)
    tool_calls: list[TraceToolCall] = field(default_factory=list)
    tool_call_id: str | None = None
    """In a tool message, the id of the call that it answers."""
    reasoning: str | None = None
    is_agent_written: bool = False
    """True in a tool message that an agent sent to its model under the role user."""

    @classmethod
    def from_text(cls, role: str, text: str, tool_call_id: str | None = None) -> "TraceMessage":
        parts = [{"type": "text", "text": text}] if text.strip() else []
        return cls(role, parts, tool_call_id=tool_call_id)

    @property
    def text(self) -> str:
        return extract_text(self.parts).strip()

    @property
    def content(self) -> Content:
        return extract_text(self.parts) if all(part["type"] == "text" for part in self.parts) else self.parts


def extract_messages(value: Any, default_role: str | None = None) -> list[TraceMessage]:
    """Return the messages in a request, a response or a list. `default_role` applies to those without a role."""
    return _merge_reasoning(_search_messages(value, default_role, depth=0))


def _search_messages(value: Any, default_role: str | None, depth: int) -> list[TraceMessage]:
    if depth > _MAX_DEPTH:
        return []
    if isinstance(value, list):
        if default_role and is_part_list(value):
            return _parse_message({"content": value}, default_role)
        return [
            message
            for item in value
            for message in _search_messages(convert_role_pair(decode_json(item)), default_role, depth + 1)
        ]
    if not isinstance(value, dict):
        return []
    fields = value
    if "role" not in fields and "type" in fields:
        if _is_server_tool_call(fields):
            return []
        if (dialect_messages := _read_dialect(fields)) is not None:
            return dialect_messages
    if explicit_role := _parse_role(fields):
        return _parse_message(fields, explicit_role)
    if get_first_value(fields, "role"):  # An unknown role, such as a tool's name.
        return _parse_message(fields, "tool") if "tool_call_id" in fields else []
    if fields.get("type") in _TOOL_CALL_TYPES + _TOOL_RESULT_TYPES or "toolCallId" in fields:
        return _parse_message({"content": [fields]}, "assistant")
    for key in (*_MESSAGE_CONTAINER_KEYS, "input", "output", "content", "kwargs", "args"):
        nested_value = decode_json(fields.get(key))
        if key in _CHOICE_KEYS:
            nested_value = get_first_leaf(nested_value)
        if key == "contents" and "parts" in as_dict(get_first_leaf(nested_value)):  # The role is optional in Gemini.
            default_role = default_role or "user"
        if messages := _search_messages(
            nested_value, default_role if key in _MESSAGE_CONTAINER_KEYS else None, depth + 1
        ):
            return extract_system_prompt(fields) + messages
    has_no_content = fields.get("type") == "reasoning" or "role" in as_dict(fields.get("message"))
    return _parse_message(fields, default_role) if default_role and not has_no_content else []


def find_last_user_index(messages: list[TraceMessage]) -> int:
    """Return the index of the last user message, or -1 if there is none."""
    return max((index for index, message in enumerate(messages) if message.role == "user"), default=-1)


def parse_system_prompt(value: Any) -> list[TraceMessage]:
    return _parse_message(value if isinstance(value, dict) else {"content": value}, "system")


def extract_system_prompt(request: JsonObject) -> list[TraceMessage]:
    fields = as_dict(request.get("config")) | request
    return parse_system_prompt(
        get_first_value(fields, "system", "system_instruction", "systemInstruction", "instructions")
    )


def _merge_reasoning(messages: list[TraceMessage]) -> list[TraceMessage]:
    """Move reasoning that is an item of its own, as in the Responses API, to the next assistant message."""
    merged_messages, reasoning = [], None
    for message in messages:
        if message.role == "assistant":
            reasoning = message.reasoning = join_reasoning(reasoning, message.reasoning)
            if not (message.parts or message.tool_calls):
                continue
        merged_messages.append(message)
        reasoning = None
    return merged_messages


def _read_dialect(fields: JsonObject) -> list[TraceMessage] | None:
    """Return None unless `fields` is a valid message of a dialect. Tracers also log partial forms of messages."""
    for dialect in _DIALECTS:
        with suppress(*READER_ERRORS):
            if dialect.matches_message(fields):
                messages = dialect.convert_message(fields)
                return [
                    parsed
                    for message in messages
                    for parsed in _parse_generic_message(message, _ROLE_ALIASES[message["role"]])
                ]
    return None


def _parse_role(fields: JsonObject) -> str | None:
    label = as_text(get_first_value(fields, "role", "type")).lower()
    role = _ROLE_ALIASES.get(label.removeprefix("messagerole.").removesuffix("chunk").removesuffix("message"))
    return role if "role" in fields or "content" in fields or "tool_calls" in fields else None


def _parse_message(fields: JsonObject, role: str) -> list[TraceMessage]:
    content = fields.get("content")
    decoded = decode_json(content) if isinstance(content, str) and content.startswith("[") else None
    decoded_fields = {"content": decoded} if is_part_list(decoded) else {}
    # A tool's result may be any list, such as data rows that resemble parts.
    is_tool_data = role == "tool" and "parts" not in fields
    messages = None if is_tool_data else _read_dialect(fields | decoded_fields | {"role": role})
    return _parse_generic_message(fields, role) if messages is None else messages


def _is_server_tool_call(item: JsonObject) -> bool:
    item_type = as_text(item["type"])
    return item_type.endswith("_call") and item_type not in _TOOL_CALL_TYPES and "call_id" not in item


def _parse_generic_message(fields: JsonObject, role: str) -> list[TraceMessage]:
    """Return the tool results in `fields`, followed by the message itself unless it is empty."""
    message, tool_messages = TraceMessage(role), []
    content = get_first_value(fields, "parts", "contents", "content", "blocks", "text", "message", "refusal")
    parts = merge_cited_text_blocks(_parse_parts(content))
    for part in parts:
        call = get_first_value(part, "function_call", "tool_call")
        result = get_first_value(part, "function_response", "tool_call_result")
        part_type = part.get("type")
        if call or part_type in _TOOL_CALL_TYPES or (part_type is None and "toolName" in part):
            message.tool_calls.append(_parse_tool_call(as_dict(call) or part))
        elif result or part_type in _TOOL_RESULT_TYPES:
            tool_messages.append(_parse_tool_result(as_dict(result) or part))
        elif part_type in _MEDIA_TYPES:
            message.parts.append(_convert_media_part(part))
        elif part_type in _TEXT_TYPES and not part.get("thought"):
            message.parts += TraceMessage.from_text(
                role, as_text(get_first_value(part, "text", "content", "refusal"))
            ).parts
    if role == "tool":
        if {"function", "input_schema"} & as_dict(content).keys() and not _extract_call_id(fields):
            return []  # Langfuse lists tool definitions as messages.
        is_text = is_part_list(parts) or any(get_first_value(part, "type", "block_type") == "text" for part in parts)
        text = message.text if is_text else ""  # In a list of data rows, `text` is only one of the fields.
        return tool_messages or [TraceMessage.from_text(role, text or as_text(content), _extract_call_id(fields))]
    listed_calls = get_first_value(fields, "tool_calls", "toolCalls") or as_dict(fields.get("additional_kwargs")).get(
        "tool_calls"
    )
    raw_calls = as_list(decode_json(listed_calls)) or [fields.get("function_call")]
    if tool_calls := [_parse_tool_call(call) for call in raw_calls if as_dict(call)]:
        message.tool_calls = tool_calls
    if role == "assistant":
        message.reasoning = extract_reasoning(fields, parts)
    return [*tool_messages, message] if message.parts or message.tool_calls or message.reasoning else tool_messages


def _parse_parts(content: Any) -> list[JsonObject]:
    # Attributes are flat, so a list of parts is encoded as a JSON string. Any other JSON string stays text.
    decoded = decode_json(content) if isinstance(content, str) and content.startswith("[") else None
    if is_part_list(decoded):
        content = decoded
    if isinstance(content, dict) and not _is_part(content):
        content = as_text(content)
    parts = content if isinstance(content, list) else [content]
    return [_unwrap_part(part) for part in parts]


def _unwrap_part(part: Any) -> JsonObject:
    if not isinstance(part, dict):
        return {"text": part}
    return as_dict(part.get("message_content")) or part


def is_part_list(value: Any) -> bool:
    return bool(as_list(value)) and all(map(_is_part, value))


def _is_part(part: Any) -> bool:
    if not isinstance(part, dict) or "role" in part:
        return False
    if "type" in part:
        return part["type"] in (
            *_TEXT_TYPES,
            *_TOOL_CALL_TYPES,
            *_TOOL_RESULT_TYPES,
            *_MEDIA_TYPES,
            "thinking",
            "reasoning",
        )
    return len(part) == 1 and part.keys() <= _PART_FIELDS


def _convert_media_part(part: JsonObject) -> JsonObject:
    match part:
        case {"image": {"image": {"url": str(url)}}}:  # OpenInference.
            return build_image_part(url)
    return normalize_part(part)


def _extract_call_id(fields: JsonObject) -> str | None:
    return as_text(get_first_value(fields, *_CALL_ID_KEYS)) or None


def _parse_tool_call(raw_call: JsonObject) -> TraceToolCall:
    raw_call = as_dict(raw_call.get("tool_call")) or raw_call
    fields = raw_call | as_dict(raw_call.get("function"))
    arguments = decode_json(get_first_value(fields, "arguments", "args", "input", "tool_kwargs"))
    return TraceToolCall(
        _extract_call_id(raw_call), as_text(get_first_value(fields, "name", "toolName", "tool_name")), arguments or {}
    )


def _parse_tool_result(fields: JsonObject) -> TraceMessage:
    value = get_first_value(fields, "response", "result", "output", "content")
    return TraceMessage.from_text(
        "tool", format_tool_result(value), _extract_call_id(as_dict(fields.get("origin")) or fields)
    )


def format_tool_result(value: Any) -> str:
    if is_part_list(value):
        return extract_text(value) or as_text(value)
    return as_text(value)
