import csv
import json

import openpyxl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rematch_contracts.models.conversations import TestCase
from rematch_importers.dataset_reader import DatasetReader
from rematch_importers.exporters import write_rows, write_test_cases, xlsx_writer

FORMULAS = ["=1+1", "+1", "-1", "@A1", "\t=1", "\r=1", " =1"]
EDGE_CASE_TEXTS = [
    *FORMULAS,
    "007",
    "'=1",
    "",
    " a ",
    "a\r\nb",
    "\x00",
    "_x000D_",
    "ax005F_b",
    "<r>&</r>",
    "null",
    "\uffff",
]
TEXT = st.lists(st.sampled_from(EDGE_CASE_TEXTS) | st.text(max_size=4), max_size=2).map("".join)
VALUE = st.none() | st.integers() | TEXT | st.lists(TEXT, max_size=2) | st.dictionaries(TEXT, TEXT, max_size=2)


def build_case(question, expected=None, id="-007", **fields):
    return TestCase(id=id, messages=[{"role": "user", "content": question}], expected=expected, **fields)


@pytest.mark.parametrize("format", ["jsonl", "csv", "xlsx"])
@settings(derandomize=True, deadline=None, max_examples=30)
@given(rows=st.lists(st.tuples(TEXT, VALUE), min_size=1, max_size=6))
@example(rows=[(text, text) for text in EDGE_CASE_TEXTS])
@example(rows=[("=😀 " * 30_000, ["x" * 40_000])])
def test_exported_test_cases_round_trip(tmp_path_factory, format, rows):
    cases = [
        build_case(question, value, f"-00{number}", metadata={"a": value}, tags=["a, b"], setup="x = 1\n")
        for number, (question, value) in enumerate(rows)
    ]
    path = tmp_path_factory.getbasetemp() / f"export.{format}"

    write_test_cases(iter(cases), path, format)

    assert list(DatasetReader(path)) == cases


def test_edits_and_new_rows_in_an_exported_workbook_are_imported(tmp_path):
    path = tmp_path / "a.xlsx"
    write_test_cases([build_case("Old?", [1], inputs={"k": 1})], path, "xlsx")
    workbook = openpyxl.load_workbook(path)
    workbook.active["B2"], workbook.active["C2"] = "New?", "[2]"
    workbook.active.append(["b", "Added?", "007", "x, y"])
    workbook.save(path)

    assert list(DatasetReader(path)) == [
        build_case("New?", [2], inputs={"k": 1}),
        build_case("Added?", "007", "b", tags=["x", "y"]),
    ]


def test_text_is_never_a_formula_and_numbers_stay_numeric(tmp_path):
    for format in ("csv", "xlsx"):
        write_rows(["=h", "n"], [[text, -1.5] for text in FORMULAS], tmp_path / f"a.{format}", format)

    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert rows == [["'=h", "n"], *([f"'{text}", -1.5] for text in FORMULAS)]
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert {cell.data_type for cell in sheet["A"]} == {"s"} and sheet["A2"].value == "=1+1"
    assert {cell.value for cell in sheet["B"][1:]} == {-1.5}


def test_workbook_preserves_long_text_large_integers_and_overflow_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx_writer, "MAX_SHEET_ROWS", 3)
    long_text = "😀" * 20_000

    write_rows(["a"], [[long_text], [10**17 + 1], [{"b": 1}]], tmp_path / "a.xlsx", "xlsx")

    workbook = openpyxl.load_workbook(tmp_path / "a.xlsx")
    assert workbook["Rows"]["A2"].value.endswith("[in full on sheet Long cells, row 2]")
    assert "".join(cell.value for cell in workbook["Long cells"][2]) == long_text
    assert workbook["Rows"]["A3"].value == "100000000000000001"
    assert list(workbook["Rows 2"].values) == [("a",), ('{"b": 1}',)]


def test_test_cases_round_trip_across_several_sheets(tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx_writer, "MAX_SHEET_ROWS", 3)
    cases = [build_case("a", id=str(number)) for number in range(5)]

    write_test_cases(cases, tmp_path / "a.xlsx", "xlsx")

    assert list(DatasetReader(tmp_path / "a.xlsx")) == cases


def test_json_lines_export_has_one_object_per_row(tmp_path):
    write_rows(["a", "b"], [["=1", float("nan")]], tmp_path / "a.jsonl", "jsonl")

    assert json.loads((tmp_path / "a.jsonl").read_bytes()) == {"a": "=1", "b": None}
