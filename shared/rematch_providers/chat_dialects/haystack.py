"""Haystack's `ChatMessage.to_dict()`, with or without the underscores that versions 2.9 to 2.11 put before keys."""

from rematch_providers.chat_dialects import build_tool_call, get_content_parts
from rematch_providers.content_parts import JsonObject, build_content, build_image_part, build_text_part

NAME = "Haystack messages"
_MESSAGE_KEYS = {"role", "content", "name", "meta"}
_PART_KEYS = {"text", "tool_call", "tool_call_result", "image", "reasoning"}


def matches_message(message: JsonObject) -> bool:
    if "_role" in message or message.keys() == _MESSAGE_KEYS:
        return True
    if type(message.get("content")) is not list or "role" not in message:
        return False
    return any(len(part) == 1 and part.keys() <= _PART_KEYS for part in get_content_parts(message))


def convert_message(message: JsonObject) -> list[JsonObject]:
    message = {key.removeprefix("_"): value for key, value in message.items()}
    role, content, meta = message["role"], message["content"], message.get("meta") or {}
    raw_parts: list[JsonObject] = [{"text": content}] if isinstance(content, str) else content
    parts, tool_calls, tool_messages, reasoning_texts = [], [], [], []
    for part in raw_parts:
        if call := part.get("tool_call"):
            tool_calls.append(build_tool_call(call["tool_name"], call.get("arguments"), call.get("id")))
        elif result := part.get("tool_call_result"):
            tool_messages.append(_convert_tool_result(result))
        elif reasoning := part.get("reasoning"):
            reasoning_texts.append(reasoning["reasoning_text"])
        else:
            parts.append(_convert_part(part))
    converted = {
        "role": "tool" if role == "function" else role,
        "name": message.get("name"),
        "content": build_content(parts),
        "tool_calls": tool_calls,
        "reasoning_content": "\n".join(reasoning_texts),
        "model": meta.get("model"),
        "usage": meta.get("usage"),
    }
    if tool_messages and not parts and not tool_calls:
        return tool_messages
    return [converted, *tool_messages]


def _convert_tool_result(result: JsonObject) -> JsonObject:
    content = result["result"]
    if isinstance(content, list) and all(isinstance(part, dict) and part.keys() <= _PART_KEYS for part in content):
        content = build_content([_convert_part(part) for part in content])
    return {"role": "tool", "tool_call_id": (result.get("origin") or {}).get("id"), "content": content}


def _convert_part(part: JsonObject) -> JsonObject:
    if image := part.get("image"):
        return build_image_part(f"data:{image.get('mime_type') or 'image/jpeg'};base64,{image['base64_image']}")
    return build_text_part(part["text"]) if "text" in part else part
