"""Read CSV and TSV files."""

import csv
from collections.abc import Iterator
from itertools import islice

from rematch_contracts.models.imports import ImportOptions
from rematch_importers.errors import SkippedRecord
from rematch_importers.files import tables
from rematch_importers.files.base import InputFile, ParsedRecord
from rematch_importers.files.text import MAX_RECORD_CHARACTERS, TOO_LONG_MESSAGE, read_lines

_DELIMITERS = ",;\t|"
_MAX_SNIFFED_CHARACTERS = 500
_MAX_HEADER_CHARACTERS = 2**16


def read_records(file: InputFile, options: ImportOptions) -> Iterator[ParsedRecord | SkippedRecord]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    first_lines = [line[:_MAX_HEADER_CHARACTERS] for _, line in islice(read_lines(file), tables.HEADER_SEARCH_ROWS)]
    first_rows = [
        next(csv.reader([line], delimiter=_detect_delimiter(line), skipinitialspace=True)) for line in first_lines
    ]
    header_index = tables.find_header_index(first_rows, options)
    if header_index is None:
        raise tables.build_missing_header_error(file, first_rows, options)
    lines = (line for _, line in islice(read_lines(file), header_index, None))
    rows = _parse_rows(file, lines, _detect_delimiter(first_lines[header_index]), first_row_number=header_index + 1)
    return tables.parse_table(file, rows, options)


def _detect_delimiter(line: str) -> str:
    """Inspect only `line`, since titles and ragged rows mislead `csv.Sniffer`."""
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(_DELIMITERS, key=line.count, reverse=True)  # By default it prefers any comma.
    try:
        return sniffer.sniff(line[:_MAX_SNIFFED_CHARACTERS], _DELIMITERS).delimiter
    except csv.Error:
        return ","  # A single column.


def _parse_rows(
    file: InputFile, lines: Iterator[str], delimiter: str, first_row_number: int
) -> Iterator[tuple[str, list[str]]]:
    """Yield the location and the cells of each row. A row may span several `lines`."""
    row_number = first_row_number
    row_length = 0

    def limit_row_length() -> Iterator[str]:
        nonlocal row_length
        for line in lines:
            row_length += len(line)
            if row_length > MAX_RECORD_CHARACTERS:
                raise file.build_error(f"row {row_number}", f"{TOO_LONG_MESSAGE}. Check for an unclosed quotation mark")
            yield line

    try:
        for cells in csv.reader(limit_row_length(), delimiter=delimiter, skipinitialspace=True, strict=True):
            yield f"row {row_number}", cells
            row_number += 1
            row_length = 0
    except csv.Error as error:
        cause = "is never closed" if "end of data" in str(error) else "closes before its cell ends"
        hint = "Put the whole cell in quotation marks, and double those inside it"
        raise file.build_error(f"row {row_number}", f"a quotation mark {cause}. {hint}") from None
