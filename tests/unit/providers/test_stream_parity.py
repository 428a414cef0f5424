"""A reply gives one conversation with and without streaming, and the text that the provider's SDK gives."""

import random

import anthropic
import httpx2
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from rematch_contracts.models.conversations import extract_tool_calls
from tests.support import provider_replies as replies
from tests.support.provider_replies import Reply, build_http_response


def build_sdk_client(sdk_class, events):
    def build_response(request):
        return httpx2.Response(200, text=replies.encode_events(events), headers={"content-type": "text/event-stream"})

    http_client = httpx2.Client(transport=httpx2.MockTransport(build_response))
    return sdk_class(api_key="key", base_url="http://127.0.0.1", http_client=http_client)


def read_chat_texts(body, events):
    state = ChatCompletionStreamState()
    for event in events:
        state.handle_chunk(ChatCompletionChunk.model_validate(event))
    completions = ChatCompletion.model_validate(body), state.current_completion_snapshot
    return {completion.choices[0].message.content or "" for completion in completions}


def read_responses_texts(body, events, event_adapter=TypeAdapter(ResponseStreamEvent)):  # noqa: B008
    for event in events:
        event_adapter.validate_python(event)
    *_, final_event = build_sdk_client(openai.OpenAI, events).responses.create(model="m", input="", stream=True)
    return {Response.model_validate(body).output_text, final_event.response.output_text}


def read_anthropic_texts(body, events, event_adapter=TypeAdapter(anthropic.types.RawMessageStreamEvent)):  # noqa: B008
    for event in events:
        event_adapter.validate_python(event)
    with build_sdk_client(anthropic.Anthropic, events).messages.stream(model="m", max_tokens=1, messages=[]) as stream:
        streamed_text = "".join(stream.text_stream)
    blocks = anthropic.types.Message.model_validate(body).content
    return {"".join(block.text for block in blocks if block.type == "text"), streamed_text}


def summarize_response(response):
    return {
        "answer": response.message.content or "",
        "reasoning": response.message.split_reasoning().reasoning,
        "tool_arguments": [call.arguments for call in extract_tool_calls(response.message)],
    }


@pytest.mark.parametrize(
    ("provider", "settings", "build_body", "build_events", "read_sdk_texts"),
    [
        ("openai", {}, replies.build_chat_completion, replies.build_chat_chunks, read_chat_texts),
        (
            "openai",
            {"api": "responses"},
            replies.build_response_object,
            replies.build_response_events,
            read_responses_texts,
        ),
        ("anthropic", {}, replies.build_anthropic_message, replies.build_anthropic_events, read_anthropic_texts),
    ],
    ids=["chat", "responses", "anthropic"],
)
async def test_streamed_and_unstreamed_replies_are_equal_and_match_the_sdk(
    call_endpoint, model_server, provider, settings, build_body, build_events, read_sdk_texts
):
    rng = random.Random(0)
    model = model_server.add(lambda call: build_http_response(events if call.body.get("stream") else body))
    settings = settings | {"base_url": model.url, "model": "m"}
    for _ in range(30):
        reply = replies.generate_reply(rng)
        body, events = build_body(reply), build_events(reply, rng)

        unstreamed = await call_endpoint({provider: settings})
        streamed = await call_endpoint({provider: settings | {"stream": True}})

        assert streamed.message == unstreamed.message
        assert streamed.llm_calls == unstreamed.llm_calls != [None]
        assert streamed.is_truncated == unstreamed.is_truncated >= reply.is_truncated
        assert read_sdk_texts(body, events) == {streamed.message.content or ""}
        assert summarize_response(streamed) == {
            "answer": reply.text,
            "reasoning": reply.reasoning.strip() or None,
            "tool_arguments": reply.tool_arguments,
        }


@pytest.mark.parametrize(
    "rewrite_delta",
    [
        lambda delta: delta | {"index": 0},
        lambda delta: {field: value for field, value in delta.items() if field != "index"},
        lambda delta: delta | {"index": 0, "id": ""},
        lambda delta: delta | {"id": "same"},
        lambda delta: delta | {"id": f"c{delta['index']}", "function": delta["function"] | {"name": "weather"}},
    ],
    ids=["index_0", "no_index", "no_id", "one_id", "repeated_name"],
)
async def test_parallel_tool_calls_stay_separate_in_nonstandard_streams(call_endpoint, model_server, rewrite_delta):
    reply = Reply(tool_arguments=[{"city": "Oslo"}, {"city": "Rome"}])
    model = model_server.add(lambda call: build_http_response(chunks))
    for seed in range(20):
        chunks = replies.build_chat_chunks(reply, random.Random(seed))
        for delta in (choice["delta"] for chunk in chunks for choice in chunk["choices"]):
            delta["tool_calls"] = [rewrite_delta(call_delta) for call_delta in delta.get("tool_calls", ())]

        response = await call_endpoint(model.build_endpoint(stream=True))

        assert [call.model_dump(include={"name", "arguments"}) for call in extract_tool_calls(response.message)] == [
            {"name": "weather", "arguments": arguments} for arguments in reply.tool_arguments
        ]


def build_thinking_part(text):
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


def build_reasoning_detail(text, **fields):
    return {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text, **fields}]}


@pytest.mark.parametrize(
    ("message", "deltas"),
    [
        (
            {"content": [build_thinking_part("Lyon?"), {"type": "text", "text": "Paris"}]},
            [
                {"content": [build_thinking_part("Ly")]},
                {"content": [build_thinking_part("on?"), {"type": "text", "text": "Pa"}]},
                {"content": "ris"},
            ],
        ),
        (
            {"content": "<think>Lyon?</think>Paris"},
            [{"content": text} for text in ("<th", "ink>Lyon?</", "think>Paris")],
        ),
        ({"content": "Paris", "reasoning": "Lyon?"}, [{"reasoning": "Ly"}, {"reasoning": "on?", "content": "Paris"}]),
        (
            {"content": "Paris", **build_reasoning_detail("Lyon?", signature="sig")},
            [build_reasoning_detail("Ly"), build_reasoning_detail("on?", signature="sig"), {"content": "Paris"}],
        ),
    ],
    ids=["parts", "tags", "field", "details"],
)
async def test_each_form_of_reasoning_is_streamed_as_it_is_unstreamed(call_endpoint, model_server, message, deltas):
    chunks = [*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]"]
    model = model_server.add(lambda call: build_http_response(chunks) if call.body.get("stream") else message)

    streamed = await call_endpoint(model.build_endpoint(stream=True))

    assert streamed.message == (await call_endpoint(model.build_endpoint())).message
    assert summarize_response(streamed) == {"answer": "Paris", "reasoning": "Lyon?", "tool_arguments": []}
