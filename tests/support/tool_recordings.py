"""Recordings with tool calls, and a scripted agent that follows them or diverges."""

import json

TURN_COUNT = 3


def build_tool_call(name, **arguments):
    call = {"id": "call", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "tool_calls": [call]}


def build_recording(case_index):
    """Return a test case with `TURN_COUNT` turns. Each has the request `CASE TURN`, one tool call and a reply."""
    messages = []
    for turn_index in range(TURN_COUNT):
        messages += [
            {"role": "user", "content": f"{case_index} {turn_index}"},
            build_tool_call("find", turn=turn_index),
            {"role": "tool", "tool_call_id": "call", "content": "found"},
            {"role": "assistant", "content": "yes"},
        ]
    return {"id": f"q{case_index}", "messages": messages, "expected": "yes"}


def build_agent(diverging_cases=()):
    """Return a model that repeats the recordings, except in the second turn of `diverging_cases`."""

    def build_reply(call):
        if call.body["messages"][-1]["role"] == "tool":
            return "yes"
        case_index, turn_index = map(int, call.question.split())
        is_diverging = case_index in diverging_cases and turn_index == 1
        return build_tool_call("unrecorded" if is_diverging else "find", turn=turn_index)

    return build_reply
