"""Write XLSX in constant memory, without losing data to the limits on rows, cell length and precision."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rematch_importers.exporters.cells import Cell, to_cell

MAX_SHEET_ROWS = 2**20
_MAX_SHEET_COLUMNS = 2**14
_MAX_CELL_CODE_UNITS = 32_767
"""In UTF-16, where a character takes one or two code units."""
_CHUNK_CHARACTERS = _MAX_CELL_CODE_UNITS // 2
_EXACT_INTEGER_LIMIT = 10**15


def write_xlsx(headers: list[str], rows: Iterable[Sequence[object]], path: Path) -> None:
    import xlsxwriter  # Slow to import, and rarely needed.

    with tempfile.TemporaryDirectory() as temporary_directory, path.open("wb") as file:
        workbook = xlsxwriter.Workbook(
            file, {"constant_memory": True, "use_zip64": True, "tmpdir": temporary_directory}
        )
        table_writer = _SheetWriter(workbook, "Rows", headers)
        overflow_writer = _SheetWriter(workbook, "Long cells", ["text"])
        table_writer.add_sheet()
        for row in rows:
            table_writer.append_row([_apply_cell_limits(to_cell(value), overflow_writer) for value in row])
        workbook.close()


def split_text(text: str) -> list[str]:
    """Split `text` into chunks that each fit in a cell."""
    return [text[start : start + _CHUNK_CHARACTERS] for start in range(0, len(text), _CHUNK_CHARACTERS)]


class _SheetWriter:
    """Appends rows, and continues in a new sheet when the current one is full."""

    def __init__(self, workbook: Any, name: str, headers: list[str]) -> None:
        self._workbook = workbook
        self._name = name
        self._headers = headers
        self._sheet: Any = None
        self._sheet_count = 0
        self._row_count = MAX_SHEET_ROWS  # So that the first row adds the first sheet.

    @property
    def last_row_location(self) -> str:
        return f"sheet {self._sheet.name}, row {self._row_count}"

    def add_sheet(self) -> None:
        self._sheet_count += 1
        self._row_count = 0
        title = self._name if self._sheet_count == 1 else f"{self._name} {self._sheet_count}"
        self._sheet = self._workbook.add_worksheet(title)
        self._sheet.freeze_panes(1, 0)
        self.append_row(self._headers)

    def append_row(self, cells: Sequence[Cell]) -> None:
        if len(cells) > _MAX_SHEET_COLUMNS:
            raise ValueError(f"a workbook is limited to {_MAX_SHEET_COLUMNS:,} columns. Export as CSV or JSONL")
        if self._row_count == MAX_SHEET_ROWS:
            self.add_sheet()
        for column_index, cell in enumerate(cells):
            self._write_cell(column_index, cell)
        self._row_count += 1

    def _write_cell(self, column_index: int, cell: Cell) -> None:
        if isinstance(cell, bool):
            self._sheet.write_boolean(self._row_count, column_index, cell)
        elif isinstance(cell, int | float):
            self._sheet.write_number(self._row_count, column_index, cell)
        elif cell and cell.startswith("<r>") and cell.endswith("</r>"):
            # xlsxwriter would treat this text as rich-text markup, and write it unescaped.
            self._sheet.write_rich_string(self._row_count, column_index, cell[0], cell[1], cell[2:])
        elif cell:
            self._sheet.write_string(self._row_count, column_index, cell)


def _apply_cell_limits(cell: Cell, overflow_writer: _SheetWriter) -> Cell:
    """Return a value that fits in a cell. Text that is too long is written in full to `overflow_writer`."""
    if isinstance(cell, int) and abs(cell) >= _EXACT_INTEGER_LIMIT:
        return str(cell)  # A spreadsheet would round it.
    if (
        isinstance(cell, str)
        and len(cell) > _CHUNK_CHARACTERS
        and len(cell.encode("utf-16-le")) > 2 * _MAX_CELL_CODE_UNITS
    ):
        overflow_writer.append_row(split_text(cell))
        return f"{cell[: _CHUNK_CHARACTERS - 100]}… [in full on {overflow_writer.last_row_location}]"
    return cell
