"""Items of OpenAI's Responses API: reasoning, each tool call and each result is an item beside the messages."""

from typing import Any

from rematch_contracts.models.reasoning import extract_reasoning, join_reasoning
from rematch_contracts.models.templates import as_text
from rematch_providers.chat_dialects import build_tool_call, build_tool_message
from rematch_providers.content_parts import JsonObject, normalize_content

NAME = "OpenAI Responses"
_PART_TYPES = ("input_text", "output_text", "input_image", "input_file", "refusal")
_PROTOCOL_ITEM_TYPES = ("mcp_list_tools", "mcp_approval_request", "mcp_approval_response")
"""Items that are not part of the conversation. An approved call has its own `mcp_call` item."""
_OPAQUE_ITEM_TYPES = ("item_reference", "compaction")
_ARGUMENT_FIELDS = ("action", "actions", "queries", "code", "operation", "arguments")
_RESULT_FIELDS = ("output", "outputs", "results", "result", "error")


def matches_message(message: JsonObject) -> bool:
    if "role" in message:
        content = message.get("content")
        return type(content) is list and any(type(part) is dict and part.get("type") in _PART_TYPES for part in content)
    item_type = message.get("type")
    return type(item_type) is str and (
        (item_type.endswith(("_call", "_call_output")) and not message.keys().isdisjoint(("id", "call_id")))
        or (item_type == "reasoning" and ("summary" in message or "content" in message))
        or item_type in (*_PROTOCOL_ITEM_TYPES, *_OPAQUE_ITEM_TYPES)
    )


def convert_message(message: JsonObject) -> list[JsonObject]:
    if "role" in message:
        separator = "" if message["role"] == "assistant" else "\n"  # As in the SDK's `output_text`.
        return [message | {"content": normalize_content(message["content"], separator)}]
    item_type, call_id = message["type"], message.get("call_id") or message.get("id")
    if item_type == "reasoning":
        parts = message.get("content") or message.get("summary") or ()
        reasoning = join_reasoning(*(part["text"] for part in parts)) or extract_reasoning(message, None)
        return [{"role": "assistant", "reasoning_content": reasoning}] if reasoning else []
    if item_type.endswith("_call_output"):
        return [build_tool_message(call_id, _convert_output(message["output"]))]
    if item_type.endswith("_call"):
        return _convert_call(message, call_id)
    if item_type in _PROTOCOL_ITEM_TYPES:
        return []
    raise ValueError(f"a Responses item of the type {item_type[:40]!r} has no readable content")


def convert_response(response: JsonObject) -> list[JsonObject] | None:
    output = response.get("output")
    if not isinstance(output, list) or not (response.get("object") == "response" or any(map(_is_item, output))):
        return None
    messages = convert_items([item for item in output if item.get("type") not in _OPAQUE_ITEM_TYPES])
    return [message | {"model": response.get("model"), "usage": response.get("usage")} for message in messages]


def convert_items(items: list[JsonObject]) -> list[JsonObject]:
    """Return the messages of `items`. A call of a server-side tool is followed by its result, if the item has one."""
    messages: list[JsonObject] = []
    for item in items:
        for message in convert_message(item):
            if not merge_message(messages, message):
                messages.append(message)
    return messages


def merge_message(messages: list[JsonObject], message: JsonObject) -> bool:
    """Merge `message` into the last of `messages`, and return True, if both are parts of one assistant message."""
    previous = messages[-1] if messages else {}
    is_previous_complete = previous.get("content") or previous.get("tool_calls")
    if not previous.get("role") == message["role"] == "assistant" or (is_previous_complete and message.get("content")):
        return False
    merged_fields = {
        "content": previous.get("content") or message.get("content"),
        "tool_calls": [*(previous.get("tool_calls") or ()), *(message.get("tool_calls") or ())],
        "reasoning_content": join_reasoning(previous.get("reasoning_content"), message.get("reasoning_content")),
    }
    messages[-1] = previous | message | merged_fields
    return True


def _is_item(value: Any) -> bool:
    return isinstance(value, dict) and matches_message(value)


def _convert_call(item: JsonObject, call_id: Any) -> list[JsonObject]:
    if item["type"] in ("function_call", "custom_tool_call", "mcp_call"):
        call = build_tool_call(item["name"], item.get("arguments", item.get("input")), call_id)
    else:
        arguments = {field: item[field] for field in _ARGUMENT_FIELDS if item.get(field)}
        call = build_tool_call(item["type"].removesuffix("_call"), arguments, call_id)
    results = [build_tool_message(call_id, as_text(item[field])) for field in _RESULT_FIELDS if item.get(field)]
    return [{"role": "assistant", "tool_calls": [call]}, *results[:1]]


def _convert_output(output: Any) -> Any:
    is_part_list = isinstance(output, list) and all(
        isinstance(part, dict) and part.get("type") in (*_PART_TYPES, "text") for part in output
    )
    return normalize_content(output) if output and is_part_list else as_text(output)
