"""The Haystack adapter: request bodies, result parsing and the OpenAPI cache."""

import asyncio
import json
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rematch_contracts.models.conversations import Document, Message, ToolCall
from rematch_contracts.models.providers import Haystack
from rematch_providers.adapters import haystack
from rematch_providers.endpoint_client import CACHE_TTL_SECONDS, EndpointClient
from rematch_providers.errors import CallError, CallErrorKind
from rematch_providers.exchange import PipelineRequest, PipelineResponse, RawResponse
from rematch_providers.transport import JobTransport
from rematch_runtime.jobs.job import Job
from rematch_runtime.sandbox.address_policy import AddressPolicy
from rematch_runtime.sandbox.confinement import Sandbox

TEXT, LIST, UNTYPED = {"type": "string"}, {"type": "array"}, {}
CHAT_MESSAGES = {"type": "array", "items": {"$ref": "#/components/schemas/ChatMessage"}}
CALL = {"tool_name": "find", "arguments": {"id": 7}, "id": None, "extra": None}


def build_endpoint(**fields):
    return Haystack(base_url="http://127.0.0.1:1416", name="p", **fields)


def build_request(*texts, **fields):
    roles = ("user", "assistant")
    return PipelineRequest(
        [Message(role=roles[turn % 2], content=text) for turn, text in enumerate(texts or ["now"])], "s", **fields
    )


SECOND_TURN = build_request("before", "old", "now")


def build_body(declared, pipeline_request=None, **fields):
    """In `declared`, a name that ends with `?` is an optional input."""
    required = {name for name in declared if not name.endswith("?")}
    schemas = {name.rstrip("?"): schema for name, schema in declared.items()}
    return haystack.build_body(
        build_endpoint(**fields), haystack.inputs.DeclaredInputs(schemas, required), pipeline_request or build_request()
    )


def build_openapi(*inputs, media_type="application/json", is_streaming=False):
    request = {"content": {media_type: {"schema": {"$ref": "#/components/schemas/pRunRequest"}}}}
    response = {} if is_streaming else {"content": {"application/json": {}}}
    route = {"post": {"requestBody": request, "responses": {"200": response}}}
    schemas = {"pRunRequest": {"properties": dict.fromkeys(inputs, TEXT), "required": inputs}}
    return json.dumps({"paths": {"/p/run": route}, "components": {"schemas": schemas}}).encode()


def parse_result(result, **fields):
    return haystack.parse_response(
        build_endpoint(**fields), RawResponse(json.dumps({"result": result}).encode(), 0.1), SECOND_TURN
    )


def build_meta(token_count, **extra_fields):
    return {"model": "m", "usage": {"prompt_tokens": token_count, "completion_tokens": 1}, **extra_fields}


def build_hayhooks_message(role, part, meta=None):
    return {"_role": role, "_content": [{"text": part} if isinstance(part, str) else part], "_meta": meta or {}}


def build_to_dict_message(role, part, meta=None):
    key = "text" if isinstance(part, str) else "tool_call_result" if role == "tool" else "tool_call"
    return {"role": role, "content": [{key: part}], "meta": meta or {}}


def build_reply(text, token_count=10, **extra_fields):
    return build_hayhooks_message("assistant", text, build_meta(token_count, **extra_fields))


def get_answer_text(response):
    return response.message.content if response.message else None


def list_input_tokens(response):
    return [usage.input_tokens if usage else None for usage in response.llm_calls]


@pytest.mark.parametrize(
    ("declared", "fields", "expected"),
    [
        ({"question": TEXT, "style?": TEXT}, {}, {"question": "now"}),
        ({"ticket": UNTYPED, "session_id": TEXT}, {}, {"ticket": "now", "session_id": "s"}),
        ({"ticket": TEXT, "shop": TEXT}, {"inputs": {"shop": "a"}}, {"ticket": "now", "shop": "a"}),
        ({"query?": TEXT, "ticket": TEXT}, {"query_input": "ticket"}, {"ticket": "now"}),
        ({"messages": LIST}, {}, {"messages": [{"role": "user", "content": "now"}]}),
        ({"messages": CHAT_MESSAGES}, {}, {"messages": [{"_role": "user", "_content": [{"text": "now"}]}]}),
        ({"messages": {"anyOf": [CHAT_MESSAGES, TEXT]}}, {}, {"messages": "now"}),
    ],
)
def test_a_pipeline_is_sent_only_what_it_declares(declared, fields, expected):
    assert build_body(declared, **fields) == expected


def test_history_contains_the_turns_before_the_request():
    earlier = [{"role": "user", "content": "before"}, {"role": "assistant", "content": "old"}]
    assert build_body({"query": TEXT, "history?": LIST}, SECOND_TURN) == {"query": "now", "history": earlier}


def test_a_guide_receives_the_variable_overrides_that_it_declares():
    request = build_request(
        variable_overrides={"conversation": ["c"], "source_user_messages": [], "query": "Decide.", "messages": []}
    )
    assert build_body({"conversation": UNTYPED}, request) == {"conversation": ["c"]}
    assert build_body({"query": TEXT, "messages": LIST}, request) == {"query": "Decide.", "messages": []}


@pytest.mark.parametrize(
    ("declared", "pipeline_request", "fields", "message"),
    [
        ({"query": TEXT}, build_request(inputs={"shop": 1}), {}, r"no input shop.*declares \[query\]"),
        ({"query": TEXT}, build_request(), {"query_input": "ticket"}, "no input ticket"),
        ({"a": TEXT, "b": TEXT}, build_request(), {}, "name it with query_input"),
        ({"query": TEXT}, SECOND_TURN, {}, "would not see the earlier turns"),
        ({"messages": TEXT}, SECOND_TURN, {}, "would not see the earlier turns"),
        (
            {"query": TEXT, "history?": {"anyOf": [TEXT, {"type": "null"}]}},
            SECOND_TURN,
            {},
            "would not see the earlier turns",
        ),
        ({"messages": LIST, "shop": TEXT}, build_request(), {}, "needs the input shop"),
        ({"messages": LIST}, build_request(inputs={"messages": []}), {}, "remove it from inputs"),
    ],
)
def test_an_input_mismatch_is_a_configuration_error(declared, pipeline_request, fields, message):
    with pytest.raises(CallError, match=message) as raised:
        build_body(declared, pipeline_request, **fields)
    assert raised.value.kind is CallErrorKind.MISCONFIGURED


@pytest.mark.parametrize(
    ("document", "name", "message"),
    [
        (build_openapi("query"), "q", r"no pipeline q: set name to one of \[p\]"),
        (build_openapi("files", media_type="multipart/form-data"), "p", "takes files"),
        (build_openapi("query", is_streaming=True), "p", "answers with a stream"),
        (b"<html>", "p", "set base_url"),
        (b"[]", "p", "set base_url"),
    ],
)
def test_a_pipeline_that_cannot_be_called_is_misconfigured(document, name, message):
    with pytest.raises(CallError, match=message) as raised:
        haystack.parse_declared_inputs(document, name)
    assert raised.value.kind is CallErrorKind.MISCONFIGURED


@pytest.mark.parametrize(
    ("result", "text", "input_tokens"),
    [
        ("plain", "plain", [None]),
        (4, "4", [None]),
        ({"role": "assistant", "answer": "a", "tool_calls": [CALL], **build_meta(3)}, "a", [3]),
        (
            [{"role": "assistant", "tool_calls": ["f"]}, {"role": "tool", "content": [{"origin": "f", "result": "r"}]}],
            "r",
            [None],
        ),
        ({"answer": "a", **build_meta(3)}, "a", [3]),
        ({"rewriter": {"replies": [build_reply("query", 1)]}, "llm": {"replies": [build_reply("a", 2)]}}, "a", [1, 2]),
        ({"rewriter": {"replies": [build_reply("query", 1)]}, "llm": {"replies": []}}, None, [1]),
        ({"llm": {"replies": [build_reply("a", index=0), build_reply("b", index=1)]}}, "a", [10]),
        ({"llm": {"replies": ["a"], "meta": [build_meta(3)]}}, "a", [3]),
        ({"llm": {"replies": [build_hayhooks_message("assistant", "a", {"model": "m", "usage": None})]}}, "a", [None]),
        (
            {
                "b": {
                    "answers": [{"data": "a", "query": "q", "meta": build_meta(10, all_messages=[build_reply("A: a")])}]
                }
            },
            "a",
            [10],
        ),
        ({"last_message": build_reply("a"), "token_usage": build_meta(30)["usage"]}, "a", [30]),
        (
            {
                "history": [build_hayhooks_message("user", "before"), build_reply("old", 1)],
                "reply": build_reply("a", 2),
            },
            "a",
            [2],
        ),
        (
            [
                build_hayhooks_message("user", "Q: now"),
                build_reply("draft", 1),
                build_hayhooks_message("user", "Shorter."),
                build_reply("a", 2),
            ],
            "a",
            [1, 2],
        ),
        (
            {
                "messages": [
                    build_hayhooks_message("user", "before"),
                    build_reply("old"),
                    build_hayhooks_message("user", "now"),
                ]
            },
            None,
            [None],
        ),
        ({"retriever": {"documents": [{"content": "c", "meta": {"answer": "a", **build_meta(3)}}]}}, None, [None]),
        (json.loads('{"result":' * 100 + "{}" + "}" * 100), None, [None]),
        (None, None, [None]),
    ],
)
def test_the_answer_is_extracted_and_each_model_call_counted_once(result, text, input_tokens):
    response = parse_result(result)
    assert get_answer_text(response) == text
    assert list_input_tokens(response) == input_tokens
    assert response.output == {"result": result}


@pytest.mark.parametrize("build_message", [build_hayhooks_message, build_to_dict_message])
def test_only_the_current_turn_counts_toward_an_agents_tool_calls_and_usage(build_message):
    def build_tool_step(result):
        return [
            build_message("assistant", CALL, build_meta(10)),
            build_message("tool", {"result": result, "origin": CALL}),
        ]

    last = build_message("assistant", "done", build_meta(20))
    messages = [
        build_message("user", "before"),
        *build_tool_step("old"),
        last,
        build_message("user", "now"),
        *build_tool_step("a"),
        *build_tool_step("b"),
        last,
    ]
    response = parse_result(
        {"agent": {"messages": messages, "token_usage": build_meta(40)["usage"], "last_message": last}}
    )

    assert response.message == Message(role="assistant", content="done")
    assert list_input_tokens(response) == [10, 10, 20]
    assert response.tool_calls == [ToolCall(name="find", arguments={"id": 7}, result=result) for result in "ab"]


@pytest.mark.parametrize("path", [None, "agent.last_message", "agent.messages"])
@pytest.mark.parametrize(
    ("reason", "text"),
    [("find", "found"), ("log", "logged"), ("max_agent_steps", None), ("token_budget_exceeded", None)],
)
def test_the_answer_is_the_result_of_the_agents_exit_tool(path, reason, text):
    find_result = build_hayhooks_message("tool", {"result": [{"text": "found"}], "origin": CALL})
    log_result = build_hayhooks_message("tool", {"result": "logged", "origin": CALL | {"tool_name": "log"}})
    response = parse_result(
        {"agent": {"messages": [find_result, log_result], "last_message": log_result, "exit_reason": reason}},
        answer=path,
    )
    assert get_answer_text(response) == text
    assert len(response.tool_calls) == 2


@pytest.mark.parametrize(("reason", "is_truncated"), [("stop", False), ("length", True), ("content_filter", True)])
def test_the_finish_reason_marks_even_an_empty_reply_as_truncated(reason, is_truncated):
    response = parse_result({"llm": {"replies": [build_reply("", finish_reason=reason) | {"_content": []}]}})
    assert response.message.content == ""
    assert response.is_truncated is is_truncated


def test_documents_are_deduplicated():
    first, second = {"id": "1", "content": "a", "score": 2, "meta": {"page": 1}}, {"id": "2", "content": "b"}
    second |= {"page": 2, "embedding": [0.5]}
    answers = [{"data": "a", "query": "q", "document": document} for document in (first, second)]
    response = parse_result({"retriever": {"documents": [first]}, "reader": {"answers": answers}})
    assert response.documents == [
        Document(id="1", content="a", score=2, metadata={"page": 1}),
        Document(id="2", content="b", metadata={"page": 2}),
    ]


@pytest.mark.parametrize(("path", "text"), [("first.replies", "a"), ("form", '{"total": 3}'), ("absent", None)])
def test_the_answer_path_selects_the_answer(path, text):
    response = parse_result(
        {"first": {"replies": [build_reply("a")]}, "form": {"total": 3}, "answer": "b"}, answer=path
    )
    assert get_answer_text(response) == text


@pytest.mark.parametrize("output", [[build_hayhooks_message("user", "now")], [{"data": None, "query": "now"}]])
def test_a_path_to_messages_or_answers_without_a_reply_gives_no_answer(output):
    assert parse_result({"last": output}, answer="last").message is None


def test_a_hook_message_that_contains_the_request_text_does_not_exclude_earlier_calls():
    roles_and_texts = [("user", "no"), ("assistant", "first"), ("user", "That is not enough."), ("assistant", "second")]
    messages = [{"role": role, "content": text, "meta": build_meta(len(text))} for role, text in roles_and_texts]

    response = haystack.parse_response(
        build_endpoint(), RawResponse(json.dumps({"result": messages}).encode(), 0.1), build_request("no")
    )

    assert response.message.content == "second"
    assert list_input_tokens(response) == [5, 6]


@pytest.mark.parametrize("text", [{}, {"content": "Let me look."}])
def test_tool_calls_and_results_are_parsed_from_openai_messages(text):
    call = {"id": "c", "type": "function", "function": {"name": "find", "arguments": '{"id": 7}'}}
    messages = [
        {"role": "user", "content": "now"},
        {"role": "assistant", "tool_calls": [call], **text},
        {"role": "tool", "tool_call_id": "c", "content": "found"},
        {"role": "assistant", "content": "done"},
    ]
    response = parse_result({"messages": messages})
    assert response.message.content == "done"
    assert response.tool_calls == [ToolCall(id="c", name="find", arguments={"id": 7}, result="found")]


FIELD_NAMES_AND_VALUES = (
    "result answer answers replies messages last_message role _role content _content text meta usage token_usage "
    "prompt_tokens completion_tokens model index tool_name tool_call tool_calls origin arguments data query "
    "tool_call_id documents document score id exit_reason user assistant tool now before"
)
WORDS = st.sampled_from(FIELD_NAMES_AND_VALUES.split())
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | WORDS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(WORDS, inner, max_size=4)
        | st.builds(build_hayhooks_message, st.sampled_from(["user", "assistant", "tool"]), inner, inner)
    ),
    max_leaves=20,
)


@settings(max_examples=300)
@given(JSON, st.sampled_from([None, "@", "answers[0]", "length(answer)"]))
def test_any_json_returns_a_response_or_raises_call_error(result, path):
    with suppress(CallError):
        assert isinstance(parse_result(result, answer=path), PipelineResponse)


@pytest.fixture
async def server():
    """A mock Hayhooks server. Each item of `errors[method]` fails one request with that method."""
    client = EndpointClient(AddressPolicy(), Sandbox("refuse"))
    state = SimpleNamespace(client=client, inputs=["query"], errors={"GET": [], "POST": []}, methods=[])

    async def send_request(request, timeout):
        method = "POST" if request.body else "GET"
        state.methods.append(method)
        await asyncio.sleep(0)
        if state.errors[method]:
            raise CallError("injected failure", state.errors[method].pop(), retry_after=0)
        return RawResponse(b'{"result": "a"}' if request.body else build_openapi(*state.inputs), 0.1)

    def call_pipeline():
        job = Job("job", "workspace", "concurrency-key", b"", 0, on_throttled=lambda *_: None, save_checkpoint=None)
        return haystack.call_endpoint(build_endpoint(), JobTransport(client, job), build_request())

    client.send_request = send_request
    state.call_pipeline = call_pipeline
    yield state
    await client.close()


async def test_concurrent_calls_share_one_openapi_request_even_if_the_first_is_cancelled(server):
    first_task, *other_tasks = [asyncio.create_task(server.call_pipeline()) for _ in range(4)]
    await asyncio.sleep(0)
    first_task.cancel()
    await asyncio.gather(*other_tasks)
    assert server.methods == ["GET", "POST", "POST", "POST"]


async def test_the_openapi_document_is_cached_until_its_ttl_expires(server):
    await server.call_pipeline()
    await server.call_pipeline()
    server.client._cached_requests.expire(time.monotonic() + CACHE_TTL_SECONDS)
    await server.call_pipeline()
    assert server.methods == ["GET", "POST", "POST", "GET", "POST"]


async def test_failed_get_and_post_requests_are_retried(server):
    server.errors = {"GET": [CallErrorKind.SERVER_ERROR] * 2, "POST": [CallErrorKind.SERVER_ERROR]}
    assert (await server.call_pipeline()).message.content == "a"


async def test_a_request_to_a_stateful_pipeline_is_not_retried(server):
    server.inputs = ["query", "session_id"]
    server.errors["POST"] = [CallErrorKind.SERVER_ERROR]
    with pytest.raises(CallError):
        await server.call_pipeline()
    assert server.methods == ["GET", "POST"]
