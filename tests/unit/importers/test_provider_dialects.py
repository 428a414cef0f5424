"""Responses items, Gemini contents, Bedrock Converse, LangChain and AI SDK messages, and logs of requests."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rematch_contracts.models.conversations import TestCase
from rematch_contracts.models.imports import ImportOptions
from rematch_importers.dataset_reader import DatasetReader
from rematch_importers.errors import InvalidFileError
from rematch_importers.exporters import write_test_cases

ARGUMENTS = {"orderId": 7}
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string", "maxLength": 4}}}
TOOL = {"type": "function", "function": {"name": "find", "parameters": SCHEMA}}
REQUEST = {"role": "user", "content": "Where?"}
REPLY = {"role": "assistant", "content": "In Leeds."}
CALL = {"id": "call_1", "type": "function", "function": {"name": "find", "arguments": json.dumps(ARGUMENTS)}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    REQUEST,
    {"role": "assistant", "tool_calls": [CALL], "reasoning_content": "Look it up."},
    {"role": "tool", "content": '{"city": "Leeds"}', "tool_call_id": "call_1"},
    REPLY,
]
RESULT = {"city": "Leeds"}
LANGCHAIN_MESSAGES = [
    ("System", {"content": "Be brief."}),
    ("Human", {"content": "Where?"}),
    (
        "AI",
        {
            "content": [
                {"type": "thinking", "thinking": "Look it up.", "signature": "s"},
                {"type": "tool_use", "id": "call_1", "name": "find", "input": ARGUMENTS},
            ],
            "tool_calls": [{"name": "find", "args": ARGUMENTS, "id": "call_1", "type": "tool_call"}],
        },
    ),
    ("Tool", {"content": json.dumps(RESULT), "tool_call_id": "call_1", "name": "find"}),
    ("AI", {"content": "In Leeds.", "additional_kwargs": {}, "tool_calls": []}),
]
OUTPUT_MESSAGE = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "In Leeds."}]}
GEMINI_REPLY = {"role": "model", "parts": [{"text": "In "}, {"text": "Leeds."}]}
BEDROCK_REPLY = {"role": "assistant", "content": [{"text": "In Leeds."}]}


def build_reasoning_item(text):
    return {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": text}]}


def build_gemini_record(system_key, call_key, result_key, tool):
    return {
        system_key: {"parts": [{"text": "Be brief."}]},
        "tools": [tool],
        "contents": [
            {"parts": [{"text": "Where?", call_key: None}]},
            {
                "role": "model",
                "parts": [{"text": "Look it up.", "thought": True}, {call_key: {"name": "find", "args": ARGUMENTS}}],
            },
            {"role": "user", "parts": [{result_key: {"name": "find", "response": RESULT}}]},
            GEMINI_REPLY,
        ],
    }


def build_gemini_tool(declarations_key, length_key):
    schema = {"type": "OBJECT", "properties": {"order_id": {"type": "STRING", length_key: 4, "enum": None}}}
    return {declarations_key: [{"name": "find", "parameters": schema}]}


def build_langchain_record(serialize):
    return {"tools": [TOOL], "messages": [serialize(name, fields) for name, fields in LANGCHAIN_MESSAGES]}


RECORDS = [
    (
        "OpenAI Responses",
        {
            "instructions": "Be brief.",
            "tools": [{"type": "function", "name": "find", "parameters": SCHEMA}],
            "input": [
                {"role": "user", "content": [{"type": "input_text", "text": "Where?"}]},
                build_reasoning_item("Look it up."),
                {"type": "function_call", "id": "fc", "call_id": "call_1", **CALL["function"]},
                {"type": "function_call_output", "call_id": "call_1", "output": json.dumps(RESULT)},
                OUTPUT_MESSAGE,
            ],
        },
    ),
    (
        "Gemini contents",
        build_gemini_record(
            "systemInstruction",
            "functionCall",
            "functionResponse",
            build_gemini_tool("functionDeclarations", "maxLength"),
        ),
    ),
    (
        "Gemini contents",
        build_gemini_record(
            "system_instruction",
            "function_call",
            "function_response",
            build_gemini_tool("function_declarations", "max_length"),
        ),
    ),
    (
        "Bedrock Converse",
        {
            "system": [{"text": "Be brief."}, {"cachePoint": {"type": "default"}}],
            "toolConfig": {"tools": [{"toolSpec": {"name": "find", "inputSchema": {"json": SCHEMA}}}]},
            "messages": [
                {"role": "user", "content": [{"text": "Where?"}]},
                {
                    "role": "assistant",
                    "content": [
                        {"reasoningContent": {"reasoningText": {"text": "Look it up.", "signature": "s"}}},
                        {"toolUse": {"toolUseId": "call_1", "name": "find", "input": ARGUMENTS}},
                    ],
                },
                {"role": "user", "content": [{"toolResult": {"toolUseId": "call_1", "content": [{"json": RESULT}]}}]},
                BEDROCK_REPLY,
            ],
        },
    ),
    ("LangChain messages", build_langchain_record(lambda name, fields: fields | {"type": name.lower()})),
    ("LangChain messages", build_langchain_record(lambda name, fields: {"type": name.lower(), "data": fields})),
    (
        "LangChain messages",
        build_langchain_record(
            lambda name, fields: {
                "lc": 1,
                "type": "constructor",
                "id": ["langchain", f"{name}Message"],
                "kwargs": fields,
            }
        ),
    ),
    (
        "AI SDK messages",
        {
            "system": "Be brief.",
            "tools": [{"name": "find", "input_schema": SCHEMA}],
            "messages": [
                REQUEST,
                {
                    "role": "assistant",
                    "content": [
                        {"type": "reasoning", "text": "Look it up."},
                        {"type": "tool-call", "toolCallId": "call_1", "toolName": "find", "input": ARGUMENTS},
                    ],
                },
                {
                    "role": "tool",
                    "content": [
                        {"type": "tool-result", "toolCallId": "call_1", "output": {"type": "json", "value": RESULT}}
                    ],
                },
                REPLY,
            ],
        },
    ),
]
USAGE = {"input_tokens": 9, "output_tokens": 2}
CHAT_COMPLETION = {"choices": [{"message": REPLY}], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}
RESPONSE_ITEMS = [{"type": "web_search_call", "id": "ws", "action": {"query": "order"}}, OUTPUT_MESSAGE]
RESPONSE = {"object": "response", "output": RESPONSE_ITEMS, "usage": USAGE}
GEMINI_RESPONSE = {
    "candidates": [{"content": GEMINI_REPLY}],
    "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 1, "thoughtsTokenCount": 1, "totalTokenCount": 11},
}
LOGGED_REQUEST = {"model": "m", "messages": [REQUEST]}
LOGS = [
    *(
        {"request": LOGGED_REQUEST, "response": response}
        for response in (
            CHAT_COMPLETION,
            json.dumps(CHAT_COMPLETION),
            {"status_code": 200, "body": CHAT_COMPLETION},
            RESPONSE,
            GEMINI_RESPONSE,
            {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "text", "text": "In Leeds."}],
                "usage": USAGE,
            },
            {
                "output": {"message": BEDROCK_REPLY},
                "usage": {"inputTokens": 4, "cacheReadInputTokens": 5, "outputTokens": 2},
            },
            {"message": REPLY, "prompt_eval_count": 9, "eval_count": 2},
            {"generations": [[{"message": {"type": "ai", "content": "In Leeds.", "usage_metadata": USAGE}}]]},
        )
    ),
    {"request": {"model": "m", "input": "Where?"}, "response": RESPONSE},
    {"model": "m", "contents": "Where?", "response": GEMINI_RESPONSE},
    LOGGED_REQUEST | CHAT_COMPLETION,
    {"data": {"request": LOGGED_REQUEST, "response": CHAT_COMPLETION}},
    {"input": {"inputBodyJson": LOGGED_REQUEST}, "output": {"outputBodyJson": CHAT_COMPLETION}},
    LOGGED_REQUEST | {"response": "In Leeds.", "usage": USAGE},
    LOGGED_REQUEST | {"output": {"answer": "In Leeds."}, "usage": USAGE},
    {"model": "m", "input": [REQUEST], "output": RESPONSE_ITEMS, "usage": USAGE},
    {"model": "m", "prompt": [REQUEST], "completion": [REPLY], "usage": USAGE},
    {"model": "m", "messages": [REQUEST, REPLY], "usage": USAGE},
    {"model": "m", "messages": [REQUEST, REPLY], "response": CHAT_COMPLETION},
    {"inputs": {"model": "m", "messages": [[REQUEST]]}, "outputs": CHAT_COMPLETION},
]


def create_reader(directory, record):
    (directory / "log.jsonl").write_text(json.dumps(record))
    return DatasetReader(directory / "log.jsonl")


def read_case(directory, record):
    [case] = create_reader(directory, record)
    return case


def dump_messages(case):
    return [message.model_dump(exclude_none=True) for message in case.messages]


@pytest.mark.parametrize(("format_name", "record"), RECORDS)
def test_all_dialects_yield_the_same_messages_and_tools(tmp_path, format_name, record):
    [case] = reader = create_reader(tmp_path, record)

    assert dump_messages(case) == MESSAGES
    assert case.tools == [TOOL]
    assert reader.summary.format == format_name
    assert reader.summary.user_turns == 1
    assert reader.summary.tool_calls == 1


@pytest.mark.parametrize("record", LOGS)
def test_logged_reply_and_usage_are_read(tmp_path, record):
    case = read_case(tmp_path, record)

    [turn] = case.get_recording().turns
    [call] = turn.llm_calls
    assert turn.request == "Where?"
    assert turn.reply == "In Leeds."
    assert call.model_dump(include={"model", *USAGE}) == {"model": "m", **USAGE}


@pytest.mark.parametrize("earlier_input", [[], [{"role": "user", "content": "Hi"}, REPLY | {"content": "Hello."}]])
@pytest.mark.parametrize("earlier_output", [[], [["human", "Hi"], ["ai", "Hello."]]])
def test_history_that_the_output_repeats_is_read_once(tmp_path, earlier_input, earlier_output):
    output = [
        {"type": kind, "content": text} for kind, text in [*earlier_output, ("human", "Where?"), ("ai", "In Leeds.")]
    ]
    record = {"input": {"messages": [MESSAGES[0], *earlier_input, REQUEST]}, "output": {"messages": output}}

    earlier_texts = ["Hi", "Hello."] if earlier_input or earlier_output else []
    texts = [message.content for message in read_case(tmp_path, record).messages]
    assert texts == ["Be brief.", *earlier_texts, "Where?", "In Leeds."]


def test_fields_beside_the_reply_and_failed_responses_stay_in_metadata(tmp_path):
    case = read_case(tmp_path, {"messages": [REQUEST], "output": {"answer": "In Leeds.", "sources": ["a"]}})
    assert case.metadata == {"output_fields": {"sources": ["a"]}}

    case = read_case(tmp_path, {"messages": [REQUEST], "response": {"error": {"message": "Overloaded"}}})
    assert dump_messages(case) == [REQUEST]
    assert case.metadata == {"response": {"error": {"message": "Overloaded"}}}


@pytest.mark.parametrize(
    ("record", "expected_error"),
    [
        ({"messages": [REQUEST], "response": {"city": "Leeds"}}, "response: no reply was found in .* keys city"),
        ({"messages": [REQUEST, {"role": "assistant", "text": "In Leeds."}]}, r"messages\[1\]: text is not a field"),
        ({"messages": [REQUEST, REPLY | {"toolCalls": [CALL]}]}, r"messages\[1\]: toolCalls is not a field"),
        ({"messages": [REQUEST, REPLY | {"content": [{"type": "tool-find"}]}]}, "type 'tool-find' is not supported"),
        ({"input": [REQUEST, {"type": "item_reference", "id": "m"}]}, "'item_reference' has no readable content"),
        ({"contents": [{"role": "user", "parts": [{"hologram": 1}]}]}, "a Gemini part with hologram"),
    ],
)
def test_content_that_cannot_be_read_is_named_in_an_error(tmp_path, record, expected_error):
    with pytest.raises(InvalidFileError, match=expected_error):
        read_case(tmp_path, record)


@pytest.mark.parametrize(
    "reply",
    [
        {"content": "<think>Not York.</think>In Leeds."},
        {"content": "In Leeds.", "reasoning": "Not York."},
        {"content": "In Leeds.", "reasoning_details": [{"type": "reasoning.text", "text": "Not York."}]},
        {"content": [{"type": "reasoning", "text": "Not York."}, {"type": "text", "text": "In Leeds."}]},
        {"content": [{"type": "thinking", "thinking": [{"text": "Not York."}]}, {"type": "text", "text": "In Leeds."}]},
        {"parts": [{"text": "Not York.", "thought": True}, {"text": "In Leeds."}]},
    ],
)
@pytest.mark.parametrize("key", ["messages", "chat"])
def test_reasoning_is_kept_apart_from_the_reply(tmp_path, key, reply):
    [turn] = read_case(tmp_path, {key: [REQUEST, {"role": "assistant", **reply}]}).get_recording().turns

    assert turn.reply == "In Leeds."
    assert turn.reasoning == "Not York."


def test_tool_call_drafted_in_reasoning_is_not_a_call(tmp_path):
    value = '<think><tool_call>{"name": "find"}</tool_call></think>In Leeds.'
    case = read_case(
        tmp_path, {"conversations": [{"from": "human", "value": "Where?"}, {"from": "gpt", "value": value}]}
    )

    [turn] = case.get_recording().turns
    assert turn.tool_calls == []
    assert turn.reply == "In Leeds."


IMAGE_URL, PDF_URL = "data:image/png;base64,//79", "data:application/pdf;base64,AA=="


@pytest.mark.parametrize(
    "fields",
    [
        {
            "content": [
                {"type": "input_image", "image_url": IMAGE_URL},
                {"type": "input_file", "file_data": PDF_URL, "filename": "file.pdf"},
            ]
        },
        {
            "parts": [
                {"inline_data": {"mime_type": "image/png", "data": "__79"}},
                {"inlineData": {"mimeType": "application/pdf", "data": "AA=="}},
            ]
        },
        {
            "content": [
                {"image": {"format": "png", "source": {"bytes": "//79"}}},
                {"document": {"format": "pdf", "name": "file", "source": {"bytes": "AA=="}}},
            ]
        },
        {
            "content": [
                {"type": "image", "base64": "//79", "mime_type": "image/png"},
                {"type": "file", "base64": "AA==", "mime_type": "application/pdf"},
            ]
        },
        {
            "content": [
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "//79"}},
                {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AA=="}},
            ]
        },
    ],
    ids=["responses", "gemini", "bedrock", "langchain", "anthropic"],
)
def test_images_and_files_become_standard_parts(tmp_path, fields):
    assert read_case(tmp_path, {"messages": [{"role": "user", **fields}]}).messages[0].content == [
        {"type": "image_url", "image_url": {"url": IMAGE_URL}},
        {"type": "file", "file": {"file_data": PDF_URL, "filename": "file.pdf"}},
    ]


def test_results_without_ids_are_matched_to_calls_by_tool_name(tmp_path):
    calls = [{"functionCall": {"name": name}} for name in ("find", "price")]
    results = [{"functionResponse": {"name": name, "response": {"from": name}}} for name in ("price", "find")]
    contents = [{"parts": ["Where?"]}, {"role": "model", "parts": calls}, {"role": "user", "parts": results}]

    [turn] = read_case(tmp_path, {"contents": contents}).get_recording().turns

    assert {call.name: json.loads(call.result)["from"] for call in turn.tool_calls} == {
        "find": "find",
        "price": "price",
    }


def test_parallel_function_call_items_are_one_message(tmp_path):
    calls = [{"type": "function_call", "call_id": call_id, "name": "find", "arguments": "{}"} for call_id in "ab"]

    _, message = read_case(tmp_path, {"input": [REQUEST, *calls]}).messages

    assert [call.id for call in message.tool_calls] == ["a", "b"]


def test_reply_column_selects_a_field_of_an_unknown_response(tmp_path):
    (tmp_path / "log.jsonl").write_text(json.dumps({"messages": [REQUEST], "response": {"city": "Leeds", "ms": 4}}))

    [case] = DatasetReader(tmp_path / "log.jsonl", ImportOptions(reply_column="response.city"))

    assert case.get_recording().turns[0].reply == "Leeds"


def test_request_whose_history_is_on_the_server_is_skipped(tmp_path):
    (tmp_path / "log.jsonl").write_text(
        "\n".join(json.dumps({"input": [REQUEST], "previous_response_id": value}) for value in (None, "resp_1"))
    )
    reader = DatasetReader(tmp_path / "log.jsonl")

    assert len(list(reader)) == 1
    assert reader.summary.skipped_because == ["line 2: its earlier turns are only at previous_response_id"]


def test_refusal_is_the_recorded_reply(tmp_path):
    case = read_case(tmp_path, {"messages": [REQUEST, {"role": "assistant", "content": None, "refusal": "I cannot."}]})

    assert case.get_recording().turns[0].reply == "I cannot."


def test_tools_survive_an_export_and_are_hashed_only_if_present(tmp_path):
    case = read_case(tmp_path, {"messages": [REQUEST], "tools": [TOOL]})
    write_test_cases([case], tmp_path / "export.jsonl", "jsonl")

    assert list(DatasetReader(tmp_path / "export.jsonl")) == [case]
    assert json.loads(case.to_canonical_json())["tools"] == [TOOL]
    assert b"tools" not in TestCase(id="a", messages=[REQUEST]).to_canonical_json()


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    st.sampled_from([record for _, record in RECORDS] + LOGS),
    st.randoms(use_true_random=False),
    st.sampled_from([None, 1, True, "", "text", [], [1], [[]], [{}], [None], {}, {"type": []}, {"role": {}}]),
)
def test_arbitrary_field_values_raise_only_invalid_file_error(tmp_path_factory, sample, random, value):
    container = record = json.loads(json.dumps(sample))
    while True:
        key = random.choice(list(container) if isinstance(container, dict) else range(len(container)))
        if not (container[key] and isinstance(container[key], dict | list)) or random.random() < 0.15:
            break
        container = container[key]
    container[key] = value

    with contextlib.suppress(InvalidFileError):
        list(create_reader(tmp_path_factory.getbasetemp(), record))
