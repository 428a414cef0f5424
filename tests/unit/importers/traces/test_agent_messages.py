"""An agent's own user messages, reasoning and tool definitions in traces."""

import json

import pytest

from rematch_contracts.models.conversations import Span
from rematch_importers.traces import build_test_case

TOOL = {"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}


def build_case(*calls):
    """Return the test case of one trace, in which each of `calls` is an (input, output) pair of a model call."""
    spans = [Span(trace_id="t", id="root", name="main", start=1, end=100)]
    for index, (request, response) in enumerate(calls, start=1):
        attributes = {
            "openinference.span.kind": "LLM",
            "input.value": json.dumps(request),
            "output.value": json.dumps(response),
        }
        spans.append(
            Span(
                trace_id="t",
                id=f"s{index}",
                parent_id="root",
                name="chat",
                start=2 * index,
                end=2 * index + 1,
                attributes=attributes,
            )
        )
    return build_test_case("session", spans)


def build_messages(system_prompt, *texts):
    turns = [{"role": "assistant" if index % 2 else "user", "content": text} for index, text in enumerate(texts)]
    return [{"role": "system", "content": system_prompt}, *turns]


def build_reply(text):
    return {"role": "assistant", "content": text}


def test_plan_confirmations_and_observations_are_not_user_turns():
    opening = ["Find the trends.", "My plan: ask the researcher.", "Now proceed and carry out this plan."]
    action = "Thought: delegate.\nCode: researcher()"
    search_call = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "search", "arguments": "{}"}}]}

    case = build_case(
        (build_messages("Manager", *opening), build_reply(action)),
        (build_messages("Researcher", "Search for reports."), search_call),
        (build_messages("Manager", *opening, action, "Observation:\nAgents."), build_reply("Agents are the trend.")),
    )

    [turn] = case.get_recording().turns
    assert case.messages[0].content == "Manager"
    assert turn.request == "Find the trends."
    assert [call.name for call in turn.tool_calls] == ["search"]
    assert turn.reply == "Agents are the trend."


def test_user_message_that_starts_like_an_observation_is_a_turn():
    case = build_case(
        (build_messages("Tutor", "What next?"), build_reply("Tell me what you see.")),
        (
            build_messages("Tutor", "What next?", "Tell me what you see.", "Observation: it is blue."),
            build_reply("Good."),
        ),
    )

    assert [turn.request for turn in case.get_recording().turns] == ["What next?", "Observation: it is blue."]


@pytest.mark.parametrize(
    "response",
    [
        {"choices": [{"message": build_reply("In Leeds.") | {"reasoning_content": "Not York."}}]},
        build_reply("<think>Not York.</think>In Leeds."),
        build_reply([{"type": "thinking", "thinking": "Not York."}, {"type": "text", "text": "In Leeds."}]),
        build_reply([{"reasoningContent": {"reasoningText": {"text": "Not York."}}}, {"text": "In Leeds."}]),
        {
            "candidates": [
                {"content": {"role": "model", "parts": [{"text": "Not York.", "thought": True}, {"text": "In Leeds."}]}}
            ]
        },
        {"type": "ai", "data": {"content": "In Leeds.", "additional_kwargs": {"reasoning_content": "Not York."}}},
        {
            "output": [
                {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Not York."}]},
                build_reply([{"type": "output_text", "text": "In Leeds."}]),
            ]
        },
    ],
)
def test_reasoning_and_tool_definitions_are_kept(response):
    case = build_case(({"messages": build_messages("Be brief.", "Where?"), "tools": [TOOL]}, response))

    [turn] = case.get_recording().turns
    assert turn.reply == "In Leeds."
    assert turn.reasoning == "Not York."
    assert case.tools == [TOOL]
