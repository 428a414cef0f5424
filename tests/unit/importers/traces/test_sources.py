"""Export formats of Jaeger, Phoenix, Langfuse and LangSmith."""

import json
import random

import pytest

from rematch_contracts.models.conversations import TestCase
from rematch_importers import traces

START, END = "2025-01-01T00:00:00Z", "2025-01-01T00:00:02Z"
QUESTION = [{"role": "user", "content": "Hi"}]


def build_jaeger_tags(fields):
    return [{"key": key, "type": "string", "value": value} for key, value in fields.items()]


def build_otlp_attributes(fields):
    return [{"key": key, "value": {"stringValue": str(value)}} for key, value in fields.items()]


GEN_AI_ATTRIBUTES = {
    "gen_ai.request.model": "small",
    "gen_ai.usage.input_tokens": 100,
    "gen_ai.usage.output_tokens": 10,
    "gen_ai.usage.cache_read.input_tokens": 80,
    "session.id": "s1",
}
OTLP_SPAN = {
    "traceId": "AB" * 16,
    "spanId": "CD" * 8,
    "startTimeUnixNano": "1735689600000000000",
    "endTimeUnixNano": 1735689602000000000,
    "attributes": build_otlp_attributes(
        GEN_AI_ATTRIBUTES | {"gen_ai.prompt.0.content": "Hi", "gen_ai.completion.0.content": "Hello"}
    ),
}
JAEGER_SPAN = {
    "traceID": "ab12",
    "spanID": "cd34",
    "operationName": "chat",
    "references": [{"refType": "CHILD_OF", "spanID": "ef56"}],
    "startTime": 1735689600000000,
    "duration": 2000000,
    "processID": "p1",
    "tags": build_jaeger_tags(GEN_AI_ATTRIBUTES),
    "logs": [
        {"fields": build_jaeger_tags({"event": "gen_ai.user.message", "content": "Hi"})},
        {"fields": build_jaeger_tags({"event": "gen_ai.choice", "message": "Hello"})},
    ],
}
PHOENIX_SPAN = {
    "context": {"trace_id": "t1", "span_id": "a"},
    "span_kind": "LLM",
    "start_time": START,
    "end_time": END,
    "attributes": {
        "session": {"id": "s1"},
        "output": {"value": "Hello"},
        "llm": {
            "model_name": "small",
            "input_messages": [{"message": QUESTION[0]}],
            "token_count": {"prompt": 100, "completion": 10, "prompt_details": {"cache_read": 80}},
        },
    },
}
TRACE = {"id": "t1", "timestamp": START, "projectId": "p", "sessionId": "s1", "input": '"Hi"', "output": '"Hello"'}
GENERATION = {
    "id": "g1",
    "traceId": "t1",
    "type": "GENERATION",
    "startTime": START,
    "endTime": END,
    "model": "small",
    "input": [{"role": "user", "content": "Answer this: Hi"}, {"role": "tool", "content": {"function": {"name": "f"}}}],
    "output": {"role": "assistant", "content": "Hello"},
    "usageDetails": {"input": 20, "input_cached_tokens": 80, "output": 4, "output_reasoning_tokens": 6, "total": 110},
    "totalCost": 0,
}
CACHE_INCLUSIVE_USAGE = {"usageDetails": {"input": 100, "input_cache_read": 80, "output": 10, "total": 110}}
ROOT_RUN = {
    "id": "r1",
    "run_type": "chain",
    "session_id": "a project",
    "start_time": START,
    "end_time": END,
    "inputs": {"messages": [["user", "Hi"]]},
    "outputs": {"messages": [{"type": "human", "content": "Hi"}, {"type": "ai", "content": "Hello"}]},
    "extra": {"metadata": {"thread_id": "s1"}},
    "prompt_tokens": 100,
    "completion_tokens": 10,
}
RUN_START = {"id": "r2", "run_type": "llm", "start_time": START, "inputs": {"messages": QUESTION}}
ANTHROPIC_USAGE = {"input_tokens": 20, "cache_read_input_tokens": 80, "output_tokens": 10}
RUN_END = {
    "end_time": END,
    "outputs": {"role": "assistant", "content": "Hello", "model": "small", "usage": ANTHROPIC_USAGE},
}
EXPORTS = {
    "otlp": [{"resourceSpans": [{"scopeSpans": [{"spans": [OTLP_SPAN]}]}]}, {}],
    "tempo": [{"trace": {"batches": [{"instrumentationLibrarySpans": [{"spans": [OTLP_SPAN]}]}]}}],
    "jaeger": [
        {
            "data": [
                {"spans": [JAEGER_SPAN], "processes": {"p1": {"serviceName": "shop"}}},
                {"traceID": "e", "spans": [], "processes": {}},
            ]
        }
    ],
    "phoenix": [PHOENIX_SPAN],
    "langfuse download": [{"trace": TRACE, "observations": [GENERATION]}],
    "langfuse api": [TRACE | {"observations": [GENERATION | CACHE_INCLUSIVE_USAGE]}],
    "langfuse tables": [GENERATION, {"data": [TRACE | {"observations": ["g1"]}]}],
    "langsmith tree": [ROOT_RUN | {"child_runs": [RUN_START | RUN_END]}],
    "langsmith sdk": [{"id": "r2", "operation": "patch"} | RUN_END, ROOT_RUN, RUN_START | {"parent_run_id": "r1"}],
}


@pytest.mark.parametrize("name", EXPORTS)
def test_all_export_formats_yield_the_same_conversation(name):
    assert traces.is_trace_record(EXPORTS[name][0])
    [case] = traces.read_test_cases(EXPORTS[name] * 2)
    [turn] = case.get_recording().turns
    [call] = turn.llm_calls
    assert case.id == "s1"
    assert turn.request == "Hi"
    assert turn.reply == "Hello"
    assert turn.duration == 2
    assert turn.tool_calls == []
    assert call.model_dump(exclude_defaults=True) == {
        "model": "small",
        "input_tokens": 100,
        "output_tokens": 10,
        "cached_tokens": 80,
    }


def test_runs_interleaved_with_another_format_are_rejected():
    with pytest.raises(ValueError, match="one file per format"):
        list(traces.read_test_cases([RUN_START, PHOENIX_SPAN, {"id": "r2", "operation": "patch"} | RUN_END]))


def test_trace_without_session_id_is_a_separate_conversation():
    records = [
        TRACE | {"id": name, "sessionId": session} for name, session in zip("abcd", [None, "s", None, "s"], strict=True)
    ]
    cases = list(traces.read_test_cases(records))
    assert [case.id for case in cases] == ["a", "s", "c"]
    assert [len(case.get_user_messages()) for case in cases] == [1, 2, 1]


@pytest.mark.parametrize(
    "record",
    [
        None,
        "text",
        {},
        {"messages": QUESTION, "trace_id": "t", "span_id": "s", "start_time": START},
        {"id": "q1", "timestamp": START, "input": "Hi"},
        {"data": [{"question": "Hi"}]},
    ],
)
def test_other_records_are_not_detected_as_traces(record):
    assert not traces.is_trace_record(record)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"messages": QUESTION}, "not a trace, a span or a run"),
        (ROOT_RUN | {"start_time": "soon"}, "'soon' is not a timestamp"),
        (ROOT_RUN | {"id": None}, "a run has no id"),
        (ROOT_RUN | {"inputs": json.loads("[" * 100 + "]" * 100)}, "nested more than 64"),
        (TRACE | {"observations": [3]}, "observations should be a list of objects"),
    ],
)
def test_invalid_record_is_rejected_before_any_conversation_is_yielded(record, cause):
    with pytest.raises(ValueError, match=cause):
        next(traces.read_test_cases([TRACE, record]))


def iter_fields(value):
    if not isinstance(value, dict | list):
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield key, item
        yield from iter_fields(item)


EDGE_CASE_VALUES = [
    None,
    True,
    -1,
    10**400,
    1e308,
    float("nan"),
    "",
    " ",
    "\ud800",
    "\0",
    "[",
    '"',
    "{}",
    [],
    {},
    [[]],
    [None],
]
FIELDS = list(iter_fields(EXPORTS))
KEYS = sorted({key for key, _ in FIELDS if isinstance(key, str)} | {"lc", "parts", "tool_calls", "text", "generations"})


def mutate_value(value, rng):
    def choose_value():
        return rng.choice(EDGE_CASE_VALUES) if rng.random() < 0.6 else rng.choice(FIELDS)[1]

    if rng.random() < 0.04:
        return choose_value()
    if isinstance(value, list):
        return [mutate_value(item, rng) for item in value]
    if isinstance(value, dict):
        extra_fields = {rng.choice(KEYS): choose_value()} if rng.random() < 0.3 else {}
        return {key: mutate_value(item, rng) for key, item in value.items() if rng.random() > 0.03} | extra_fields
    return value


@pytest.mark.parametrize("name", EXPORTS)
def test_mutated_exports_yield_storable_test_cases_or_a_plain_value_error(name):
    rng = random.Random(name)
    for _ in range(150):
        records = [mutate_value(record, rng) for record in EXPORTS[name]]
        traces.is_trace_record(records[0])
        try:
            results = list(traces.read_test_cases(records))
        except ValueError as error:
            if type(error) is not ValueError:  # A validation or encoding error would name no cause.
                raise
            continue
        for case in results:
            if isinstance(case, TestCase):
                assert TestCase.model_validate_json(case.model_dump_json()) == case
                case.get_recording()
