"""Chat completions whose answer is not plain `content`, with and without streaming."""

import pytest

from rematch_contracts.models.conversations import extract_tool_calls
from rematch_providers.errors import CallError
from tests.support.provider_replies import build_http_response

MENTION = "<think> tags hold a model's reasoning."


@pytest.fixture(params=[False, True], ids=["unstreamed", "streamed"])
def receive_reply(request, call_endpoint, model_server):
    async def call_model(message, deltas, finish_reason="stop", **settings):
        chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
        chunks += [{"choices": [{"finish_reason": finish_reason}]}, "[DONE]"]
        body = {"choices": [{"message": {"content": None} | message, "finish_reason": finish_reason}]}
        model = model_server.add(lambda call: build_http_response(chunks if request.param else body))
        return await call_endpoint(model.build_endpoint(stream=request.param, **settings))

    return call_model


@pytest.mark.parametrize("finish_reason", ["stop", None])
@pytest.mark.parametrize(
    "build_message",
    [lambda text: {"refusal": text}, lambda text: {"audio": {"id": "a", "data": "AA==", "transcript": text}}],
    ids=["refusal", "audio"],
)
async def test_refusal_or_transcript_is_the_answer(receive_reply, build_message, finish_reason):
    deltas = [{"content": ""}, build_message("I can"), build_message("not.")]

    response = await receive_reply(build_message("I cannot."), deltas, finish_reason)

    assert response.message.content == "I cannot."


async def test_audio_without_a_transcript_is_an_error(receive_reply):
    message = {"audio": {"data": "AA=="}}
    with pytest.raises(CallError, match="without a transcript"):
        await receive_reply(message, [message])


async def test_function_call_is_a_tool_call(receive_reply):
    fragments = [{"name": "find", "arguments": ""}, {"arguments": '{"id"'}, {"arguments": ": 7}"}]
    message = {"function_call": {"name": "find", "arguments": '{"id": 7}'}}

    response = await receive_reply(message, [{"function_call": fragment} for fragment in fragments], "function_call")

    [call] = extract_tool_calls(response.message)
    assert (call.name, call.arguments) == ("find", {"id": 7})


@pytest.mark.parametrize("text", [MENTION, f"Two facts:\n{MENTION}"])
async def test_complete_answer_may_start_with_a_mentioned_tag(receive_reply, text):
    response = await receive_reply({"content": text}, [{"content": text}])

    assert response.message.content == text
    assert not response.is_truncated


@pytest.mark.parametrize(
    ("text", "finish_reason", "parameters"),
    [
        (MENTION, "length", {}),
        (MENTION, None, {}),
        (MENTION, "stop", {"stop": ["Observation:"]}),
        ("<think>\nperhaps Paris", "stop", {}),
        ("<think> Perhaps Paris", "stop", {}),
    ],
)
async def test_unfinished_reasoning_is_not_the_answer(receive_reply, text, finish_reason, parameters):
    response = await receive_reply({"content": text}, [{"content": text}], finish_reason, parameters=parameters)

    assert response.message.content == ""
    assert response.is_truncated


async def test_refusal_in_the_responses_api_is_the_answer(call_endpoint, model_server):
    item = {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "I cannot."}]}
    model = model_server.add(lambda call: build_http_response({"status": "completed", "output": [item]}))

    response = await call_endpoint(model.build_endpoint(api="responses"))

    assert response.message.content == "I cannot."
