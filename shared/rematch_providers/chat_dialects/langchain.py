"""LangChain messages, as `model_dump()`, `messages_to_dict()` or `dumpd()` writes them."""

from typing import Any

from rematch_contracts.models.reasoning import extract_reasoning
from rematch_providers.chat_dialects import (
    anthropic,
    build_tool_call,
    build_tool_message,
    get_content_parts,
    order_messages,
    responses,
)
from rematch_providers.content_parts import JsonObject, normalize_content

NAME = "LangChain messages"
_ROLES_BY_CLASS = {"Human": "user", "AI": "assistant", "System": "system", "Tool": "tool", "Function": "tool"}
_ROLES_BY_TYPE = {
    message_type: role
    for name, role in _ROLES_BY_CLASS.items()
    for message_type in (name.lower(), f"{name}Message", f"{name}MessageChunk")
}
_GENERIC_TYPES = ("chat", "generic", "ChatMessage", "ChatMessageChunk")
"""The types of a message that has its own `role`."""
_CALL_BLOCK_TYPES = ("tool_call", "server_tool_call", "invalid_tool_call", "tool_call_chunk")


def matches_message(message: JsonObject) -> bool:
    if "role" in message:
        match message.get("tool_calls"):
            case [{"name": _, "args": _}, *_]:
                return True
        return False
    if type(message.get("type")) is not str:
        return False
    fields = _unwrap_message(message)
    return (fields["type"] in _ROLES_BY_TYPE and "content" in fields) or (
        fields["type"] in _GENERIC_TYPES and "role" in fields
    )


def convert_message(message: JsonObject) -> list[JsonObject]:
    fields = _unwrap_message(message)
    role, content = fields.get("role") or _ROLES_BY_TYPE[fields["type"]], fields.get("content")
    if role == "tool":
        return [build_tool_message(fields.get("tool_call_id"), content) | {"tool_name": fields.get("name")}]
    provider_fields, metadata = fields.get("additional_kwargs") or {}, fields.get("response_metadata") or {}
    tool_calls = _collect_tool_calls(fields, provider_fields)
    tool_messages: list[JsonObject] = []
    blocks = get_content_parts(fields)
    if blocks:
        content, block_calls, tool_messages = _split_blocks(fields["content"])
        call_ids = {call["id"] for call in tool_calls}  # A provider's blocks repeat the calls in `tool_calls`.
        tool_calls = [call for call in block_calls if call["id"] not in call_ids] + tool_calls
    converted = {
        "role": role,
        "name": fields.get("name"),
        "content": normalize_content(content, "" if role == "assistant" else "\n"),  # As in `message.text`.
        "tool_calls": tool_calls,
        "refusal": provider_fields.get("refusal"),
        "reasoning_content": extract_reasoning(provider_fields, blocks),
        "model": metadata.get("model_name") or metadata.get("model"),
        "usage": fields.get("usage_metadata") or metadata.get("token_usage") or metadata.get("usage"),
    }
    return order_messages(converted, tool_messages)


def convert_response(response: JsonObject) -> list[JsonObject] | None:
    """Read an `LLMResult` or a `ChatResult`."""
    match response.get("generations"):
        case [[dict(generation), *_], *_] | [dict(generation), *_]:
            fields = generation.get("kwargs") or generation
            return convert_message(fields.get("message") or {"type": "ai", "content": fields["text"]})
    return None


def _unwrap_message(message: JsonObject) -> JsonObject:
    match message:
        case {"lc": _, "id": [*_, str(class_name)], "kwargs": dict(fields)}:
            return {"content": ""} | fields | {"type": class_name}
        case {"type": message_type, "data": dict(fields)}:
            return fields | {"type": message_type}
    return message


def _collect_tool_calls(fields: JsonObject, provider_fields: JsonObject) -> list[JsonObject]:
    calls = [*(fields.get("tool_calls") or ()), *(fields.get("invalid_tool_calls") or ())]
    if not calls:  # Older versions keep the calls only in OpenAI's format.
        calls = provider_fields.get("tool_calls") or list(filter(None, [provider_fields.get("function_call")]))
    return [_convert_call(call) for call in calls]


def _convert_call(call: JsonObject) -> JsonObject:
    function = call.get("function") or call
    return build_tool_call(function["name"], function.get("args", function.get("arguments")), call.get("id"))


def _split_blocks(blocks: list[Any]) -> tuple[list[Any], list[JsonObject], list[JsonObject]]:
    """Return the content parts, tool calls and tool messages in `blocks`, which may be in a provider's format."""
    parts, tool_calls, tool_messages = [], [], []
    for block in blocks:
        block_type = "text" if isinstance(block, str) else block.get("type", "")
        if block_type in _CALL_BLOCK_TYPES:
            tool_calls.append(_convert_call(block))
        elif block_type == "server_tool_result":
            tool_messages.append(build_tool_message(block.get("tool_call_id"), block.get("output") or ""))
        elif block_type.endswith(("tool_use", "tool_result", "_call")):
            if block_type.endswith("_call"):
                message, *results = responses.convert_message(block)
            else:
                message, *results = anthropic.convert_message({"role": "assistant", "content": [block]})
            tool_calls += message["tool_calls"]
            tool_messages += results
        else:
            parts.append(block)
    return parts, tool_calls, tool_messages
