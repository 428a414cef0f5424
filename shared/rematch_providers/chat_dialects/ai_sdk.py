"""Model messages of Vercel's AI SDK: tool calls and their results are content parts."""

from rematch_contracts.models.reasoning import extract_reasoning
from rematch_providers.chat_dialects import build_tool_call, build_tool_message, order_messages
from rematch_providers.content_parts import JsonObject, normalize_content

NAME = "AI SDK messages"


def matches_message(message: JsonObject) -> bool:
    content = message.get("content")
    return type(content) is list and any(type(part) is dict and "toolCallId" in part for part in content)


def convert_message(message: JsonObject) -> list[JsonObject]:
    parts, tool_calls, tool_messages = [], [], []
    for part in message["content"]:
        if part["type"] == "tool-call":
            arguments = part.get("input", part.get("args"))
            tool_calls.append(build_tool_call(part["toolName"], arguments, part["toolCallId"]))
        elif part["type"] == "tool-result":
            match part.get("output", part.get("result")):
                case {"type": _, "value": result} | result:
                    tool_messages.append(build_tool_message(part["toolCallId"], result))
        else:
            parts.append(part)
    converted = {
        "content": normalize_content(parts),
        "tool_calls": tool_calls,
        "reasoning_content": extract_reasoning(message, parts),
    }
    return order_messages(message | converted, tool_messages)
