"""Mappings from table columns to test case fields. Each module here implements `TableLayout` and is discovered."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from rematch_contracts.models.imports import ImportOptions
from rematch_importers.discovery import discover_modules
from rematch_importers.import_notes import ImportNotes
from rematch_importers.json_values import JsonObject

Row = dict[str, Any]
"""The non-empty cells of a row, as text by normalized header, or the non-empty fields of a flat record."""
RowParser = Callable[[Row], JsonObject]

JSON_COLUMN = "rematch_test_case"
"""If this is the last column, its text may continue in the cells to its right, since XLSX limits a cell's length."""


class TableLayout(Protocol):
    NAME: str

    def score_headers(self, headers: list[str], options: ImportOptions) -> int:
        """Return 0 if `headers` do not match. The highest score selects both the layout and the header row."""

    def build_row_parser(self, headers: list[str], options: ImportOptions, notes: ImportNotes) -> RowParser:
        """Add the role of each column to `notes`. Raise ValueError for invalid `headers`.

        The returned parser raises ValueError for an invalid row.
        """


class LayoutMatch(NamedTuple):
    score: int
    layout: TableLayout


def detect_layout(headers: list[str], options: ImportOptions) -> LayoutMatch:
    """Return the layout with the highest score, which is 0 if none matches."""
    layouts: list[TableLayout] = discover_modules(__name__)
    matches = (LayoutMatch(layout.score_headers(headers, options), layout) for layout in layouts)
    return max(matches, key=lambda match: match.score)
