import contextlib
import json
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rematch_contracts.models.imports import ImportOptions
from rematch_importers.dataset_reader import DatasetReader
from rematch_importers.errors import InvalidFileError

CALL = {"id": "call_1", "type": "function", "function": {"name": "find", "arguments": '{"order": 7}'}}
REQUEST = {"role": "user", "content": "Where?"}
REPLY = {"role": "assistant", "content": "In Leeds."}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    REQUEST,
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "content": "Leeds", "tool_call_id": "call_1"},
    REPLY,
]
FLAT_CALL = {"id": "call_1", "name": "find", "arguments": {"order": 7}}
HAYSTACK_CALL = {"id": "call_1", "tool_name": "find", "arguments": {"order": 7}}
HAYSTACK_MESSAGES = [
    {"role": role, "meta": {}, "name": None, "content": [part]}
    for role, part in [
        ("system", {"text": "Be brief."}),
        ("user", {"text": "Where?"}),
        ("assistant", {"tool_call": HAYSTACK_CALL}),
        ("tool", {"tool_call_result": {"result": "Leeds", "origin": HAYSTACK_CALL, "error": False}}),
        ("assistant", {"text": "In Leeds."}),
    ]
]


def build_sharegpt_record(*tool_turns):
    turns = [("human", "Where?"), *tool_turns, ("gpt", "In Leeds.")]
    return {"system": "Be brief.", "conversations": [{"from": sender, "value": text} for sender, text in turns]}


RECORDS = [
    ("OpenAI chat", {"messages": MESSAGES, "tools": []}),
    ("OpenAI chat", {"conversations": [MESSAGES[0], REQUEST | {"role": "human"}, *MESSAGES[2:]]}),
    ("OpenAI chat", {"custom_id": "r1", "body": {"messages": MESSAGES}}),
    ("OpenAI chat", {"messages": json.dumps(MESSAGES), "source": "wiki"}),
    (
        "OpenAI chat",
        {
            "messages": [
                *MESSAGES[:2],
                {"role": "assistant", "content": None, "function_call": CALL["function"]},
                {"role": "function", "content": "Leeds"},
                REPLY,
            ]
        },
    ),
    (
        "Anthropic messages",
        {
            "system": [{"type": "text", "text": "Be brief."}],
            "messages": [
                REQUEST,
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": "call_1", "name": "find", "input": {"order": 7}}],
                },
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call_1", "content": "Leeds"}]},
                REPLY,
            ],
        },
    ),
    ("ShareGPT", build_sharegpt_record(("function_call", json.dumps(FLAT_CALL)), ("observation", "Leeds"))),
    (
        "ShareGPT",
        build_sharegpt_record(
            ("gpt", f"<tool_call>\n{json.dumps(FLAT_CALL)}\n</tool_call>"),
            ("tool", "<tool_response>\nLeeds\n</tool_response>"),
        ),
    ),
    ("Haystack messages", HAYSTACK_MESSAGES),
    (
        "Haystack messages",
        {"messages": [{f"_{key}": value for key, value in message.items()} for message in HAYSTACK_MESSAGES]},
    ),
    (
        "tau2-bench",
        {
            "traj": [
                *MESSAGES[:2],
                {"role": "user", "content": None, "tool_calls": [FLAT_CALL | {"id": "own"}]},
                {"role": "tool", "id": "own", "content": "Restarted", "requestor": "user"},
                {"role": "assistant", "content": None, "tool_calls": [FLAT_CALL], "turn_idx": 3},
                {"role": "tool", "id": "call_1", "content": "Leeds", "requestor": "assistant"},
                REPLY,
            ]
        },
    ),
]
CONTAINERS = {
    "lines": lambda records: "\n".join(map(json.dumps, records)),
    "array": json.dumps,
    "array from Windows": lambda records: "\ufeff" + json.dumps(records, indent=2).replace("\n", "\r\n"),
    "indented values": lambda records: "\n".join(json.dumps(record, indent=2) for record in records),
}


def create_reader(directory, content, **options):
    (directory / "upload").write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return DatasetReader(directory / "upload", ImportOptions(**options), name="chats.json")


def dump_messages(case):
    return [message.model_dump(exclude_none=True) for message in case.messages]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(("format", "record"), RECORDS)
def test_all_dialects_and_containers_yield_the_same_messages(tmp_path, format, record, container):
    reader = create_reader(tmp_path, CONTAINERS[container]([record, record]))

    first, second = reader

    assert dump_messages(first) == dump_messages(second) == MESSAGES
    assert second.id == f"{first.id}-2"
    assert second.source.origin == "chats.json"
    assert reader.summary.format == format
    assert reader.summary.user_turns == 2
    assert reader.summary.tool_calls == 2


def test_one_message_per_line_is_one_conversation_unless_session_ids_differ(tmp_path):
    assert [dump_messages(case) for case in create_reader(tmp_path, CONTAINERS["lines"](HAYSTACK_MESSAGES))] == [
        MESSAGES
    ]
    with pytest.raises(InvalidFileError, match="line 2: belongs to another session"):
        list(create_reader(tmp_path, CONTAINERS["lines"]([REQUEST | {"session_id": 1}, REQUEST | {"session_id": 2}])))


def test_anthropic_image_after_tool_result_becomes_a_user_message(tmp_path):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "Leeds"}]}

    [case] = create_reader(tmp_path, {"messages": [{"role": "user", "content": [result, image]}]})

    assert dump_messages(case) == [
        {"role": "tool", "content": "Leeds", "tool_call_id": "a"},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]},
    ]


def test_nested_records_keep_metadata_and_only_assistant_usage(tmp_path):
    usage_fields = {"turn_idx": 0, "cost": 0.5, "usage": {"prompt_tokens": 10, "completion_tokens": 2}}
    runs = [
        {
            "task_id": 3,
            "trial": trial,
            "messages": [REQUEST | usage_fields, REPLY | usage_fields | {"raw_data": {"model": "m"}}],
        }
        for trial in range(4)
    ]
    reader = create_reader(tmp_path, {"info": {"seeds": [[1]]}, "simulations": [*runs, {"messages": [REPLY]}]})

    cases = list(reader)

    assert [case.metadata for case in cases] == [{"task_id": 3, "trial": trial} for trial in range(4)]
    assert len({case.id for case in cases if case.id.startswith("3-")}) == 4
    [call] = cases[0].turn_facts[0].llm_calls
    assert call.model == "m"
    assert call.cost == 0.5
    assert reader.summary.input_tokens == 40
    assert reader.summary.output_tokens == 8
    assert reader.summary.skipped_because == ["record 5 (line 1): no message from the user"]


def test_unconventional_message_key_requires_the_path_option(tmp_path):
    content = {"runs": [{"log": [REQUEST], "score": 1}]}

    for options in ({}, {"path": "lgo"}, {"path": "rnus[].log"}, {"path": "runs[].lgo"}):
        with pytest.raises(InvalidFileError, match=r"Set the option path to runs\[\].log"):
            list(create_reader(tmp_path, content, **options))
    for path in ("runs[].log", "runs.log", "$.runs[*].log", "runs", "runs[]"):
        assert [case.metadata for case in create_reader(tmp_path, content, path=path)] == [{"score": 1}]


@pytest.mark.parametrize("fields", [{"expectd": 1}, {"Tags": []}, {"expected": 1, "topic": "a"}])
def test_native_records_reject_unknown_fields_unless_path_is_set(tmp_path, fields):
    with pytest.raises(InvalidFileError, match=r"chats\.json, line 1: \w+: unknown field"):
        list(create_reader(tmp_path, {"messages": [REQUEST], **fields}))
    assert len(list(create_reader(tmp_path, {"messages": [REQUEST], **fields}, path="messages"))) == 1


@pytest.mark.parametrize(
    ("second_record", "expected_error"),
    [
        ('{"messages": [}', "line 3: not valid JSON"),
        ('{"conversations": [{"from": "cat", "value": "a"}]}', r"record 2 \(line 3\): messages\[0\]: from: 'cat'"),
        ('{"conversations": [{"from": "human"}]}', r"messages\[0\]: value is missing"),
        ('{"chat": []}', r"record 2 \(line 3\): conversations: missing"),
        ("[" * 100_000, "line 3: nested more than 200 levels deep"),
        ('"' + "x" * 26 * 2**20 + '"', "line 3: a record is longer than 24 MiB"),
        ("9" * 4301, "line 3: has more than 4,300 consecutive digits"),
        (" " * (2**20 - 3000) + "9" * 5000, "line 3: has more than 4,300 consecutive digits"),
        ("1e" + "9" * 30, "line 3: not valid JSON"),
        ("1e999", "line 3: not valid JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_document_error_has_its_location(tmp_path, second_record, expected_error):
    with pytest.raises(InvalidFileError, match=expected_error):
        list(create_reader(tmp_path, f"[\n{json.dumps(build_sharegpt_record())},\n{second_record}\n]"))


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.text(max_size=3), children, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(JSON_VALUES)
def test_streaming_parser_and_json_lines_yield_equal_values(tmp_path_factory, value):
    records = [{"messages": [REQUEST], "expected": value}]
    results = [
        list(create_reader(tmp_path_factory.getbasetemp(), serialize(records))) for serialize in CONTAINERS.values()
    ]

    assert all(cases == results[0] for cases in results) and results[0][0].expected == value


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(RECORDS), st.randoms(use_true_random=False), JSON_VALUES)
def test_arbitrary_field_values_raise_only_invalid_file_error(tmp_path_factory, sample, random, value):
    container = record = json.loads(json.dumps(sample[1]))
    while True:
        key = random.choice(list(container) if isinstance(container, dict) else range(len(container)))
        if not (container[key] and isinstance(container[key], dict | list)) or random.random() < 0.15:
            break
        container = container[key]
    container[key] = value

    with contextlib.suppress(InvalidFileError):
        list(create_reader(tmp_path_factory.getbasetemp(), record))


def test_json_array_memory_does_not_grow_with_record_count(tmp_path):
    def measure_peak_memory(record_count):
        reader = create_reader(
            tmp_path, json.dumps([{"traj": [{"role": "user", "content": "x" * 20_000}]}] * record_count, indent=1)
        )
        tracemalloc.start()
        try:
            assert sum(1 for _ in reader) == record_count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_memory(500) - measure_peak_memory(50) < 2**20


def test_native_json_lines_import_no_heavy_library(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": MESSAGES, "expected": 1}))
    script = """
import pathlib, sys
import rematch_importers.exporters
from rematch_importers.dataset_reader import DatasetReader
list(DatasetReader(pathlib.Path("a.jsonl")))
print(*sys.modules)
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)

    assert not {"ijson", "openpyxl", "xlsxwriter", "numpy", "rematch_importers.traces"} & set(process.stdout.split())


def test_trace_export_may_exceed_the_record_size_limit(tmp_path):
    def build_batch(number):
        values = {"openinference.span.kind": "CHAIN", "input.value": "Where?", "output.value": "In Leeds."}
        span = {"traceId": f"{number:032x}", "spanId": f"{number:016x}", "name": "ask"}
        span |= {"startTimeUnixNano": "1700000000000000000", "endTimeUnixNano": "1700000001000000000"}
        span["attributes"] = [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]
        return {"scopeSpans": [{"spans": [span]}], "padding": "x" * 2**20}

    cases = list(create_reader(tmp_path, {"resourceSpans": [build_batch(number) for number in range(1, 27)]}))

    assert [dump_messages(case) for case in cases] == [[REQUEST, REPLY]] * 26


@pytest.mark.parametrize(
    ("usage", "expected_counts"),
    [
        (
            {"input_tokens": 100, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 40}},
            {"cached_tokens": 40, "cache_write_tokens": 0},
        ),
        (
            {"input_tokens": 60, "output_tokens": 5, "cache_creation_input_tokens": 40},
            {"cached_tokens": 0, "cache_write_tokens": 40},
        ),
        (
            {"prompt_tokens": 60, "completion_tokens": 5, "cache_read_input_tokens": 40},
            {"cached_tokens": 40, "cache_write_tokens": 0},
        ),
    ],
)
def test_cached_tokens_in_message_usage_are_counted_once(tmp_path, usage, expected_counts):
    [case] = create_reader(tmp_path, {"chat": [REQUEST, REPLY | {"usage": usage}]})
    [call] = case.turn_facts[0].llm_calls
    assert call.input_tokens == 100
    assert call.output_tokens == 5
    assert call.model_dump(include={"cached_tokens", "cache_write_tokens"}) == expected_counts


def test_usage_without_input_tokens_is_unknown(tmp_path):
    [case] = create_reader(
        tmp_path, {"chat": [REQUEST, REPLY | {"usage": {"prompt_tokens": None, "completion_tokens": 5}}]}
    )
    assert case.turn_facts == []


def test_alpaca_output_becomes_the_expected_value(tmp_path):
    record = {"instruction": "Add.", "input": "2, 2", "output": "4", "history": [["Hi", "Hello."]], "topic": "sums"}
    [case] = reader = create_reader(tmp_path, [record | {"system": "Be brief."}])
    assert [message.content for message in case.messages] == ["Be brief.", "Hi", "Hello.", "Add.\n2, 2", "4"]
    assert reader.summary.format == "Alpaca"
    assert case.expected == "4"
    assert case.metadata == {"topic": "sums"}


@pytest.mark.parametrize(
    ("invalid_record", "cause"),
    [({"output": "4"}, "instruction and input"), ({"instruction": "Add.", "history": ["Hi"]}, "history should be")],
)
def test_invalid_alpaca_record_error_has_its_location(tmp_path, invalid_record, cause):
    with pytest.raises(InvalidFileError, match=f"record 2 .*: {cause}"):
        list(create_reader(tmp_path, [{"instruction": "Add.", "output": "4"}, invalid_record]))
