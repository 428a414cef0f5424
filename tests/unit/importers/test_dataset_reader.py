import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rematch_contracts.models.conversations import Span, TestCase
from rematch_contracts.models.imports import ImportOptions
from rematch_importers.dataset_reader import DatasetReader, redact_model
from rematch_importers.errors import InvalidFileError

EMAIL_PATTERN = r"\w+@example\.org"


def create_reader(directory, records, **options):
    (directory / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    return DatasetReader(directory / "a.jsonl", ImportOptions(**options))


def build_record(text, **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.permutations([build_record("same", task_id=number // 4, trial=number % 4) for number in range(12)]))
def test_ids_and_samples_are_independent_of_record_order(tmp_path_factory, records):
    def read_metadata_by_id(records, **options):
        return {case.id: case.metadata for case in create_reader(tmp_path_factory.getbasetemp(), records, **options)}

    sorted_records = sorted(records, key=json.dumps)

    assert (
        read_metadata_by_id(records) == read_metadata_by_id(sorted_records) and len(read_metadata_by_id(records)) == 12
    )
    assert (
        read_metadata_by_id(records, sample=4, seed=1)
        == read_metadata_by_id(sorted_records, sample=4, seed=1)
        != read_metadata_by_id(records, sample=4, seed=2)
    )


def test_summary_describes_only_the_sample(tmp_path):
    reader = create_reader(tmp_path, [build_record(f"{number}" * 500) for number in range(9)], sample=5)

    assert len(list(reader)) == reader.summary.test_cases == reader.summary.user_turns == 5
    assert [len(example["question"]) for example in reader.summary.examples] == [200] * 3


def test_redaction_covers_every_string_and_keeps_ids_distinct(tmp_path):
    def build_email_record(email):
        call = {"id": email, "function": {"name": "mail", "arguments": json.dumps({"to": email})}}
        span = {"trace_id": "t", "id": "s", "name": email, "start": 0, "end": 1, "attributes": {"a": [{"b": email}]}}
        fields = {"expected": [email], "metadata": {email: 1, f"x{email}": 2}, "tags": [email], "spans": [span]}
        base_record = build_record([{"type": "text", "text": email}], id=email, **fields)
        base_record["messages"] += [
            {"role": "assistant", "tool_calls": [call], "note": email},
            {"role": "tool", "tool_call_id": email, "content": "sent"},
        ]
        return base_record

    reader = create_reader(
        tmp_path,
        [build_email_record("zoé@example.org"), build_email_record("ada@example.org")],
        redact=[EMAIL_PATTERN, "user"],
    )
    cases = list(reader)

    assert "example" not in str(cases) + str(reader.summary.examples)
    assert cases[0].id != cases[1].id and sorted(cases[0].metadata.values()) == [1, 2]
    [call] = cases[0].get_recording().turns[0].tool_calls
    assert call.arguments == {"to": "[redacted]"}
    assert call.result == "sent"


def test_redaction_preserves_parent_links_and_distinct_sessions():
    parent, child = (
        redact_model(
            Span(trace_id="t", id=span_id, parent_id=parent_id, name="n", start=0, end=1, attributes=attributes),
            [r"\d+"],
        )
        for span_id, parent_id, attributes in [("a1", None, {"session.id": "1"}), ("a2", "a1", {"session.id": "2"})]
    )

    assert child.parent_id == parent.id != child.id
    assert parent.attributes != child.attributes


def test_overlapping_matches_are_fully_redacted():
    case = redact_model(TestCase.model_validate(build_record("a 12-34 b", id="a")), [r"\d\d-", r"-\d\d", "z*"])

    assert case.messages[0].content == "a [redacted] b"


def test_invalid_pattern_error_has_its_number(tmp_path):
    with pytest.raises(InvalidFileError, match="redact: pattern 2 is not a regular expression: missing"):
        list(create_reader(tmp_path, [build_record("a")], redact=["a", "(b"]))


def test_options_add_tags_and_override_the_source(tmp_path):
    record = build_record("a", id="a", tags=["x"], source={"pipeline": "old", "version": "v1"})

    [case] = create_reader(tmp_path, [record], tags=["x", "y"], pipeline="new", version="v2")

    assert case.tags == ["x", "y"]
    assert case.source.pipeline == "new"
    assert case.source.version == "v2"
