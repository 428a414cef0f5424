"""Amazon Bedrock's Converse API: a content block is an object whose only key is its type."""

import mimetypes

from rematch_contracts.models.reasoning import join_reasoning
from rematch_contracts.models.templates import as_text
from rematch_providers.chat_dialects import build_tool_call, build_tool_message, get_content_parts, order_messages
from rematch_providers.content_parts import (
    JsonObject,
    build_content,
    build_inline_part,
    build_text_part,
    build_url_part,
)

NAME = "Bedrock Converse"
_MEDIA_BLOCK_TYPES = ("image", "document", "video", "audio")
_BLOCK_TYPES = {
    *("text", "toolUse", "toolResult", "reasoningContent", "cachePoint"),
    *("guardContent", "citationsContent", "searchResult"),
}
_USAGE_FIELDS = {  # Anthropic's names, since both exclude the cache tokens from the input.
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "cacheReadInputTokens": "cache_read_input_tokens",
    "cacheWriteInputTokens": "cache_creation_input_tokens",
}


def matches_message(message: JsonObject) -> bool:
    # Haystack's text parts are identical, but its messages have `meta`.
    if type(message.get("content")) is not list or "meta" in message or "role" not in message:
        return False
    blocks = get_content_parts(message)
    return bool(blocks) and all(map(_is_block, blocks))


def convert_message(message: JsonObject) -> list[JsonObject]:
    parts, tool_calls, tool_messages, reasoning_texts = [], [], [], []
    for block in message["content"]:
        if call := block.get("toolUse"):
            tool_calls.append(build_tool_call(call["name"], call.get("input"), call.get("toolUseId")))
        elif result := block.get("toolResult"):
            content = build_content([part for item in result["content"] for part in _convert_block(item)])
            tool_messages.append(build_tool_message(result.get("toolUseId"), content or ""))
        elif reasoning := block.get("reasoningContent"):
            reasoning_texts.append((reasoning.get("reasoningText") or {}).get("text"))
        else:
            parts += _convert_block(block)
    has_citations = any("citationsContent" in block for block in message["content"])
    converted = message | {
        "content": build_content(parts, "" if has_citations else "\n"),  # Citations split the text mid-sentence.
        "tool_calls": tool_calls,
        "reasoning_content": join_reasoning(*reasoning_texts),
    }
    return order_messages(converted, tool_messages)


def convert_response(response: JsonObject) -> list[JsonObject] | None:
    match response:
        case {"output": {"message": dict(message)}} if matches_message(message):
            raw_usage = response.get("usage") or {}
            usage = {name: raw_usage[field] for field, name in _USAGE_FIELDS.items() if field in raw_usage}
            return [converted | {"usage": usage} for converted in convert_message(message)]
    return None


def _is_block(block: JsonObject) -> bool:
    if len(block) != 1:
        return False
    [(block_type, value)] = block.items()
    is_media = block_type in _MEDIA_BLOCK_TYPES and isinstance(value, dict) and "source" in value
    return is_media or block_type in _BLOCK_TYPES


def _convert_block(block: JsonObject) -> list[JsonObject]:
    [(block_type, value)] = block.items()
    match block_type:
        case "text" | "json":
            return [build_text_part(as_text(value))]
        case "cachePoint":
            return []
        case "guardContent":
            return [build_text_part(value["text"]["text"])] if "text" in value else _convert_block(value)
        case "citationsContent" | "searchResult":
            return [build_text_part(item["text"]) for item in value["content"]]
        case _ if block_type in _MEDIA_BLOCK_TYPES:
            return _convert_media(block_type, value)
    raise ValueError(f"a Bedrock block of the type {block_type[:40]!r} is not supported")


def _convert_media(block_type: str, media: JsonObject) -> list[JsonObject]:
    source = media["source"]
    if "text" in source or "content" in source:
        return [build_text_part(item["text"]) for item in source.get("content", [source])]
    media_type, filename = f"{block_type}/{media['format']}", None
    if block_type == "document":
        filename = f"{media['name']}.{media['format']}"
        media_type = mimetypes.guess_type(filename)[0] or "application/octet-stream"
    if "s3Location" in source:
        return [build_url_part(media_type, source["s3Location"]["uri"], filename)]
    return [build_inline_part(media_type, source["bytes"], filename)]
