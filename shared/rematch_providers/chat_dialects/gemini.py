"""Gemini's `Content`, with the REST API's camelCase keys or the Python SDK's snake_case keys and null fields."""

from functools import lru_cache
from typing import Any

from pydantic.alias_generators import to_snake

from rematch_contracts.models.reasoning import join_reasoning
from rematch_providers.chat_dialects import build_tool_call, build_tool_message, order_messages
from rematch_providers.content_parts import (
    JsonObject,
    build_content,
    build_inline_part,
    build_text_part,
    build_url_part,
)

NAME = "Gemini contents"
_CODE_TOOL_NAME = "code_execution"
_ANNOTATION_FIELDS = {"thought", "thought_signature", "part_metadata"}
_to_snake_case = lru_cache(maxsize=256)(to_snake)


def matches_message(message: JsonObject) -> bool:
    if "parts" not in message or "content" in message:
        return False
    # OpenTelemetry and Vercel's AI SDK have `parts` too, each with a `type`.
    parts = _get_parts(message)
    is_gemini = all(isinstance(part, str) or (isinstance(part, dict) and "type" not in part) for part in parts)
    return is_gemini and ("role" in message or len(message) == 1)


def convert_message(message: JsonObject) -> list[JsonObject]:
    role = (message.get("role") or "user").lower()
    parts, tool_calls, tool_messages, thoughts = [], [], [], []
    for raw_part in _get_parts(message):
        part: JsonObject = {"text": raw_part} if isinstance(raw_part, str) else _normalize_keys(raw_part)
        if call := part.get("function_call") or part.get("tool_call"):
            name = call["name"] if "function_call" in part else _get_server_tool_name(call)
            tool_calls.append(build_tool_call(name, call.get("args"), call.get("id")))
        elif result := part.get("function_response") or part.get("tool_response"):
            tool_message = build_tool_message(result.get("id"), result.get("response") or "")
            tool_messages.append(tool_message | {"tool_name": result.get("name")})
        elif "executable_code" in part:
            tool_calls.append(build_tool_call(_CODE_TOOL_NAME, part["executable_code"]))
        elif "code_execution_result" in part:
            tool_messages.append(build_tool_message(None, part["code_execution_result"]))
        elif part.get("thought"):
            thoughts.append(part.get("text", ""))
        elif part.keys() - _ANNOTATION_FIELDS:
            parts.append(_convert_part(part))
    is_model = role in ("model", "assistant")
    converted = {
        "role": "assistant" if is_model else role,
        "content": build_content(parts, "" if is_model else "\n"),  # As in the SDK's `response.text`.
        "tool_calls": tool_calls,
        "reasoning_content": join_reasoning(*thoughts),
    }
    return order_messages(converted, tool_messages)


def convert_response(response: JsonObject) -> list[JsonObject] | None:
    if "candidates" not in response:
        return None
    fields = _normalize_keys(response)
    content = (fields.get("candidates") or [{}])[0].get("content") or {}
    if not content.get("parts"):  # The prompt or the reply was blocked.
        return []
    usage_fields = {"model": fields.get("model_version"), "usage": _normalize_keys(fields.get("usage_metadata") or {})}
    return [message | usage_fields for message in convert_message(content | {"role": "model"})]


def _get_parts(message: JsonObject) -> list[Any]:
    parts = message["parts"] or []
    return parts if isinstance(parts, list) else [parts]


def _get_server_tool_name(call: JsonObject) -> Any:
    fields = _normalize_keys(call)
    return fields.get("tool_name") or fields["tool_type"].lower()


def _convert_part(part: JsonObject) -> JsonObject:
    if "text" in part:
        return build_text_part(part["text"])
    if "inline_data" in part:
        blob = _normalize_keys(part["inline_data"])
        return build_inline_part(blob["mime_type"], blob["data"], blob.get("display_name"))
    if "file_data" in part:
        file = _normalize_keys(part["file_data"])
        return build_url_part(file.get("mime_type"), file["file_uri"], file.get("display_name"))
    raise ValueError(f"a Gemini part with {next(iter(part))[:40]} is not supported")


def _normalize_keys(fields: JsonObject) -> JsonObject:
    """Return the non-null `fields` under snake_case keys. Nested objects, which may be users' data, are unchanged."""
    return {_to_snake_case(key): value for key, value in fields.items() if value is not None}
