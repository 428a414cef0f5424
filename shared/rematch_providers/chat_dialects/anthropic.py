"""Anthropic messages: tool calls and their results are content blocks."""

from itertools import groupby

from rematch_contracts.models.reasoning import extract_reasoning
from rematch_providers.chat_dialects import build_tool_call, build_tool_message, get_content_parts, order_messages
from rematch_providers.content_parts import JsonObject, build_text_part, normalize_content

NAME = "Anthropic messages"


def matches_message(message: JsonObject) -> bool:
    if type(message.get("content")) is not list or "role" not in message:
        return False
    return any(
        str(block.get("type")).endswith(("tool_use", "tool_result"))
        or "source" in block
        or "signature" in block
        or block.get("citations")
        or block.get("type") in ("thinking", "redacted_thinking")
        for block in get_content_parts(message)
    )


def convert_message(message: JsonObject) -> list[JsonObject]:
    parts, tool_calls, tool_messages = [], [], []
    for block in merge_cited_text_blocks(message["content"]):
        block_type = block["type"]
        if block_type.endswith("tool_use"):
            tool_calls.append(build_tool_call(block["name"], block.get("input"), block.get("id")))
        elif block_type.endswith("tool_result"):
            tool_messages.append(_convert_tool_result(block))
        else:
            parts.append(block)
    converted = message | {
        "content": normalize_content(parts),
        "tool_calls": tool_calls or message.get("tool_calls") or [],  # Mistral has thinking parts beside `tool_calls`.
        "reasoning_content": extract_reasoning(message, parts),
    }
    return order_messages(converted, tool_messages)


def merge_cited_text_blocks(blocks: list[JsonObject]) -> list[JsonObject]:
    """Join adjacent text blocks if any has citations: the API splits text at each citation, even mid-sentence."""
    if not any(block.get("citations") for block in blocks):
        return blocks
    merged_blocks: list[JsonObject] = []
    for is_text, group in groupby(blocks, lambda block: isinstance(block.get("text"), str)):
        if is_text:
            merged_blocks.append(build_text_part("".join(block["text"] for block in group)))
        else:
            merged_blocks.extend(group)
    return merged_blocks


def _convert_tool_result(block: JsonObject) -> JsonObject:
    content = block.get("content")
    if isinstance(content, list) and all(part.get("type") in ("text", "image") for part in content):
        content = normalize_content(content)
    return build_tool_message(block.get("tool_use_id"), content or "")
