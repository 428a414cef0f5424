"""Read every visible sheet of an XLSX workbook that has a header row."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import date, time, timedelta
from functools import cache
from itertools import chain, islice
from typing import Any, BinaryIO

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL

from rematch_contracts.models.imports import ImportOptions
from rematch_importers.errors import InvalidFileError, SkippedRecord
from rematch_importers.files import tables
from rematch_importers.files.base import InputFile, ParsedRecord
from rematch_importers.files.merged_cells import MergedCells
from rematch_importers.files.number_formats import format_date, format_number
from rematch_importers.files.text import MAX_RECORD_CHARACTERS, TOO_LONG_MESSAGE

_MAX_UNCOMPRESSED_MIB = 1024
_MAX_IN_MEMORY_MIB = 128
"""The limit for archive members that are not streamed, mainly the shared strings."""
_MAX_ROWS = 2**20
_ESCAPE_SEQUENCE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_", re.IGNORECASE)


def read_records(file: InputFile, options: ImportOptions) -> Iterator[ParsedRecord | SkippedRecord]:
    with ExitStack() as stack:
        workbook = stack.enter_context(_open_workbook(file, with_formulas=False))
        get_formula_workbook = cache(lambda: stack.enter_context(_open_workbook(file, with_formulas=True)))
        headerless_sheets: list[tuple[str, list[list[str]]]] = []
        sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        for sheet in sheets:
            rows = _read_rows(file, sheet, get_formula_workbook)
            first_rows = list(islice(rows, tables.HEADER_SEARCH_ROWS))
            first_cells = [cells for _, cells in first_rows]
            header_index = tables.find_header_index(first_cells, options)
            if header_index is None:
                headerless_sheets.append((sheet.title, first_cells))
            else:
                yield from tables.parse_table(file, chain(first_rows[header_index:], rows), options)
        skipped_sheets = [(title, cells) for title, cells in headerless_sheets if any(map(any, cells))]
        if len(headerless_sheets) == len(sheets):
            raise tables.build_missing_header_error(file, skipped_sheets[0][1] if skipped_sheets else [], options)
        yield from (SkippedRecord(f"sheet {title}", "has no question column") for title, _ in skipped_sheets)


@contextmanager
def _translate_errors(file: InputFile) -> Iterator[None]:
    try:
        yield
    except InvalidFileError:
        raise
    except Exception as error:  # openpyxl propagates any exception from its ZIP and XML parsers.
        raise file.build_error(None, f"is not a valid XLSX workbook: {str(error)[:200]}") from None


@contextmanager
def _open_workbook(file: InputFile, *, with_formulas: bool) -> Iterator[Any]:
    with file.path.open("rb") as stream, closing(_load_workbook(file, stream, with_formulas)) as workbook:
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # Some programs write wrong dimensions, which would truncate the table.
        yield workbook


def _load_workbook(file: InputFile, stream: BinaryIO, with_formulas: bool) -> Any:
    with _translate_errors(file), warnings.catch_warnings():
        # zipfile decompresses no more than a member's declared size, so these sums are upper bounds.
        members = zipfile.ZipFile(stream).infolist()
        if sum(member.file_size for member in members) > _MAX_UNCOMPRESSED_MIB * 2**20:
            raise file.build_error(None, f"unpacks to more than {_MAX_UNCOMPRESSED_MIB:,} MiB. Save it as CSV")
        in_memory_bytes = sum(
            member.file_size for member in members if not member.filename.startswith(("xl/worksheets/", "xl/media/"))
        )
        if in_memory_bytes > _MAX_IN_MEMORY_MIB * 2**20:
            cause = f"has more than {_MAX_IN_MEMORY_MIB} MiB of shared text and styles. Save it as CSV"
            raise file.build_error(None, cause)
        warnings.simplefilter("ignore")  # openpyxl warns about unsupported styles and extensions.
        return openpyxl.load_workbook(stream, read_only=True, data_only=not with_formulas, keep_links=False)


def _read_rows(file: InputFile, sheet: Any, get_formula_workbook: Callable[[], Any]) -> Iterator[tuple[str, list[str]]]:
    formula_rows: Iterator[tuple[int, Any]] | None = None
    with _translate_errors(file):
        merged_cells = MergedCells(sheet)
        for row_number, row in enumerate(sheet.iter_rows(), start=1):
            location = f"sheet {sheet.title}, row {row_number}"
            cells = merged_cells.fill_row(row_number, [_format_cell(cell) for cell in row])
            if row_number > _MAX_ROWS:
                raise file.build_error(location, f"a sheet is limited to {_MAX_ROWS:,} rows")
            if sum(map(len, cells)) > MAX_RECORD_CHARACTERS:
                raise file.build_error(location, TOO_LONG_MESSAGE)
            # A formula without a cached value reads as a blank cell. Only the workbook with formulas reveals it.
            blank_columns = [
                cell.column for cell in row if cell is not EMPTY_CELL and cell.value is None and cell.data_type == "n"
            ]
            if blank_columns:
                if formula_rows is None:
                    formula_rows = enumerate(get_formula_workbook()[sheet.title].iter_rows(), start=1)
                formula_row = next(candidate for number, candidate in formula_rows if number == row_number)
                for column in blank_columns:
                    if formula_row[column - 1].data_type == "f":
                        cause = f"the formula in column {column} has no saved value. Save the file in a spreadsheet"
                        raise file.build_error(location, cause)
            yield location, cells


def _format_cell(cell: Any) -> str:
    value = cell.value
    match value:
        case None:
            return ""
        case str():
            return _ESCAPE_SEQUENCE.sub(lambda match: chr(int(match[1], 16)), value)
        case bool():
            return str(value).upper()
        case int() | float():
            return format_number(value, cell.number_format)
        case date() | time() | timedelta():
            return format_date(value, cell.number_format)
    return str(value)
