"""Replays of imported chat logs: what reaches the model."""

from tests.support.project import get_metric

WEATHER_TOOL = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
WEATHER_CALL = {"id": "a", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
CONVERSE_REQUEST = {
    "system": [{"text": "Be brief."}],
    "toolConfig": {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": {"type": "object"}}}}]},
    "messages": [
        {"role": "user", "content": [{"text": "Weather?"}]},
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": "t", "name": "weather", "input": {"city": "Oslo"}}}],
        },
        {"role": "user", "content": [{"toolResult": {"toolUseId": "t", "content": [{"text": "sunny"}]}}]},
        {"role": "assistant", "content": [{"text": "yes"}]},
    ],
}


def generate_reply(call):
    if call.body["messages"][-1]["role"] == "tool":
        return {"content": "yes"}
    return {"content": None, "tool_calls": [WEATHER_CALL]}


def test_recorded_tools_are_sent_unless_the_side_has_its_own(project, models):
    project.write_cases([CONVERSE_REQUEST])
    candidate, baseline = models.add(generate_reply), models.add(generate_reply)
    side_tools = [{"type": "function", "function": {"name": "weather", "description": "Revised."}}]

    results = project.compare(
        candidate.build_side(), baseline.build_side(tools=side_tools), metrics=[{"use": "tool_calls"}]
    )

    assert [call.body["tools"] for call in candidate.calls] == [[WEATHER_TOOL]] * 2
    assert [call.body["tools"] for call in baseline.calls] == [side_tools] * 2
    assert [message.get("content") for message in candidate.calls[1].body["messages"]] == [
        "Be brief.",
        "Weather?",
        None,
        "sunny",
    ]
    assert get_metric(results, "tool_calls · match")["candidate"]["mean"] == 1


def test_responses_parts_are_sent_as_chat_completions_parts(project, models):
    parts = [
        {"type": "input_text", "text": "What is it?"},
        {"type": "input_image", "image_url": "data:image/png;base64,AA=="},
    ]
    reply = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "yes"}]}
    project.write_cases([{"input": [{"role": "user", "content": parts}, reply]}])
    model = models.add(lambda call: {"content": "yes"})

    project.compare(model.build_side(), "recorded")

    assert model.calls[0].body["messages"][0]["content"] == [
        {"type": "text", "text": "What is it?"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}},
    ]
