import csv
import io
import zipfile
from datetime import datetime

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rematch_contracts.models.imports import ImportOptions
from rematch_importers.dataset_reader import DatasetReader
from rematch_importers.errors import InvalidFileError

CANONICAL_CSV = 'id,question,answer,topic\n007,"Grüße, Bond?",007,spies\n8,"Two\nlines",,\n'


def read_table(directory, content, **options):
    (directory / "upload").write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(DatasetReader(directory / "upload", ImportOptions(**options), name="table"))


def serialize_workbook(workbook):
    content = io.BytesIO()
    workbook.save(content)
    return content.getvalue()


def summarize_cases(cases):
    return [
        {"id": case.id, "question": case.messages[0].content, "expected": case.expected, "metadata": case.metadata}
        for case in cases
    ]


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_CSV,
        "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
        CANONICAL_CSV.replace("\n", "\r"),
        'id;question;answer;topic;notes, if any\n007;Grüße, Bond?;007;spies\n8;"Two\nlines"\n',
        f"```csv\n{CANONICAL_CSV}```\n",
        'sep=;\nID;Question ;ANSWER;Topic\n007;Grüße, Bond?;007;spies\n8;"Two\nlines"\n;;;\n',
        'id\tquestion\tanswer\ttopic\t\n007\tGrüße, Bond?\t007\tspies\t\n\n  \n8\t"Two\nlines"\t\t\t\n',
        'id, question, answer, topic\n007, "Grüße, Bond?", 007, spies\n8, "Two\nlines"',
        'Questions\nExported by "me; today\n\n' + CANONICAL_CSV,
        ',,,,\n,topic,answer,question,id\n,spies,007,"Grüße, Bond?",007\n,,,"Two\nlines",8\n',
    ],
)
def test_formatting_variants_yield_the_same_test_cases(tmp_path, content):
    expected = [
        {"id": "007", "question": "Grüße, Bond?", "expected": "007", "metadata": {"topic": "spies"}},
        {"id": "8", "question": "Two\nlines", "expected": None, "metadata": {}},
    ]

    assert summarize_cases(read_table(tmp_path, content)) == expected


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ("question,answer\na,b\nc,d,e\n", "row 3: column 3 has a value but no header"),
        ('question,answer\na,"b\nc,d\n', "row 2: a quotation mark is never closed"),
        ('question\tanswer\n"a" b\tc\n', "row 2: a quotation mark closes before its cell ends"),
        ("question,answer\n,b\n", "row 2: the column question is empty"),
        ("id,question\n1,a\n1,b\n", "row 3: the id '1' is already used on row 2"),
        ("Title\nquestion,Answer,answer\n", "row 2: 2 columns are called answer"),
        ("prompt,query\na,b\n", "row 1: the columns prompt and query both match.*question_column"),
        ("Title\nFrage;Antwort\na;b\n", "row 2: no column is called question.*question_column.*Frage, Antwort"),
        ("question\nGrüße".encode("cp1252"), "Save it as UTF-8"),
        (b"PK\x03\x04 and no more", "not a valid XLSX workbook"),
        ('question\n"' + ("x" * 2**20 + "\n") * 25, "row 2: longer than 24 MiB"),
    ],
    ids=lambda value: str(value[:30]),
)
def test_invalid_or_ambiguous_table_error_has_its_row(tmp_path, content, expected_error):
    with pytest.raises(InvalidFileError, match=expected_error):
        read_table(tmp_path, content)


def test_explicit_columns_and_long_cells_are_supported(tmp_path):
    [case] = read_table(
        tmp_path, f"Frage;Antwort\na;{'x' * 500_000}\n", question_column="frage", answer_column="Antwort"
    )

    assert case.messages[0].content == "a"
    assert len(case.expected) == 500_000


CELL = st.text(st.sampled_from("ab0 ,;\t|\"'\n=é"), min_size=1, max_size=8).map(str.strip).filter(bool)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(CELL, CELL), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "\ufeff", "FAQ, v2; final\n\n"]),
)
def test_arbitrary_cells_round_trip_in_any_csv_dialect(tmp_path_factory, rows, delimiter, quoting, preamble):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("Question", "Answer"), *rows])

    cases = read_table(tmp_path_factory.getbasetemp(), preamble + text.getvalue())

    assert [case.messages[0].content for case in cases] == [question for question, _ in rows]
    assert [case.expected for case in cases] == [answer for _, answer in rows]


def test_promptfoo_columns_become_inputs_assertions_and_tags(tmp_path):
    [case] = read_table(
        tmp_path,
        "name,question,__expected1,__expected2,__expected3,__description,__metadata:tags[]\n"
        'Ada,Capital?,Note: Paris,"not-contains-any: a, b",similar(0.8):Hi {{ name }},easy,"geo,a\\,b"\n',
    )

    assert case.messages[0].content == "Capital?"
    assert case.expected == "Note: Paris"
    assert case.inputs == {"name": "Ada"}
    assert case.metadata == {
        "description": "easy",
        "tags": case.tags,
        "assertions": [
            {"type": "equals", "value": "Note: Paris"},
            {"type": "not-contains-any", "value": ["a", "b"]},
            {"type": "similar", "value": "Hi Ada", "threshold": 0.8},
        ],
    }
    assert case.tags == ["geo", "a,b"]


def test_workbook_yields_displayed_values_from_every_sheet_with_a_header(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Some notes"])
    for name, rows in {"One": [[7, "a", 12.0], ["b", "b", datetime(2024, 2, 1)]], "Two": [["c", "c", True]]}.items():
        sheet = workbook.create_sheet(name)
        for row in (["FAQ"], [], ["Id", "Question", "Answer"], *rows):
            sheet.append(row)
    workbook["One"]["A4"].number_format = "000"

    cases = read_table(tmp_path, serialize_workbook(workbook))

    assert summarize_cases(cases) == [
        {"id": "007", "question": "a", "expected": "12", "metadata": {}},
        {"id": "b", "question": "b", "expected": "2024-02-01", "metadata": {}},
        {"id": "c", "question": "c", "expected": "TRUE", "metadata": {}},
    ]


def test_formula_without_cached_value_is_rejected(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["question", "answer"], ["a", None], ["b", "=1+1"]):
        workbook.active.append(row)
    workbook.active["B2"].number_format = "0.0"

    with pytest.raises(InvalidFileError, match="row 3: the formula in column 2 has no saved value"):
        read_table(tmp_path, serialize_workbook(workbook))


def test_workbook_over_the_uncompressed_size_limit_is_rejected(tmp_path):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "")
        archive.infolist()[0].file_size = 2**30 + 1

    with pytest.raises(InvalidFileError, match="unpacks to more than 1,024 MiB"):
        read_table(tmp_path, content.getvalue())
