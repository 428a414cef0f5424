"""tau2-bench messages: tool calls are flat, and a result has its call's `id`."""

from rematch_providers.chat_dialects import build_tool_call
from rematch_providers.content_parts import JsonObject

NAME = "tau2-bench"


def matches_message(message: JsonObject) -> bool:
    match message:
        case {"tool_calls": [{"name": _, "arguments": _} as call, *_]} if "function" not in call:
            return True
    return "role" in message and not message.keys().isdisjoint(("turn_idx", "requestor", "tool_messages"))


def convert_message(message: JsonObject) -> list[JsonObject]:
    if "tool_messages" in message:
        return [converted for result in message["tool_messages"] for converted in convert_message(result)]
    # A simulated user has separate tools, whose calls and results the agent never receives.
    if message["role"] == "user":
        is_tool_call_only = message.get("tool_calls") and not message.get("content")
        return [] if is_tool_call_only else [{"role": "user", "content": message.get("content")}]
    if message["role"] == "tool":
        call_id = message.get("tool_call_id", message.get("id"))
        return [] if message.get("requestor") == "user" else [message | {"tool_call_id": call_id}]
    tool_calls = [
        call if "function" in call else build_tool_call(call["name"], call.get("arguments"), call.get("id"))
        for call in message.get("tool_calls") or ()
    ]
    return [message | {"tool_calls": tool_calls, "model": (message.get("raw_data") or {}).get("model")}]
