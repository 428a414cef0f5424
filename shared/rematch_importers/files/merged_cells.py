"""Repeat the value of vertically merged XLSX cells in each of their rows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from openpyxl.utils.cell import column_index_from_string

_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["']""")
_CHUNK_BYTES = 2**18
_MAX_ELEMENT_BYTES = 200
_MAX_RANGES = 2**20


class MergedCells:
    def __init__(self, sheet: Any) -> None:
        """Raise ValueError if the read-only `sheet` has too many merged ranges."""
        self._last_rows_by_first_row: defaultdict[int, dict[int, int]] = defaultdict(dict)
        """The last row number of each range, by its first row number and then its column index."""
        self._open_ranges: dict[int, tuple[int, str]] = {}
        """The last row number and the text of each range that covers the current row, by column index."""
        for range_count, (column, first_row, last_row) in enumerate(_find_ranges(sheet), start=1):
            if range_count > _MAX_RANGES:
                raise ValueError(f"a sheet has more than {_MAX_RANGES:,} merged ranges")
            if first_row != last_row:
                column_index = column_index_from_string(column.decode()) - 1
                self._last_rows_by_first_row[int(first_row)][column_index] = int(last_row)

    def fill_row(self, row_number: int, cells: list[str]) -> list[str]:
        """Return `cells` with merged values filled in. Call it for each row, in order."""
        if not self._last_rows_by_first_row:
            return cells
        # A row with no value of its own only adds height to the row above.
        if any(cells):
            self._open_ranges = {index: item for index, item in self._open_ranges.items() if item[0] >= row_number}
            for index, (_, text) in self._open_ranges.items():
                cells += [""] * (index + 1 - len(cells))
                cells[index] = text
        for index, last_row in self._last_rows_by_first_row.get(row_number, {}).items():
            if index < len(cells):
                self._open_ranges[index] = (last_row, cells[index])
        return cells


def _find_ranges(sheet: Any) -> Iterator[tuple[bytes, ...]]:
    """Scan the sheet's XML, since the ranges follow the rows and openpyxl's streaming mode does not expose them."""
    with sheet._get_source() as stream:
        tail = b""
        while chunk := stream.read(_CHUNK_BYTES):
            content = tail + chunk
            yield from _MERGED_RANGE.findall(content)
            tail = content[-_MAX_ELEMENT_BYTES:]
