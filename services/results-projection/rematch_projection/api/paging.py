"""Cursor pagination: the query parameters and the response page."""

from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

import asyncpg
from fastapi import Query

from rematch_contracts.http.views import Page

T = TypeVar("T")

Limit = Annotated[int, Query(ge=1, le=500)]
Cursor = Annotated[int | None, Query(ge=0, lt=2**31, description="The `next_cursor` of the page before.")]
EventCursor = Annotated[int | None, Query(ge=0, lt=2**62, description="The `next_cursor` of the page before.")]

MAX_EVENT_CURSOR = 2**62


def build_page(rows: Sequence[asyncpg.Record], limit: int, build_item: Callable[[asyncpg.Record], T]) -> Page[T]:
    """Build a page from up to `limit + 1` `rows` in descending `number`. An extra row means there is a next page."""
    return Page(
        items=[build_item(row) for row in rows[:limit]], next_cursor=rows[limit - 1]["number"] if rows[limit:] else None
    )
