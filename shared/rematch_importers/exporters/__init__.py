"""Stream test cases and tables to JSON Lines, CSV or XLSX. A spreadsheet evaluates no exported cell as a formula."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from pydantic_core import to_json

from rematch_contracts.models.conversations import TestCase
from rematch_importers.exporters.cells import to_cell
from rematch_importers.exporters.csv_writer import write_csv
from rematch_importers.exporters.xlsx_writer import split_text, write_xlsx
from rematch_importers.table_layouts.rematch_export import HEADERS, build_editable_cells

ExportFormat = Literal["jsonl", "csv", "xlsx"]


def write_test_cases(cases: Iterable[TestCase], path: Path, format: ExportFormat) -> None:
    """Write `cases` so that `DatasetReader` reads them back unchanged."""
    serialized_cases = ((case, case.model_dump_json(exclude_defaults=True)) for case in cases)
    if format == "jsonl":
        with path.open("wb") as file:
            file.writelines(f"{case_json}\n".encode() for _, case_json in serialized_cases)
    elif format == "csv":
        write_csv(HEADERS, ([*build_editable_cells(case), case_json] for case, case_json in serialized_cases), path)
    else:
        # XLSX escape sequences start with `_x`, and programs disagree on how to escape them, so use a JSON escape.
        rows = (
            [*build_editable_cells(case), *split_text(case_json.replace("_x", "\\u005fx"))]
            for case, case_json in serialized_cases
        )
        write_xlsx(HEADERS, rows, path)


def write_rows(headers: list[str], rows: Iterable[Sequence[object]], path: Path, format: ExportFormat) -> None:
    """Write a table. Raise ValueError for duplicate `headers` in JSON Lines, or too many columns in XLSX."""
    if format == "csv":
        write_csv(headers, rows, path)
    elif format == "xlsx":
        write_xlsx(headers, rows, path)
    else:
        _write_jsonl(headers, rows, path)


def _write_jsonl(headers: list[str], rows: Iterable[Sequence[object]], path: Path) -> None:
    if len(set(headers)) < len(headers):
        raise ValueError("column headers must be unique, since they become the keys of a JSON object")
    with path.open("wb") as file:
        records = (dict(zip(headers, row, strict=True)) for row in rows)
        file.writelines(to_json(record, inf_nan_mode="null", fallback=to_cell) + b"\n" for record in records)
