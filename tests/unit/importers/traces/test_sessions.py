"""Conversations reconstructed from spans that the real OpenTelemetry SDK emits."""

import json
import random
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode, use_span

from rematch_contracts.models.conversations import Span, TestCase
from rematch_importers import traces
from rematch_importers.dataset_reader import DatasetReader
from rematch_importers.errors import SkippedRecord

AGENT = {"gen_ai.operation.name": "invoke_agent"}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "track"}
CALL = {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "track", "arguments": {"order": 7}}]}
RESULT = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "shipped"}]}
TOOL_TURN = [
    {"user": "Where is it?"},
    {"tool": "track", "arguments": {"order": 7}, "result": "shipped"},
    {"assistant": "On its way."},
]


class Tokens(NamedTuple):
    input: int
    output: int


class TracedApplication:
    def __init__(self):
        self.exporter = InMemorySpanExporter()
        resource = Resource({"service.name": "shop", "service.version": "2.1"})
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = provider.get_tracer("shop")
        self.clock = count(1_700_000_000 * 10**9, 10**9)

    @contextmanager
    def start_span(self, name, attributes=None):
        span = self.tracer.start_span(name, attributes=attributes, start_time=next(self.clock))
        with use_span(span):
            yield span
        span.end(next(self.clock))

    def record_span(self, name, attributes):
        with self.start_span(name, attributes):
            pass

    def record_chat(self, inputs, reply, token_counts=(10, 1), extra_attributes=None):
        self.record_span("chat", build_chat_attributes(inputs, reply, token_counts) | (extra_attributes or {}))

    def build_request(self):
        return encode_spans(self.exporter.get_finished_spans())

    def parse_spans(self):
        return traces.parse_otlp_request(self.build_request().SerializeToString(), protobuf=True).spans

    def build_case(self):
        return traces.build_test_case("s1", self.parse_spans())


@pytest.fixture
def app():
    return TracedApplication()


def build_message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def build_chat_attributes(inputs, reply, token_counts=(10, 1)):
    inputs = [build_message("user", inputs)] if isinstance(inputs, str) else inputs
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "small",
        "gen_ai.input.messages": json.dumps(inputs),
        "gen_ai.output.messages": json.dumps([build_message("assistant", reply) if isinstance(reply, str) else reply]),
    } | build_usage_attributes(*token_counts)


def build_usage_attributes(input_tokens, output_tokens):
    return {"gen_ai.usage.input_tokens": input_tokens, "gen_ai.usage.output_tokens": output_tokens}


def summarize_conversation(case):
    entries = []
    for turn in case.get_recording().turns:
        entries.append({"user": turn.request})
        entries += [{"tool": call.name, "arguments": call.arguments, "result": call.result} for call in turn.tool_calls]
        entries.append({"assistant": turn.reply})
    return entries


def list_token_counts(case):
    return [
        [Tokens(call.input_tokens, call.output_tokens) if call else None for call in turn.llm_calls]
        for turn in case.turn_facts
    ]


def record_three_turns(app):
    history = [build_message("system", "Be brief."), build_message("user", "Where is it?")]
    with app.start_span("agent", AGENT | build_usage_attributes(30, 3) | {"gen_ai.conversation.id": "s1"}):
        app.record_chat(history, CALL)
        app.record_span("track", TOOL | {"gen_ai.tool.call.id": "c1", "gen_ai.tool.call.result": "shipped"})
        history += [CALL, RESULT]
        app.record_chat(history, "On its way.", (20, 2))
    for previous_reply, reply in (("On its way.", "Sure?"), ("Sure?", "Done.")):
        history += [build_message("assistant", previous_reply), build_message("user", "yes")]
        with app.start_span("agent", AGENT | {"session.id": "s1"}):
            app.record_chat(history, reply, (30, 3))


THREE_TURNS = [*TOOL_TURN, {"user": "yes"}, {"assistant": "Sure?"}, {"user": "yes"}, {"assistant": "Done."}]


def test_session_is_one_conversation_without_duplicated_history(app):
    record_three_turns(app)
    case = app.build_case()
    assert summarize_conversation(case) == THREE_TURNS
    assert [message.role for message in case.messages[:5]] == ["system", "user", "assistant", "tool", "assistant"]
    assert list_token_counts(case) == [
        [Tokens(input=10, output=1), Tokens(input=20, output=2)],
        [Tokens(input=30, output=3)],
        [Tokens(input=30, output=3)],
    ]
    assert [turn.duration for turn in case.turn_facts] == [5, 1, 1]
    assert len({turn.trace_id for turn in case.turn_facts}) == 3
    assert case.source.pipeline == "shop"
    assert case.source.version == "2.1"
    assert case.source.started_at.year == 2023


def test_protobuf_json_and_console_exports_yield_the_same_conversation(app):
    record_three_turns(app)
    exported = MessageToDict(app.build_request())
    console = [json.loads(span.to_json()) for span in app.exporter.get_finished_spans()]
    assert traces.parse_otlp_request(json.dumps(exported).encode(), protobuf=False).spans == app.parse_spans()
    for records in ([exported], [{"batches": exported["resourceSpans"]}], console):
        assert traces.is_trace_record(records[0])
        assert list(traces.read_test_cases(records)) == [app.build_case()]


@pytest.mark.parametrize("seed", range(20))
def test_span_order_and_duplicates_do_not_change_the_conversation(app, seed):
    record_three_turns(app)
    rng = random.Random(seed)
    records = [MessageToDict(encode_spans([span])) for span in app.exporter.get_finished_spans()]
    records += rng.choices(records, k=rng.randrange(10))
    rng.shuffle(records)
    spans = [
        span
        for record in records
        for span in traces.parse_otlp_request(json.dumps(record).encode(), protobuf=False).spans
    ]
    assert traces.build_test_case("s1", spans) == app.build_case()
    assert list(traces.read_test_cases(records)) == [app.build_case()]


def test_missing_parent_spans_change_neither_turns_nor_tokens(app):
    record_three_turns(app)
    case = traces.build_test_case("s1", [span for span in app.parse_spans() if span.parent_id])
    assert summarize_conversation(case) == THREE_TURNS
    assert list_token_counts(case) == list_token_counts(app.build_case())


def test_untraced_turns_are_recovered_from_the_history(app):
    record_three_turns(app)
    case = traces.build_test_case("s1", app.parse_spans()[-2:])
    assert summarize_conversation(case) == THREE_TURNS
    assert list_token_counts(case) == [[], [], [Tokens(input=30, output=3)]]


def test_root_span_around_a_session_does_not_merge_its_turns(app):
    with app.start_span("main", {"output.value": "finished"}):
        record_three_turns(app)
    assert summarize_conversation(app.build_case()) == THREE_TURNS
    assert list_token_counts(app.build_case()) == [
        [Tokens(input=10, output=1), Tokens(input=20, output=2)],
        [Tokens(input=30, output=3)],
        [Tokens(input=30, output=3)],
    ]


def test_tool_loop_without_parent_span_is_one_turn(app):
    app.record_chat("Where is it?", CALL)
    app.record_span("track", TOOL)
    app.record_chat([build_message("user", "Where is it?"), CALL, RESULT], "On its way.")
    assert summarize_conversation(app.build_case()) == TOOL_TURN
    assert list_token_counts(app.build_case()) == [[Tokens(input=10, output=1), Tokens(input=10, output=1)]]


@pytest.mark.parametrize("root", [{}, {"input.value": "Where is it?", "output.value": "On its way."}])
def test_routers_sub_agents_and_judges_add_tokens_but_no_turns(app, root):
    with app.start_span("request", root):
        app.record_chat("Pick a team for: Where is it?", "orders")
        app.record_chat("Where is it?", CALL)
        with app.start_span("track", TOOL):
            app.record_chat("Look up order 7", "shipped")
        app.record_chat([build_message("user", "Where is it?"), CALL, RESULT], "On its way.")
        app.record_chat("Is 'On its way.' a good answer to: Where is it?", "yes")
    assert summarize_conversation(app.build_case()) == TOOL_TURN
    assert list_token_counts(app.build_case()) == [[Tokens(input=10, output=1)] * 5]


def test_tool_call_with_rewritten_id_is_counted_once(app):
    renamed_call = {"role": "assistant", "parts": [CALL["parts"][0] | {"id": "item-1"}]}
    with app.start_span("agent", AGENT):
        app.record_chat("Where is it?", CALL)
        app.record_chat([build_message("user", "Where is it?"), renamed_call, RESULT], "On its way.")
    assert summarize_conversation(app.build_case()) == TOOL_TURN


def test_identical_tool_call_with_new_id_is_a_separate_call(app):
    repeated_call = {"role": "assistant", "parts": [CALL["parts"][0] | {"id": "c2"}]}
    with app.start_span("agent", AGENT):
        app.record_chat("Where is it?", CALL)
        app.record_chat([RESULT], repeated_call)
    first_call, second_call = app.build_case().get_recording().turns[0].tool_calls
    assert first_call.id == "c1"
    assert first_call.result == "shipped"
    assert second_call.id == "c2"
    assert second_call.result is None


def test_judge_call_in_a_separate_trace_is_not_a_turn(app):
    app.record_chat("Where is it?", "It is on its way.")
    app.record_chat(
        [build_message("system", "Grade."), build_message("user", "Q: Where is it? A: It is on its way.")], "5"
    )
    assert summarize_conversation(app.build_case()) == [{"user": "Where is it?"}, {"assistant": "It is on its way."}]
    assert list_token_counts(app.build_case()) == [[Tokens(input=10, output=1), Tokens(input=10, output=1)]]


def test_agent_correction_message_is_not_a_turn(app):
    with app.start_span("agent", AGENT):
        app.record_chat("2 + 2?", "four")
        app.record_chat(
            [build_message("user", "2 + 2?"), build_message("assistant", "four"), build_message("user", "Use digits.")],
            "4",
        )
    assert summarize_conversation(app.build_case()) == [{"user": "2 + 2?"}, {"assistant": "4"}]


def test_nested_spans_of_one_call_count_once_even_if_the_middle_span_is_missing(app):
    with (
        app.start_span("outer", build_chat_attributes("Hi", "Hello") | {"gen_ai.usage.cost": 0.5}),
        app.start_span("middle", build_chat_attributes("Hi", "Hello")),
    ):
        app.record_chat("Hi", "Hello")
    assert [call.cost for call in app.build_case().turn_facts[0].llm_calls] == [0.5]
    assert list_token_counts(
        traces.build_test_case("s1", [span for span in app.parse_spans() if span.name != "middle"])
    ) == [[Tokens(input=10, output=1)]]


def test_model_call_inside_a_nested_tool_span_is_a_separate_call(app):
    with app.start_span("chat", build_chat_attributes("Where is it?", CALL)), app.start_span("track", TOOL):
        app.record_chat("Look it up", "shipped")
    assert list_token_counts(app.build_case()) == [[Tokens(input=10, output=1), Tokens(input=10, output=1)]]


def test_aggregate_usage_counts_only_if_no_descendant_reports_tokens(app):
    app.record_span("agent", AGENT | build_usage_attributes(5, 6) | {"input.value": "One"})
    app.record_chat("Two", "2", (0, 0))
    assert list_token_counts(app.build_case()) == [[Tokens(input=5, output=6)], [None]]


@pytest.mark.parametrize(
    ("raw_usage", "expected_counts"),
    [
        ({"cache_read.input_tokens": 80}, {"input_tokens": 100, "output_tokens": 10, "cached_tokens": 80}),
        (
            {"cache_read_input_tokens": 80, "total_tokens": 190},
            {"input_tokens": 180, "output_tokens": 10, "cached_tokens": 80},
        ),
        ({"cache_read_input_tokens": 900}, {"input_tokens": 1000, "output_tokens": 10, "cached_tokens": 900}),
        ({"reasoning_tokens": 5, "total_tokens": 110}, {"input_tokens": 100, "output_tokens": 10, "cached_tokens": 0}),
        ({"reasoning_tokens": 5, "total_tokens": 115}, {"input_tokens": 100, "output_tokens": 15, "cached_tokens": 0}),
    ],
)
def test_cached_and_reasoning_tokens_are_counted_once(app, raw_usage, expected_counts):
    app.record_chat("Hi", "Hello", (100, 10), {f"gen_ai.usage.{key}": value for key, value in raw_usage.items()})
    [call] = app.build_case().turn_facts[0].llm_calls
    assert call.model_dump(include={"input_tokens", "output_tokens", "cached_tokens"}) == expected_counts
    assert call.cost is None


OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "track", "arguments": '{"order": 7}'}}
EVENTS = [
    ("gen_ai.user.message", {"content": "Where is it?"}),
    ("gen_ai.assistant.message", {"tool_calls": json.dumps([OPENAI_CALL])}),
    ("gen_ai.tool.message", {"id": "c1", "content": "shipped"}),
    ("gen_ai.choice", {"message": json.dumps({"content": "On its way."})}),
]
INDEXED_ATTRIBUTES = {
    "gen_ai.prompt.0.role": "user",
    "gen_ai.prompt.0.content": "Where is it?",
    "gen_ai.prompt.2.role": "assistant",
    "gen_ai.prompt.2.tool_calls.0.name": "track",
    "gen_ai.prompt.2.tool_calls.0.arguments": '{"order": 7}',
    "gen_ai.prompt.10.role": "tool",
    "gen_ai.prompt.10.content": "shipped",
    "gen_ai.completion.0.content": "On its way.",
}
OPENINFERENCE = {
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.contents.0.message_content.type": "text",
    "llm.input_messages.0.message.contents.0.message_content.text": "Where is it?",
    "llm.input_messages.1.message.role": "assistant",
    "llm.input_messages.1.message.tool_calls.0.tool_call.function.name": "track",
    "llm.input_messages.1.message.tool_calls.0.tool_call.function.arguments": '{"order": 7}',
    "llm.input_messages.2.message.role": "tool",
    "llm.input_messages.2.message.content": "shipped",
    "llm.output_messages.0.message.role": "assistant",
    "llm.output_messages.0.message.content": "On its way.",
}
ANTHROPIC = [
    {"role": "user", "content": "Where is it?"},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "track", "input": {"order": 7}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "shipped"}]},
]
GEMINI = [
    {"role": "user", "parts": [{"text": "Where is it?"}]},
    {"role": "model", "parts": [{"functionCall": {"name": "track", "args": {"order": 7}}}]},
    {"role": "user", "parts": [{"functionResponse": {"name": "track", "response": "shipped"}}]},
]
RESPONSES = [
    {"role": "user", "content": [{"type": "input_text", "text": "Where is it?"}]},
    {"type": "function_call", "call_id": "c1", "name": "track", "arguments": '{"order": 7}'},
    {"type": "function_call_output", "call_id": "c1", "output": "shipped"},
]


def build_value_attributes(inputs, output):
    return {"input.value": json.dumps(inputs), "output.value": json.dumps(output)}


@pytest.mark.parametrize(
    ("attributes", "events"),
    [
        ({}, EVENTS),
        ({"events": json.dumps([fields | {"event.name": name} for name, fields in EVENTS])}, []),
        ({}, [("gen_ai.content.prompt", {"gen_ai.prompt": json.dumps(ANTHROPIC)}), EVENTS[-1]]),
        (INDEXED_ATTRIBUTES, []),
        (OPENINFERENCE, []),
        (build_value_attributes({"messages": ANTHROPIC}, [{"type": "text", "text": "On its way."}]), []),
        (
            build_value_attributes(
                {"contents": GEMINI}, {"candidates": [{"content": build_message("model", "On its way.")}]}
            ),
            [],
        ),
        (
            build_value_attributes(
                {"input": RESPONSES}, {"output": [{"type": "reasoning"}, build_message("assistant", "On its way.")]}
            ),
            [],
        ),
    ],
)
def test_all_conventions_yield_the_same_conversation(app, attributes, events):
    with app.start_span("chat", {"gen_ai.request.model": "small"} | attributes) as span:
        for name, fields in events:
            span.add_event(name, fields)
    assert summarize_conversation(app.build_case()) == TOOL_TURN


def test_request_is_the_question_and_not_the_rendered_template(app):
    documents = {"retrieval.documents.0.document.content": "30 days", "retrieval.documents.0.document.score": 0.5}
    with app.start_span(
        "chain", build_value_attributes({"question": "Returns?", "k": 3}, {"answer": "Within 30 days."})
    ):
        app.record_span("search", {"openinference.span.kind": "RETRIEVER", "input.value": "returns"} | documents)
        app.record_span("embed", {"gen_ai.operation.name": "embeddings"} | build_usage_attributes(3, 0))
        app.record_chat("Context: 30 days. Question: Returns?", "within 30 days")
    case = app.build_case()
    assert summarize_conversation(case) == [{"user": "Returns?"}, {"assistant": "Within 30 days."}]
    assert list_token_counts(case) == [[Tokens(input=10, output=1)]]
    [document] = case.turn_facts[0].documents
    assert document.content == "30 days"
    assert document.score == 0.5


def test_tool_span_without_message_is_a_call_whose_result_is_its_error(app):
    arguments = {"gen_ai.tool.call.arguments": '{"order": 7}'}
    with app.start_span("agent", {"input.value": "Where is it?"}), app.start_span("track", TOOL | arguments) as tool:
        tool.set_status(StatusCode.ERROR, "timed out")
    assert summarize_conversation(app.build_case())[1] == {
        "tool": "track",
        "arguments": {"order": 7},
        "result": "timed out",
    }


def test_spans_without_a_request_are_skipped(app):
    app.record_span("GET /health", {})
    [span] = app.parse_spans()
    assert app.build_case() is None
    assert traces.find_session_id([span]) is None
    skipped = SkippedRecord(f"trace {span.trace_id}", "no span holds a user's request")
    assert list(traces.read_test_cases([MessageToDict(app.build_request())])) == [skipped]


def test_outermost_session_id_overrides_that_of_a_sub_agent(app):
    with app.start_span("request", {"session.id": "outer"}):
        app.record_span("agent", {"gen_ai.conversation.id": "inner"})
    assert traces.find_session_id(app.parse_spans()) == "outer"


def test_unstorable_values_and_session_ids_are_sanitized(app):
    for suffix in "ab":
        app.record_chat(
            "half \ud83d",
            "nul \0",
            extra_attributes={"session.id": "x\n" * 200 + suffix, "nan": float("nan"), "raw": b"\xff"},
        )
    cases = list(traces.read_test_cases([MessageToDict(app.build_request())]))
    assert len({case.id for case in cases}) == 2
    assert summarize_conversation(cases[0]) == [{"user": "half \ufffd"}, {"assistant": "nul \ufffd"}]
    assert TestCase.model_validate_json(cases[0].model_dump_json()) == cases[0]


def test_deep_and_cyclic_parent_chains_are_supported():
    spans = [
        Span(
            trace_id="t",
            id=n,
            parent_id=str((n - 1) % 2000),
            name="",
            start=n,
            end=2000,
            attributes=build_chat_attributes("Hi", "Yo"),
        )
        for n in range(2000)
    ]
    assert list_token_counts(traces.build_test_case("s1", spans)) == [[Tokens(input=10, output=1)]]


@pytest.mark.parametrize(
    ("body", "protobuf", "cause"),
    [
        (b"\xff\xff\xff", True, "not an OTLP trace export"),
        (b"[]", False, "should be an object"),
        (b"{", False, "Expecting"),
        (b"[" * 200_000, False, "nested too deeply"),
        (b'{"resourceSpans": 3}', False, "resourceSpans should be a list"),
    ],
    ids=lambda inputs: inputs if isinstance(inputs, str) else "",
)
def test_malformed_request_is_rejected_with_its_cause(body, protobuf, cause):
    with pytest.raises(ValueError, match=cause):
        traces.parse_otlp_request(body, protobuf=protobuf)


@pytest.mark.parametrize("is_logged_as_events", [False, True])
def test_first_of_several_choices_is_the_reply(app, is_logged_as_events):
    attributes = build_chat_attributes("Hi", "first")
    del attributes["gen_ai.output.messages"]
    with app.start_span("chat", attributes) as span:
        if is_logged_as_events:
            for index, text in enumerate(("first", "second")):
                span.add_event("gen_ai.choice", {"index": index, "message": json.dumps({"content": text})})
        else:
            choices = json.dumps([build_message("assistant", "first"), build_message("assistant", "second")])
            span.set_attributes({"gen_ai.request.choice.count": 2, "gen_ai.output.messages": choices})
    assert summarize_conversation(app.build_case()) == [{"user": "Hi"}, {"assistant": "first"}]


@pytest.mark.parametrize(
    ("part", "url"),
    [
        ({"type": "blob", "mime_type": "image/png", "content": "AAAA"}, "data:image/png;base64,AAAA"),
        ({"type": "uri", "uri": "https://shop.example/a.png"}, "https://shop.example/a.png"),
    ],
)
def test_image_is_converted_to_an_image_url_part(app, part, url):
    app.record_chat([{"role": "user", "parts": [part | {"modality": "image"}]}], "A cat.")
    assert app.build_case().messages[0].content == [{"type": "image_url", "image_url": {"url": url}}]


GREETING = {"role": "user", "content": "Hi"}
ROWS = [{"text": "a", "score": 1}, {"text": "b", "score": 2}]


def build_function_attributes(inputs, output, kind="LLM"):
    """Return a function's arguments and return value as Langfuse, LangSmith and OpenInference record them."""
    return {"openinference.span.kind": kind, "input.value": json.dumps(inputs), "output.value": json.dumps(output)}


@pytest.mark.parametrize(
    ("response", "reply"),
    [
        ({"choices": [{"message": {"role": "assistant", "content": text}} for text in "ab"]}, "a"),
        ({"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}} for text in "ab"]}, "a"),
        ({"generations": [[{"message": {"type": "ai", "content": text}} for text in "ab"]]}, "a"),
        ({"choices": [{"text": "a", "index": 0}]}, "a"),
        ({"choices": [{"message": {"role": "assistant", "content": None, "refusal": "I cannot."}}]}, "I cannot."),
        (["spam", "urgent"], '["spam", "urgent"]'),
        ([{"role": "assistant", "content": ""}], None),
        ([{"type": "web_search_call", "id": "w", "status": "completed"}], None),
    ],
)
def test_reply_is_extracted_from_a_raw_provider_response(app, response, reply):
    app.record_span("call", build_function_attributes({"messages": [GREETING]}, response))
    assert summarize_conversation(app.build_case()) == [{"user": "Hi"}, {"assistant": reply}]


@pytest.mark.parametrize(
    "inputs",
    [
        {"input": "Hi", "instructions": "Be brief."},
        {"contents": "Hi", "config": {"system_instruction": "Be brief."}},
        {"contents": [{"parts": [{"text": "Hi"}]}], "systemInstruction": {"parts": [{"text": "Be brief."}]}},
    ],
)
def test_request_without_role_is_parsed_with_its_system_prompt(app, inputs):
    app.record_span("call", build_function_attributes(inputs, {"role": "assistant", "content": "Hello"}))
    assert [{message.role: message.content} for message in app.build_case().messages[:2]] == [
        {"system": "Be brief."},
        {"user": "Hi"},
    ]


def test_message_without_content_is_not_a_reply(app):
    output_attributes = {"llm.output_messages.0.message.role": "assistant"}
    app.record_span("call", {"openinference.span.kind": "LLM", "input.value": "Hi"} | output_attributes)
    assert summarize_conversation(app.build_case()) == [{"user": "Hi"}, {"assistant": None}]


def test_tool_result_rows_keep_all_fields(app):
    app.record_chat([GREETING, CALL, {"role": "tool", "tool_call_id": "c1", "content": ROWS}], "Done.")
    assert json.loads(app.build_case().get_recording().turns[0].tool_calls[0].result) == ROWS


@pytest.mark.parametrize(
    "result",
    [
        {"blocks": [{"block_type": "text", "text": "sunny"}]},
        {"content": [{"type": "text", "text": "sunny"}, {"type": "resource"}]},
    ],
    ids=["LlamaIndex", "MCP"],
)
def test_tool_result_text_is_extracted_from_mixed_blocks(app, result):
    app.record_chat([GREETING, CALL, {"role": "tool", "tool_call_id": "c1", **result}], "Done.")
    assert app.build_case().get_recording().turns[0].tool_calls[0].result == "sunny"


def test_failed_call_and_its_retry_in_another_trace_are_one_turn(app):
    with app.start_span(
        "chat", {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps([GREETING])}
    ) as failed_span:
        failed_span.set_status(StatusCode.ERROR, "429")
    app.record_chat("Hi", "Hello")
    app.record_chat("Hi", "Hello again")
    assert summarize_conversation(app.build_case()) == [
        {"user": "Hi"},
        {"assistant": "Hello"},
        {"user": "Hi"},
        {"assistant": "Hello again"},
    ]


@pytest.mark.parametrize("key", ["input.value", "llm.input_messages.0.message.content"])
def test_openinference_redaction_placeholder_is_not_a_request(app, key):
    app.record_span(
        "call", {"openinference.span.kind": "LLM", "llm.input_messages.0.message.role": "user", key: "__REDACTED__"}
    )
    assert app.build_case() is None


@pytest.mark.parametrize(
    "documents",
    [
        [{"node": {"text": "a", "metadata": {"page": 1}}, "score": 0.5}],
        [[{"page_content": "a", "metadata": {"page": 1}}, 0.5]],
        [{"document": "a", "metadata": {"page": 1}, "score": 0.5}],
    ],
    ids=["LlamaIndex", "LangChain", "plain"],
)
def test_document_is_parsed_with_its_adjacent_score(app, documents):
    with app.start_span("turn", build_function_attributes({"question": "Hi"}, {"answer": "Hello"}, "CHAIN")):
        app.record_span("search", build_function_attributes({"query": "Hi"}, documents, "RETRIEVER"))
    [document] = app.build_case().turn_facts[0].documents
    assert document.content == "a"
    assert document.score == 0.5
    assert document.metadata == {"page": 1}


def test_chroma_result_yields_one_document_per_text(app):
    with app.start_span("turn", build_function_attributes({"question": "Hi"}, {"answer": "Hello"}, "CHAIN")):
        app.record_span(
            "search",
            build_function_attributes({"query": "Hi"}, {"ids": [["1", "2"]], "documents": [["a", "b"]]}, "RETRIEVER"),
        )
    assert [document.content for document in app.build_case().turn_facts[0].documents] == ["a", "b"]


@pytest.mark.parametrize(("answer", "reply"), [(42, "42"), (0, "0"), ({"total": 3}, '{"total": 3}')])
def test_answer_may_be_a_number_or_an_object(app, answer, reply):
    app.record_span("turn", build_function_attributes({"question": "Hi"}, {"answer": answer}, "CHAIN"))
    assert summarize_conversation(app.build_case()) == [{"user": "Hi"}, {"assistant": reply}]


def test_cited_text_blocks_are_merged_in_traces_and_chat_logs(app, tmp_path):
    texts = ["The sky", " ", "is blue", "."]
    citations = [[], [], [{"cited_text": "x"}], []]
    blocks = [{"type": "text", "text": text, "citations": cited} for text, cited in zip(texts, citations, strict=True)]
    reply = {"role": "assistant", "content": blocks}
    app.record_span("call", build_function_attributes({"messages": [GREETING]}, reply))
    (tmp_path / "log.jsonl").write_text(json.dumps({"messages": [GREETING, reply]}))

    cases = [app.build_case(), *DatasetReader(tmp_path / "log.jsonl")]

    assert [case.get_recording().turns[0].reply for case in cases] == ["The sky is blue."] * 2
