"""Recognize the messages that an agent writes to its own model under the role user. They are not the user's turns."""

import re

from rematch_importers.traces.messages import TraceMessage

# ReAct's text protocol, and the variants of smolagents and of Hermes and Qwen's chat templates.
_ACTION = re.compile(r"^(Thought|Action|Code|Calling tools|Called Tool)\b|<tool_call>|<code>", re.MULTILINE)
_OBSERVATION = re.compile(r"(Call id: \S+\s+)?(Observation:|Error:\n)|<tool_response>")
_PLAN_CONFIRMATION = "Now proceed and carry out this plan."
"""What smolagents appends after each planning step."""


def mark_agent_messages(messages: list[TraceMessage]) -> list[TraceMessage]:
    """Return `messages`, in which each user message that the agent wrote is a tool message."""
    return [
        TraceMessage("tool", message.parts, is_agent_written=True)
        if index and _is_agent_written(message, messages[index - 1])
        else message
        for index, message in enumerate(messages)
    ]


def _is_agent_written(message: TraceMessage, previous: TraceMessage) -> bool:
    if message.role != "user" or previous.role != "assistant":
        return False
    if _OBSERVATION.match(message.text):
        return bool(previous.tool_calls or _ACTION.search(previous.text))
    return message.text == _PLAN_CONFIRMATION
