"""What is sent to a model: URLs, headers, returned reasoning, attachments and schemas."""

import pytest
from openai.types.responses import FunctionToolParam, ResponseInputItemParam
from pydantic import TypeAdapter, ValidationError

from rematch_contracts.models.conversations import Message
from rematch_contracts.models.providers import OpenAI
from rematch_providers.adapters.openai.routing import build_auth_headers, resolve_route
from tests.support import provider_replies as replies
from tests.support.provider_replies import Reply, build_http_response

AZURE = "https://shop.openai.azure.com"
DEPLOYMENT_URL = f"{AZURE}/openai/deployments/d/chat/completions?api-version=2024-10-21"
QUESTION = Message(role="user", content="Weather?")
TOOL_RESULT = Message(role="tool", tool_call_id="c0", content="Sunny")
TOOL_CALLS = [{"id": "c0", "type": "function", "function": {"name": "weather", "arguments": "{}"}}]
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
PDF_URL = "data:application/pdf;base64,JVBERg=="
ATTACHMENTS = [
    {"type": "text", "text": "Read."},
    {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
    {"type": "file", "file": {"file_data": PDF_URL, "filename": "a.pdf"}},
]


@pytest.mark.parametrize(
    ("base_url", "api", "expected_url"),
    [
        (DEPLOYMENT_URL, None, DEPLOYMENT_URL),
        (f"{AZURE}/openai/deployments/d?api-version=2024-10-21", None, DEPLOYMENT_URL),
        (f"{AZURE}/?api-version=2024-10-21", None, DEPLOYMENT_URL),
        (AZURE, None, f"{AZURE}/openai/v1/chat/completions"),
        (DEPLOYMENT_URL, "responses", f"{AZURE}/openai/v1/responses"),
        (f"{AZURE}/openai/responses?api-version=2025-04", None, f"{AZURE}/openai/responses?api-version=2025-04"),
        ("http://127.0.0.1/v1/chat/completions", None, "http://127.0.0.1/v1/chat/completions"),
        ("http://127.0.0.1/v1", "responses", "http://127.0.0.1/v1/responses"),
    ],
)
def test_request_url_is_derived_from_any_form_of_base_url(base_url, api, expected_url):
    assert resolve_route(base_url, "d", api).url == expected_url


@pytest.mark.parametrize(
    ("base_url", "api_key", "header_name", "expected_headers"),
    [
        (AZURE, "k", None, {"api-key": "k"}),
        (AZURE, "eyJ.token", None, {"Authorization": "Bearer eyJ.token"}),
        (AZURE, "k", "X-Key", {"X-Key": "k"}),
        ("http://127.0.0.1/openai/deployments/d", "k", None, {"api-key": "k", "Authorization": "Bearer k"}),
        ("http://127.0.0.1/v1", "k", None, {"Authorization": "Bearer k"}),
        (AZURE, None, None, {}),
    ],
)
def test_api_key_is_sent_in_the_header_that_the_endpoint_reads(base_url, api_key, header_name, expected_headers):
    assert build_auth_headers(resolve_route(base_url, "d", None), api_key, header_name) == expected_headers


@pytest.mark.parametrize("settings", [{"api_key_header": "Host"}, {"api": "responses", "parameters": {"input": "x"}}])
def test_settings_that_redirect_or_replace_the_request_are_rejected(settings):
    with pytest.raises(ValidationError, match="cannot"):
        OpenAI(base_url=AZURE, model="d", **settings)


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "", "reasoning_content": "Use the tool."},
        {"content": "", "reasoning_content": ""},
        {"content": "", "reasoning": "Use the tool."},
        {"content": "", "reasoning_details": [{"type": "reasoning.encrypted", "data": "opaque"}]},
        {"content": "<think>Use the tool.</think>"},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Use the tool."}]}]},
    ],
)
async def test_reasoning_returns_with_a_tool_result_in_its_original_form(call_endpoint, model_server, fields):
    message = {"role": "assistant", "tool_calls": TOOL_CALLS, **fields}
    model = model_server.add(message)
    response = await call_endpoint(model.build_endpoint(tools=TOOLS))
    checkpointed_message = Message.model_validate_json(response.message.to_canonical_json())

    await call_endpoint(model.build_endpoint(tools=TOOLS), [QUESTION, checkpointed_message, TOOL_RESULT])

    assert response.message.content == "" and not response.is_truncated
    assert model.calls[1].body["messages"][1] == message


async def test_reasoning_is_not_returned_without_tools(call_endpoint, model_server):
    model = model_server.add({"content": "<think>Hm.</think>Sunny", "reasoning_content": "Hm."})
    response = await call_endpoint(model.build_endpoint())

    await call_endpoint(model.build_endpoint(), [QUESTION, response.message, QUESTION])

    assert model.calls[1].body["messages"][1] == {"role": "assistant", "content": "Sunny"}


async def test_responses_request_has_valid_items_and_tools(call_endpoint, model_server):
    payload = replies.build_response_object(Reply(reasoning="Use the tool.", tool_arguments=[{"city": "Oslo"}]))
    model = model_server.add(lambda call: build_http_response(payload))
    config = model.build_endpoint(api="responses", tools=TOOLS, system="Be brief.")
    question = Message(role="user", content=ATTACHMENTS)
    response = await call_endpoint(config, [question])

    await call_endpoint(config, [question, response.message, TOOL_RESULT])

    body = model.calls[1].body
    parts = [
        {"type": "input_text", "text": "Read."},
        {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto"},
        {"type": "input_file", "file_data": PDF_URL, "filename": "a.pdf"},
    ]
    assert model.calls[1].path == "v1/responses"
    assert body["store"] is False
    assert body["tools"] == [{"type": "function", "name": "weather", "parameters": {"type": "object"}, "strict": False}]
    assert body["input"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": parts},
        *payload["output"],
        {"type": "function_call_output", "call_id": "c0", "output": "Sunny"},
    ]
    TypeAdapter(list[ResponseInputItemParam]).validate_python(body["input"])
    TypeAdapter(list[FunctionToolParam]).validate_python(body["tools"])


async def test_web_search_of_the_provider_is_listed_and_priced(call_endpoint, model_server):
    payload = replies.build_response_object(Reply(text="Paris", model="gpt-4o-mini"))
    for action in ({"type": "search", "query": "capital"}, {"type": "open_page"}):
        payload["output"].insert(0, {"type": "web_search_call", "id": "ws", "status": "completed", "action": action})
    model = model_server.add(lambda call: build_http_response(payload))

    response = await call_endpoint(model.build_endpoint(api="responses"))

    assert response.message.tool_calls is None
    assert [call.name for call in response.tool_calls] == ["web_search", "web_search"]
    assert response.cost == pytest.approx(0.00021 + 0.01)


async def test_anthropic_receives_a_file_as_a_document(call_endpoint, model_server):
    model = model_server.add(lambda call: build_http_response(replies.build_anthropic_message(Reply(text="Paris"))))

    await call_endpoint(
        {"anthropic": {"base_url": model.url, "model": "m"}}, [Message(role="user", content=ATTACHMENTS)]
    )

    assert model.calls[0].body["messages"][0]["content"][1:] == [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
        {
            "type": "document",
            "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERg=="},
            "title": "a.pdf",
        },
    ]


async def test_parameters_never_displace_the_schema(call_endpoint, model_server):
    schema, reply = {"type": "object"}, Reply(text="{}")
    payload = replies.build_chat_completion(reply) | replies.build_response_object(reply)
    model = model_server.add(lambda call: build_http_response(payload | replies.build_anthropic_message(reply)))
    settings = {"base_url": model.url, "model": "m"}

    for config in (
        {"openai": settings | {"parameters": {"response_format": {"type": "text"}}}},
        {"openai": settings | {"api": "responses", "parameters": {"text": {"verbosity": "low"}}}},
        {"anthropic": settings | {"parameters": {"output_config": {"effort": "low"}}}},
    ):
        await call_endpoint(config, schema=schema)

    chat_body, responses_body, anthropic_body = (call.body for call in model.calls)
    output_format = {"type": "json_schema", "schema": schema}
    assert chat_body["response_format"]["json_schema"]["schema"] == schema
    assert responses_body["text"] == {"verbosity": "low", "format": output_format | {"name": "answer", "strict": True}}
    assert anthropic_body["output_config"] == {"effort": "low", "format": output_format}
