"""Markdown helpers for the reference pages."""

import json
from collections.abc import Iterable, Sequence
from typing import Any


def collapse_whitespace(text: str | None) -> str:
    """Return `text` on one line. Python 3.13 strips a docstring's indentation and 3.11 does not."""
    return " ".join((text or "").split())


def format_code(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def join_sentences(*parts: str | None) -> str:
    return " ".join(filter(None, map(collapse_whitespace, parts)))


def render_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table, or an empty string if `rows` is empty."""
    lines = [
        "| " + " | ".join(collapse_whitespace(cell).replace("|", r"\|") for cell in row) + " |"
        for row in (headings, *rows)
    ]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]]) if lines[1:] else ""


def join_blocks(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def render_document(title: str, *parts: str) -> str:
    return join_blocks("<!-- Written by `make docs`, from the code. -->", f"# {title}", *parts) + "\n"
