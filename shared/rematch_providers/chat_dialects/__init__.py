"""Readers of chat message schemas other than OpenAI's, which importers, traces and adapters share.

Each module here implements `ChatDialect`, and the importers discover it. The first that matches, by name, is used.
"""

from typing import Any, Protocol

from rematch_contracts.models.templates import as_text
from rematch_providers.content_parts import JsonObject


class ChatDialect(Protocol):
    """A dialect may also define `convert_response`, which returns the messages of a response body, or else None."""

    NAME: str

    def matches_message(self, message: JsonObject) -> bool: ...

    def convert_message(self, message: JsonObject) -> list[JsonObject]:
        """Return OpenAI messages. They may omit tool call ids, and may have `usage`, `model` and `cost`.

        Raise KeyError, TypeError, AttributeError or ValueError if `message` is invalid.
        """


def build_tool_call(name: Any, arguments: Any, call_id: Any = None) -> JsonObject:
    function = {"name": name, "arguments": as_text({} if arguments is None else arguments)}
    return {"id": call_id, "type": "function", "function": function}


def build_tool_message(call_id: Any, content: Any) -> JsonObject:
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def order_messages(message: JsonObject, tool_messages: list[JsonObject]) -> list[JsonObject]:
    """Return `message` and the tool results that it contained. A user message of only results is not a turn."""
    if message["role"] == "assistant":
        return [message, *tool_messages]  # Results of server-side tools follow their calls.
    return [*tool_messages, message] if message["content"] or not tool_messages else tool_messages


def get_content_parts(message: JsonObject) -> list[JsonObject]:
    content = message.get("content")
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
