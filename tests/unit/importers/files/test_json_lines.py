import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rematch_contracts.base import compute_content_hash, compute_fingerprint
from rematch_contracts.models.conversations import ReplayMode, TestCase
from rematch_contracts.models.endpoint_config import EndpointConfig
from rematch_importers.dataset_reader import DatasetReader
from rematch_importers.errors import InvalidFileError

VALID_LINE = '{"id": "007", "messages": [{"role": "user", "content": "Grüße"}], "expected": "1"}'


def read_cases(directory, content):
    (directory / "cases.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(DatasetReader(directory / "cases.jsonl"))


@pytest.mark.parametrize("template", ["\ufeff{}\n", "{}\r\n", "\n\n  {}  \n \n", "{}"])
def test_byte_order_mark_line_endings_and_blank_lines_are_ignored(tmp_path, template):
    assert read_cases(tmp_path, template.format(VALID_LINE)) == [TestCase.model_validate_json(VALID_LINE)]


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        ('{"id": "a", ', "line 2: not valid JSON: EOF while parsing a value at column 11"),
        ("[]", "line 2: should be an object"),
        (VALID_LINE, "line 2: the id '007' is already used on line 1"),
        ('{"messages": [], "expectd": 1}', "line 2: expectd: unknown field"),
        ('{"messages": [{"role": "assistant", "content": "a"}]}', "line 2: messages: needs at least one message"),
        ('{"messages": [{"role": "user", "contnet": "a"}]}', r"line 2: messages\[0\].content: missing"),
        ('{"messages": [{"role": "human", "content": "a"}]}', r"line 2: messages\[0\].role: should be 'system'"),
        ('{"messages": [{"role": "user", "content": "a"}], "expected": nan}', "line 2: not valid JSON"),
        ("[" * 5000, "line 2: not valid JSON: recursion limit"),
        ("x" * 25 * 2**20, "line 2: longer than 24 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_line_error_has_its_number_and_cause(tmp_path, line, expected_error):
    with pytest.raises(InvalidFileError, match=expected_error):
        read_cases(tmp_path, f"{VALID_LINE}\n{line}\n")


def test_non_utf8_encoding_is_rejected(tmp_path):
    with pytest.raises(InvalidFileError, match="Save it as UTF-8"):
        read_cases(tmp_path, VALID_LINE.encode("utf-16"))


@given(st.lists(st.text(), min_size=1, max_size=8), st.booleans())
def test_generated_ids_are_unique_and_stable_when_a_line_is_inserted(tmp_path_factory, questions, is_ascii_escaped):
    def read_questions(texts):
        lines = (
            json.dumps({"messages": [{"role": "user", "content": text}]}, ensure_ascii=is_ascii_escaped)
            for text in texts
        )
        return read_cases(tmp_path_factory.getbasetemp(), "\n".join(lines))

    cases = read_questions(questions)
    assert [case.messages[0].content for case in cases] == questions
    assert len({case.id for case in cases}) == len(questions)
    assert read_questions(["a line put first", *questions])[1:] == cases


def test_recording_groups_tool_calls_and_results_into_turns():
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"order": 7}'}}
    messages = [
        {"role": "assistant", "content": "Welcome."},
        {"role": "user", "content": [{"type": "text", "text": "Where?"}, {"type": "image_url", "image_url": {}}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Leeds"},
        {"role": "assistant", "content": "In Leeds."},
        {"role": "user", "content": "Thanks"},
    ]
    case = TestCase(id="a", messages=messages)

    [turn] = case.get_recording(ReplayMode.FIRST_USER_MESSAGE).turns

    assert turn.request == "Where?"
    assert turn.reply == "In Leeds."
    turn_count, first_reply_index = case.summarize_turns()
    assert turn_count == 2
    assert first_reply_index == 0
    [tool_call] = turn.tool_calls
    assert tool_call.name == "find"
    assert tool_call.arguments == {"order": 7}
    assert tool_call.result == "Leeds"


def test_reuse_keys_are_stable_across_releases():
    endpoint_config = EndpointConfig.model_validate(
        {"openai": {"base_url": "http://models.example/v1/", "model": "m", "timeout": 5}}
    )

    assert (
        compute_content_hash(TestCase.model_validate_json(VALID_LINE).to_canonical_json())
        == "b5fac6715878c4a95608e7059ee3e167"
    )
    assert compute_fingerprint(endpoint_config.get_answer_settings()) == "8fc62732850553822653"
