"""A provider's fault is retried or fails the call, whichever status it comes with."""

import pytest
from aiohttp import web

from rematch_providers.errors import CallError, CallErrorKind
from tests.support import provider_replies as replies
from tests.support.models import build_error_response
from tests.support.provider_replies import Reply, build_http_response

PARTIAL_CHUNK = {"choices": [{"delta": {"content": "Pa"}}]}


def build_choice(content="Pa", **fields):
    return {"choices": [{"message": {"content": content}, "delta": {"content": content}, **fields}]}


@pytest.mark.parametrize(
    ("payload", "expected_call_count"),
    [
        (build_choice(None, finish_reason="error", native_finish_reason="MALFORMED_FUNCTION_CALL"), 3),
        (build_choice(finish_reason="error", error={"code": 502}), 3),
        (build_choice(finish_reason="stop", error={"code": 429}), 3),
        (build_choice(finish_reason="insufficient_system_resource"), 3),
        (build_choice(finish_reason="abort"), 3),
        (build_choice(finish_reason="timeout"), 3),
        (build_choice(None, finish_reason="tool_calls"), 3),
        ([build_choice(finish_reason="stop"), build_choice("", finish_reason="network_error")], 3),
        (build_choice("", finish_reason=None), 3),
        ({"choices": []}, 3),
        ({"error": "upstream timed out"}, 3),
        ({"error": {"code": 400}}, 1),
        ({"error": {"code": 402}}, 1),
        ({"error": {"code": "context_length_exceeded"}}, 1),
        ({"error": {"code": 429, "type": "insufficient_quota"}}, 1),
        ({"object": "error", "code": 400}, 1),
        ([PARTIAL_CHUNK, build_choice(finish_reason="error"), build_choice("", finish_reason="stop"), "[DONE]"], 3),
        ([PARTIAL_CHUNK, {"error": {"code": 429}}], 3),
        ([PARTIAL_CHUNK], 3),
        ([build_choice(finish_reason="stop"), build_choice("", finish_reason="error")], 3),
        ([{"error": {"code": 401}}], 1),
        (["[DONE]"], 3),
    ],
)
async def test_error_with_status_200_fails_the_call(call_endpoint, model_server, payload, expected_call_count):
    model = model_server.add(lambda call: build_http_response(payload))

    with pytest.raises(CallError):
        await call_endpoint(model.build_endpoint())

    assert len(model.calls) == expected_call_count


@pytest.mark.parametrize(
    "fields", [{"status": "failed", "error": {"code": "server_error", "message": "x"}}, {"status": "cancelled"}]
)
@pytest.mark.parametrize("is_stream", [False, True])
async def test_failed_responses_object_is_retried_and_not_scored(call_endpoint, model_server, fields, is_stream):
    payload = replies.build_response_object(Reply(text="Pa")) | fields
    events = [{"type": "response.failed", "response": payload}]
    model = model_server.add(lambda call: build_http_response(events if is_stream else payload))

    with pytest.raises(CallError, match="reported an error"):
        await call_endpoint(model.build_endpoint(api="responses"))

    assert len(model.calls) == 3


@pytest.mark.parametrize(
    "build_fault",
    [
        lambda: build_error_response(402, **{"Retry-After": "0"}),
        lambda: web.json_response({"error": {"code": 429}}),
        lambda: build_http_response([{"type": "error", "error": {"type": "overloaded_error"}}]),
    ],
)
async def test_rate_limit_is_retried_more_often_than_a_server_error(call_endpoint, model_server, build_fault):
    model = model_server.add(lambda call: build_fault() if len(model.calls) <= 4 else "Paris")

    assert (await call_endpoint(model.build_endpoint())).message.content == "Paris"


async def test_402_without_retry_after_is_not_retried(call_endpoint, model_server):
    model = model_server.add(lambda call: build_error_response(402))

    with pytest.raises(CallError) as raised:
        await call_endpoint(model.build_endpoint())

    assert raised.value.kind is CallErrorKind.MISCONFIGURED
    assert len(model.calls) == 1


async def test_rate_limit_with_status_200_is_not_retried_with_side_effects(call_endpoint, model_server):
    model = model_server.add(lambda call: web.json_response({"error": {"code": 429}}))

    with pytest.raises(CallError):
        await call_endpoint(model.build_endpoint(side_effects=True))

    assert len(model.calls) == 1


@pytest.mark.parametrize("reason", ["MAX_TOKENS", "RECITATION", "content_filter: OTHER", "guardrail_intervened"])
async def test_native_finish_reason_marks_the_reply_as_truncated(call_endpoint, model_server, reason):
    model = model_server.add(lambda call: build_http_response(build_choice(finish_reason=reason)))

    response = await call_endpoint(model.build_endpoint())

    assert response.is_truncated


async def test_unfinished_reasoning_that_is_repeated_as_content_is_no_answer(call_endpoint, model_server):
    choice = {"message": {"content": "Paris?", "reasoning_content": "Paris?"}, "finish_reason": "length"}
    model = model_server.add(lambda call: build_http_response({"choices": [choice]}))

    response = await call_endpoint(model.build_endpoint())

    assert (response.message.content, response.message.reasoning_content) == ("", "Paris?")
