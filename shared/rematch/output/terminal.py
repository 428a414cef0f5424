"""Consoles and tables that print users' text literally, without interpreting markup or escape sequences."""

import sys
from datetime import datetime
from typing import IO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rematch_reporting.escaping import escape_control_characters


def to_plain_text(text: str, style: str = "") -> Text:
    return Text(escape_control_characters(text), style)


def format_local_time(timestamp: datetime) -> str:
    return f"{timestamp.astimezone():%Y-%m-%d %H:%M}"


def create_console(*, stderr: bool = False) -> Console:
    """For a file or a pipe, the console is wide enough that tables do not wrap."""
    stream = sys.stderr if stderr else sys.stdout
    return Console(stderr=stderr, width=None if stream.isatty() else 240, markup=False, emoji=False, highlight=False)


def create_text_console(file: IO[str]) -> Console:
    """Return a console that writes unstyled text to `file`, also in a notebook, where rich would display it."""
    return Console(file=file, width=160, force_jupyter=False, color_system=None, markup=False, highlight=False)


def create_table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), header_style="bold")
    for heading in headings:
        table.add_column(to_plain_text(heading), overflow="fold")
    return table


def add_text_row(table: Table, *cells: str, style: str = "") -> None:
    table.add_row(*(to_plain_text(cell, style) for cell in cells))


def format_next_page_hint(next_cursor: int | None) -> str:
    return f"Next page: --cursor {next_cursor}" if next_cursor else "No more pages."


def print_page(table: Table, next_cursor: int | None) -> None:
    create_console().print(table)
    if next_cursor:
        print(format_next_page_hint(next_cursor))
