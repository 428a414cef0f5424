import io
from datetime import datetime, time, timedelta

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.styles.numbers import BUILTIN_FORMATS

from rematch_importers.files.number_formats import format_date, format_number

ACCOUNTING = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'
MOMENT = datetime(2027, 1, 2, 15, 4, 5)


def serialize_sheet(rows, *, merged_ranges=(), number_formats=None):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cell_range in merged_ranges:
        workbook.active.merge_cells(cell_range)
    for cell, number_format in (number_formats or {}).items():
        workbook.active[cell].number_format = number_format
    content = io.BytesIO()
    workbook.save(content)
    return content.getvalue()


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (0.125, "0.0%", "12.5%"),
        (2.675, "0.00", "2.68"),
        (2.5, "0", "3"),
        (-7, "000", "-007"),
        (-0.001, "0.00", "0.00"),
        (0.5, "#.##", ".5"),
        (1234567.891, "#,##0.00", "1,234,567.89"),
        (0.5, "#,##0.00", "0.50"),
        (1234567, '0.0,,"M"', "1.2M"),
        (-1200, '"$"#,##0', "-$1,200"),
        (19.9, "#,##0.00\\ [$€-407]", "19.90 €"),
        (1200, "#,##0\\ [$€-407]", "1,200 €"),
        (-5, ACCOUNTING, "$(5.00)"),
        (0, ACCOUNTING, "0"),
        (5551234567, "[<=9999999]###-####;(###) ###-####", "(555) 123-4567"),
        (5551234, "[<=9999999]###-####;(###) ###-####", "555-1234"),
        (12345, "0.00E+00", "1.23E+04"),
        (0.009999, "0.00E+00", "1.00E-02"),
        (1.75, "# ?/?", "1 3/4"),
        (3, 'General" kg"', "3 kg"),
        (0, '"Yes";;"No"', "No"),
    ],
)
def test_number_is_rendered_as_shown(value, number_format, expected):
    assert format_number(value, number_format) == expected


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (MOMENT, "h:mm AM/PM", "3:04 PM"),
        (MOMENT, "dd/mm/yyyy hh:mm", "02/01/2027 15:04"),
        (MOMENT, "[$-409]dddd, mmmm d, yyyy;@", "Saturday, January 2, 2027"),
        (MOMENT, "d-mmm-yy", "2-Jan-27"),
        (datetime(2027, 1, 2), "mm-dd-yy", "2027-01-02"),
        (datetime(2027, 1, 2), "[$-407]d. mmmm yyyy", "2027-01-02"),
        (time(0, 4, 5, 300_000), "mm:ss.0", "04:05.3"),
        (timedelta(hours=30, minutes=5), "[h]:mm:ss", "30:05:00"),
    ],
)
def test_date_is_rendered_as_shown_unless_that_depends_on_the_locale(value, number_format, expected):
    assert format_date(value, number_format) == expected


@settings(derandomize=True, deadline=None)
@given(
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from(list(BUILTIN_FORMATS.values())) | st.text('0#?.,;%E+/ "\\_[]<@', max_size=8),
)
def test_any_number_format_shows_some_text(value, number_format):
    assert format_number(value, number_format)


def test_workbook_cells_are_read_as_shown(import_file):
    rows = [["question", "expected"], ["VAT?", 0.2], ["Open?", time(9, 30)], ["Free?", True], ["Price?", "#N/A"]]

    cases, summary = import_file("a.xlsx", serialize_sheet(rows, number_formats={"B2": "0%", "B3": "h:mm"}))

    assert [case.expected for case in cases] == ["20%", "9:30", "TRUE", "#N/A"]
    assert summary.warnings == ["expected has the spreadsheet error #N/A, which is read as text."]


def test_merged_cell_holds_for_each_of_its_rows(import_file):
    rows = [["FAQ"], ["question", "expected"], ["a", "x"], ["b"], ["c"], ["d", "y"], [], ["e", "z"]]

    cases, _ = import_file("a.xlsx", serialize_sheet(rows, merged_ranges=["A1:B1", "B3:B4", "A6:A7", "B6:B7"]))

    assert [case.expected for case in cases] == ["x", "x", None, "y", "z"]
