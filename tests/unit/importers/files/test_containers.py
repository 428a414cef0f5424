"""Compression, encodings, Parquet, YAML, and JSON as other programs write it."""

import gzip
import io
import json
import os
import subprocess
import sys
from datetime import date

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rematch_importers.errors import InvalidFileError
from rematch_importers.files import json_stream, parquet, text

RECORD = {"question": "Café?", "expected": "Zürich"}
CONTENT_BY_NAME = {
    "a.csv": "question;expected\r\nCafé?;Zürich\r\n",
    "a.jsonl": json.dumps(RECORD, ensure_ascii=False),
    "a.json": json.dumps([RECORD], ensure_ascii=False, indent=1),
    "a.yaml": "- question: Café?\n  expected: Zürich\n",
}


def serialize_parquet(records):
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), content)
    return content.getvalue()


@pytest.mark.parametrize("name", CONTENT_BY_NAME)
@pytest.mark.parametrize("encoding", [None, "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_encoded_and_compressed_text_gives_the_same_test_case(import_file, name, encoding, suffix):
    content = CONTENT_BY_NAME[name].encode(encoding or "utf-8")

    [case], _ = import_file(name + suffix, gzip.compress(content) if suffix else content, encoding=encoding)

    assert {"question": case.messages[0].content, "expected": case.expected} == RECORD


@pytest.mark.parametrize(
    ("name", "content", "options", "expected_error"),
    [
        ("a.csv", "question\nCafé".encode("cp1252"), {}, "is not UTF-8 text.*the option encoding"),
        ("a.csv", "question\na", {"encoding": "zip"}, "'zip' is not a known text encoding"),
        ("a.csv", "question,expected\n", {}, "has no rows"),
        ("a.csv", "", {}, "has no rows"),
        ("a.json", "[]", {}, "has no rows"),
        ("a.yaml", "# Nothing.\n", {}, "has no rows"),
        ("a.csv.gz", gzip.compress(b"question\na\n", mtime=0)[:-9], {}, "not a valid gzip file"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", {}, "an XLS or password-protected workbook"),
        ("a.parquet", b"PAR1\x15 truncated", {}, "not a valid Parquet file"),
        ("a.parquet", b"PAR1\x15", {"encoding": "cp1252"}, "encoding does not apply to a Parquet file"),
        ("a.yaml", "- question: a\n  question: b\n", {}, "line 2: a key is repeated"),
        ("a.yaml", "- question: [a\n", {}, "line 2: not valid YAML"),
        ("a.yaml", "- &a {question: *a}\n", {}, "nested more than 64 levels"),
        ("a.yaml", f"a: &a {'x' * 2000}\nb: &b [{'*a,' * 150}]\nc: [{'*b,' * 150}]", {}, "with its aliases expanded"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unreadable_file_error_names_its_cause(import_file, name, content, options, expected_error):
    with pytest.raises(InvalidFileError, match=expected_error):
        import_file(name, content, **options)


def test_size_limits_hold_after_decompression(import_file, monkeypatch):
    with pytest.raises(InvalidFileError, match="line 2: longer than 24 MiB"):
        import_file("a.csv.gz", gzip.compress(b"question\n" + b"x" * 25 * 2**20, 1))
    monkeypatch.setattr(text, "MAX_UNCOMPRESSED_BYTES", 10_000)
    with pytest.raises(InvalidFileError, match="unpacks to more than"):
        import_file("a.csv.gz", gzip.compress(b"question\na" + b"\n" * 50_000))
    monkeypatch.setattr(parquet, "MAX_RECORD_CHARACTERS", 100)
    with pytest.raises(InvalidFileError, match="row 2: longer than"):
        import_file("a.parquet", serialize_parquet([{"question": "a"}, {"question": "a" * 101}]))


def test_parquet_rows_are_read_as_flat_records_or_chat_logs(import_file):
    flat_record = {"question": "a", "answer": 5, "rating": float("nan"), "day": date(2027, 1, 2)}
    chat_record = {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}], "tags": None}

    [flat_case], _ = import_file("a.parquet", serialize_parquet([flat_record]))
    [chat_case], _ = import_file("b.parquet", serialize_parquet([chat_record]))

    assert flat_case.expected == 5
    assert flat_case.metadata == {"day": "2027-01-02"}
    assert chat_case.get_recording().turns[0].reply == "b"


def test_parquet_without_the_extra_names_it(import_file, monkeypatch):
    content = serialize_parquet([RECORD])
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)

    with pytest.raises(InvalidFileError, match=r"is a Parquet file.*rematch-eval\[parquet\]"):
        import_file("a.parquet", content)


def test_yaml_scalars_are_typed_as_in_json(import_file):
    scalars = {"no": "no", "007": "007", "9:30": "9:30", "2027-01-02": "2027-01-02", "5": 5, "'5'": "5", "True": True}

    cases, _ = import_file("a.yml", "".join(f"- question: a\n  expected: {scalar}\n" for scalar in scalars))

    assert [case.expected for case in cases] == list(scalars.values())


FRAGMENTS = ["NaN", "-Infinity", '"', "\\", " ", ",", "\ud83d", "\ude00", "😀", "\\ud83d", "é", "\n"]


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join), st.integers(1, 40), st.sampled_from([None, 1]))
def test_nan_and_unpaired_surrogates_are_read_at_any_chunk_size(import_file, monkeypatch, content, chunk_size, indent):
    monkeypatch.setattr(json_stream, "_BUFFER_SIZE", chunk_size)
    record = {"messages": [{"role": "user", "content": content}], "scores": [float("nan"), float("-inf"), content]}
    expected_text = content.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    for name, serialized in {"a.jsonl": json.dumps(record), "a.json": json.dumps([record], indent=indent)}.items():
        [case], _ = import_file(name, serialized)
        assert case.messages[0].content == expected_text
        assert case.metadata == {"scores": [None, "-Infinity", expected_text]}


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_command_line_writes_utf8_in_an_ascii_locale(tmp_path, flags):
    (tmp_path / "café.csv").write_text(CONTENT_BY_NAME["a.csv"], "utf-8-sig")
    environment = os.environ | {"LC_ALL": "C", "LANG": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "rematch", "import", tmp_path / "café.csv", "--dry-run", *flags]

    result = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")

    assert result.returncode == 0, result.stderr
    assert "Zürich" in result.stdout


def test_parquet_float32_has_its_shortest_decimal_value(import_file):
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"question": ["a"], "answer": pyarrow.array([0.1], "float32")}), content)

    [case], _ = import_file("a.parquet", content.getvalue())

    assert case.expected == 0.1


def test_parquet_tool_call_has_only_its_own_arguments(import_file):
    arguments = [{"city": "Bern"}, {"order": 7}]
    calls = [{"id": str(index), "function": {"name": "f", "arguments": item}} for index, item in enumerate(arguments)]
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "tool_calls": calls}]

    [case], _ = import_file("a.parquet", serialize_parquet([{"messages": messages}]))

    assert [call.function.arguments for call in case.messages[1].tool_calls] == arguments
