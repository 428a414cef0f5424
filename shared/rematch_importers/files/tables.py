"""Find a table's header row and parse the rows below it, for both delimited files and workbooks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from pydantic import ValidationError

from rematch_contracts.base import format_validation_errors
from rematch_contracts.models.imports import ImportOptions
from rematch_importers.columns import normalize_header
from rematch_importers.errors import InvalidFileError, SkippedRecord
from rematch_importers.files.base import InputFile, ParsedRecord
from rematch_importers.table_layouts import JSON_COLUMN, Row, detect_layout

HEADER_SEARCH_ROWS = 30
_CODE_FENCE = "```"
"""The last line of a table that was copied from Markdown."""


def find_header_index(rows: Sequence[list[str]], options: ImportOptions) -> int | None:
    """Return the index of the header in `rows`, or None if no row matches a layout.

    A title such as `Questions` can match too, so prefer the highest score, then the most columns, then the first row.
    """
    candidates = [[normalize_header(cell) for cell in row if cell.strip()] for row in rows]
    scores = [detect_layout(headers, options).score for headers in candidates]
    if not any(scores):
        return None
    return max(range(len(rows)), key=lambda index: (scores[index], len(candidates[index])))


def build_missing_header_error(file: InputFile, rows: Sequence[list[str]], options: ImportOptions) -> InvalidFileError:
    stripped_rows = [[cell.strip()[:40] for cell in row if cell.strip()] for row in rows]
    non_empty_rows = [row for row in stripped_rows if row]
    if not non_empty_rows:
        return file.build_error(None, "is empty")
    probable_header = next((row for row in non_empty_rows if len(row) > 1), non_empty_rows[0])
    return file.build_error(
        f"row {stripped_rows.index(probable_header) + 1}",
        f"no column is called {options.question_column or 'question'}. "
        f"Set the option question_column to one of: {', '.join(probable_header[:20])}",
    )


def parse_table(
    file: InputFile, rows: Iterable[tuple[str, list[str]]], options: ImportOptions
) -> Iterator[ParsedRecord | SkippedRecord]:
    """Parse `rows`, which are (location, cells) pairs and start with the header row."""
    rows = iter(rows)
    location, header_cells = next(rows)
    try:
        headers = _parse_headers(header_cells)
        layout = detect_layout(headers, options).layout
        parse_row = layout.build_row_parser(headers, options, file.notes)
        for location, cells in rows:
            if cells == header_cells:
                yield SkippedRecord(location, "repeats the header")
            elif cells != [_CODE_FENCE] and (row := _build_row(headers, cells)):
                yield ParsedRecord(location, layout.NAME, parse_row(row))
    except ValidationError as error:
        raise file.build_error(location, format_validation_errors(error.errors())) from None
    except ValueError as error:
        raise file.build_error(location, str(error)) from None


def _parse_headers(header_cells: list[str]) -> list[str]:
    headers = [normalize_header(cell) for cell in header_cells]
    while headers and not headers[-1]:
        headers.pop()
    for header, column_count in Counter(filter(None, headers)).items():
        if column_count > 1:
            raise ValueError(f"{column_count} columns are called {header}")
    return headers


def _build_row(headers: list[str], cells: list[str]) -> Row:
    column_count = len(headers)
    if headers[-1] == JSON_COLUMN:
        cells = [*cells[: column_count - 1], "".join(cells[column_count - 1 :])]
    for column_number, cell in enumerate(cells[column_count:], start=column_count + 1):
        if cell.strip():
            raise ValueError(
                f"column {column_number} has a value but no header. Add one, or quote cells that contain the delimiter"
            )
    return {
        header or f"column_{column_number}": text
        for column_number, (header, cell) in enumerate(zip(headers, cells, strict=False), start=1)
        if (text := cell.strip().replace("\r\n", "\n").replace("\r", "\n"))
    }
