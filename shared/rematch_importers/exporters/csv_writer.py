"""Write CSV that is safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from rematch_importers.exporters.cells import Cell, to_cell


def write_csv(headers: list[str], rows: Iterable[Sequence[object]], path: Path) -> None:
    # Without the byte order mark Excel assumes a legacy encoding; without quotes it may split a cell at a semicolon.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_escape_formula, headers))
        writer.writerows([_escape_formula(to_cell(value)) for value in row] for row in rows)


def _escape_formula(cell: Cell) -> Cell:
    if isinstance(cell, str) and (cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))):
        return f"'{cell}"
    return cell
