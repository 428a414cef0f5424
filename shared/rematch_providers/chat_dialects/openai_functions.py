"""OpenAI's deprecated `function_call` field, whose result has the role `function`."""

from rematch_providers.chat_dialects import build_tool_call
from rematch_providers.content_parts import JsonObject

NAME = "OpenAI chat"


def matches_message(message: JsonObject) -> bool:
    return bool(message.get("function_call")) or message.get("role") == "function"


def convert_message(message: JsonObject) -> list[JsonObject]:
    if message["role"] == "function":
        return [message | {"role": "tool"}]
    call = message["function_call"]
    tool_calls = message.get("tool_calls") or [build_tool_call(call["name"], call.get("arguments"))]
    return [message | {"tool_calls": tool_calls}]
