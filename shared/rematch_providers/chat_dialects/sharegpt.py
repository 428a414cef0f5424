"""ShareGPT's `from` and `value`. A tool call has a dedicated sender, or is enclosed in `<tool_call>` tags."""

from typing import Any

from rematch_contracts.models.conversations import parse_arguments
from rematch_contracts.models.reasoning import split_reasoning
from rematch_providers.chat_dialects import build_tool_call
from rematch_providers.content_parts import JsonObject

NAME = "ShareGPT"
_TOOL_CALL_SENDERS = ("function_call", "function-call", "tool_call")
_ROLES_BY_SENDER = {
    "system": "system",
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "model", "bot"), "assistant"),
    **dict.fromkeys(("observation", "tool", "function", "function_response", "function-response"), "tool"),
    "tool_response": "tool",
}


def matches_message(message: JsonObject) -> bool:
    if "role" in message:
        return message["role"] in (*_TOOL_CALL_SENDERS, "observation", "tool_response")
    return "from" in message


def convert_message(message: JsonObject) -> list[JsonObject]:
    sender, value = (message["role"], message["content"]) if "role" in message else (message["from"], message["value"])
    if sender.lower() in _TOOL_CALL_SENDERS:
        tool_calls = _parse_tool_calls(value)
        if not tool_calls:
            raise ValueError(f"a {sender} should be JSON with a name and arguments")
        return [{"role": "assistant", "tool_calls": tool_calls}]
    role = _ROLES_BY_SENDER.get(sender.lower())
    if role is None:
        raise ValueError(f"from: {sender[:40]!r} is not a known sender, such as human, gpt or system")
    if role == "tool" and isinstance(value, str):
        _, tag_contents = _extract_tags(value, "tool_response")
        return [{"role": role, "content": result} for result in tag_contents or [value]]
    if role == "assistant" and isinstance(value, str) and "<tool_call>" in value:
        split = split_reasoning(value)  # A call that the model drafts in its reasoning is not a call.
        text, tag_contents = _extract_tags(split.answer, "tool_call")
        call_lists = [_parse_tool_calls(call) for call in tag_contents]
        if call_lists and all(call_lists):  # Otherwise the text only mentions the tag, or has invalid JSON.
            return [
                {
                    "role": role,
                    "content": text or None,
                    "reasoning_content": split.reasoning,
                    "tool_calls": [call for call_list in call_lists for call in call_list],
                }
            ]
    converted = {"role": role, "content": value}
    return [message | converted if len(message) > 2 else converted]


def _parse_tool_calls(value: Any) -> list[JsonObject]:
    """Return the calls that `value` encodes, or [] if it is not a call or a list of calls."""
    decoded = parse_arguments(value)
    raw_calls = decoded if isinstance(decoded, list) else [decoded]
    if all(isinstance(call, dict) and "name" in call for call in raw_calls):
        return [build_tool_call(call["name"], call.get("arguments", call.get("parameters"))) for call in raw_calls]
    return []


def _extract_tags(text: str, tag: str) -> tuple[str, list[str]]:
    """Return `text` without its `tag` elements, and the content of each element."""
    prefix, *segments = text.split(f"<{tag}>")
    partitions = [segment.partition(f"</{tag}>") for segment in segments]
    remaining_text = "".join([prefix, *(suffix for _, _, suffix in partitions)]).strip()
    return remaining_text, [content.strip() for content, _, _ in partitions]
