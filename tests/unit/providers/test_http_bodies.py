"""Responses of an `http` pipeline that are plain text or streams."""

import random

import pytest
from aiohttp import web

from rematch_providers.errors import CallError
from tests.support.provider_replies import encode_events, split_text

STREAM = "text/event-stream"


@pytest.fixture
def call_pipeline(call_endpoint, model_server):
    async def call_with_body(body, content_type=STREAM, api_key=None, **settings):
        body = encode_events(body) if isinstance(body, list) else body
        body = body.encode() if isinstance(body, str) else body
        model = model_server.add(lambda call: web.Response(body=body, headers={"Content-Type": content_type}))
        return await call_endpoint({"http": {"url": model.url, **settings}}, api_key=api_key)

    return call_with_body


@pytest.mark.parametrize(
    ("body", "content_type", "answer_path", "expected_answer"),
    [
        ("Paris", "text/plain", "@", "Paris"),
        ("Paris", "text/html; charset=utf-8", "@", "Paris"),
        ("1.50", "text/plain", "@", "1.50"),
        ("null", "text/plain", "@", "null"),
        ("data: none\n", "text/plain", "@", "data: none\n"),
        ("Café".encode("latin-1"), "text/plain; charset=ISO-8859-1", "@", "Café"),
        ("<think>Lyon?</think>Paris", "text/plain", "@", "Paris"),
        ('{"answer": "Paris"}', "text/plain", "answer", "Paris"),
        ('{"answer": "Paris", "error": null}', "application/json", "answer", "Paris"),
        ([{"token": "Par"}, {"token": "is"}, "[DONE]"], STREAM, "token", "Paris"),
        ([{"token": "Par"}, {"token": "is"}], "text/plain", "token", "Paris"),
        ([{"type": "reasoning-delta", "delta": "Lyon?"}, {"delta": "Paris"}], STREAM, "delta", "Paris"),
        (["It", " costs ", "1.50"], STREAM, "@", "It costs 1.50"),
        (['"Par"', '"is"'], STREAM, "@", "Paris"),
        ("data: a\ndata: b\n\nevent: ping\ndata: 1\n\nevent: end\ndata: bye\n\n", STREAM, "@", "a\nb"),
        ('{"token": "Par"}\n{"token": "is"}\n', "application/x-ndjson", "token", "Paris"),
    ],
)
async def test_answer_is_read_from_the_body(call_pipeline, body, content_type, answer_path, expected_answer):
    assert (await call_pipeline(body, content_type, answer=answer_path)).message.content == expected_answer


async def test_any_split_of_a_stream_gives_the_same_answer(call_pipeline):
    rng = random.Random(0)
    text = "<think>Lyon?</think>It is  Paris, 1.50 km"
    for _ in range(20):
        fragments = split_text(text, rng)
        for events, path in ((fragments, "@"), ([{"token": fragment} for fragment in fragments], "token")):
            assert (await call_pipeline(events, answer=path)).message.content == "It is  Paris, 1.50 km"


@pytest.mark.parametrize(
    ("body", "content_type", "answer_path", "expected_message"),
    [
        ("Paris", "text/plain", "answer", "set answer: '@'"),
        ("<!DOCTYPE html><p>Sign in", "text/html", "@", "web page"),
        ('{"answer": "", "error": "timeout"}', "application/json", "answer", "reported an error"),
        ('{"error": "timeout"}', "application/json", "@", "reported an error"),
        ([{"token": "Par"}, {"error": "timeout"}], STREAM, "token", "timeout"),
        ("data: Par\n\nevent: error\ndata: timeout\n\n", STREAM, "@", "timeout"),
        ('data: {"token": "Par"}\n\ndata: {"tok', STREAM, "token", "interrupted"),
        ("", STREAM, "token", "before its first event"),
        (["Par", "is"], STREAM, "token", "set answer: '@'"),
        ([{"token": "Par"}, {"token": "Paris"}], STREAM, "token", "answer_events"),
        ([{"token": "Par"}, {"token": "is"}, {"token": "Paris"}], STREAM, "token", "answer_events"),
    ],
)
async def test_body_without_a_certain_answer_fails(call_pipeline, body, content_type, answer_path, expected_message):
    with pytest.raises(CallError, match=expected_message):
        await call_pipeline(body, content_type, answer=answer_path)


@pytest.mark.parametrize(("mode", "expected_answer"), [("last", "10"), ("join", "110")])
async def test_answer_events_resolves_a_stream_that_repeats_itself(call_pipeline, mode, expected_answer):
    response = await call_pipeline([{"answer": "1"}, {"answer": "10"}], answer_events=mode)

    assert response.message.content == expected_answer


async def test_stream_gives_tool_calls_documents_and_usage_once(call_pipeline):
    details = {"steps": [{"name": "find"}], "documents": ["atlas"]}
    events = [details, {"token": "Paris"}, details | {"usage": {"input_tokens": 3, "output_tokens": 1, "cost": 0.5}}]

    response = await call_pipeline(events, answer="token", tool_calls="steps")

    assert [call.name for call in response.tool_calls] == ["find"]
    assert [document.content for document in response.documents] == ["atlas"]
    assert response.cost == 0.5


async def test_secret_that_is_split_across_events_is_redacted(call_pipeline):
    response = await call_pipeline(["sk-4f9a7", "c2e8b1d3"], api_key="sk-4f9a7c2e8b1d3", answer="@")

    assert response.message.content == "[secret]"


async def test_reply_that_ends_inside_its_reasoning_has_no_answer_and_no_output(call_pipeline):
    response = await call_pipeline('{"answer": "<think>Paris?"}', "application/json")

    assert response.message.content == ""
    assert response.is_truncated
    assert response.output is None
