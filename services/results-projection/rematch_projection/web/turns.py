"""Lays out conversations side by side: the turns on a page, the first differing tool call, and span trees."""

from collections.abc import Iterator
from itertools import zip_longest

from rematch_contracts.models.conversations import Span, Turn
from rematch_projection.web.text import MAX_TEXT_LENGTH

MAX_TOOL_CALLS = 50
_PAGE_BUDGET = 30_000
"""Characters of Markdown per page, which dominate the rendering time. The costs below are in the same unit."""
_TURN_COST, _TOOL_CALL_COST = 300, 50


def iter_turn_rows(sides: list[list[Turn]], start: int) -> Iterator[tuple[int, list[Turn | None]]]:
    """Yield each turn's index and each side's turn, from `start` until the page budget is used up."""
    total_cost = 0
    for turn_index, row in enumerate(zip_longest(*(side[start:] for side in sides)), start):
        if total_cost >= _PAGE_BUDGET:
            return
        yield turn_index, list(row)
        for turn in filter(None, row):
            total_cost += (
                _TURN_COST
                + min(len(turn.reply or ""), MAX_TEXT_LENGTH)
                + min(len(turn.reasoning or ""), MAX_TEXT_LENGTH)
                + _TOOL_CALL_COST * min(len(turn.tool_calls), MAX_TOOL_CALLS)
            )


def find_first_differing_call(sides: list[list[Turn]]) -> tuple[int, int] | None:
    """Return the turn index and call index of the first tool call that differs between the sides."""
    for turn_index, row in enumerate(zip_longest(*filter(None, sides))):
        for call_index, calls in enumerate(zip_longest(*(turn.tool_calls if turn else () for turn in row))):
            first, *others = (call and (call.name, call.arguments) for call in calls)
            if any(other != first for other in others):
                return turn_index, call_index
    return None


def iter_span_tree(spans: list[Span], trace_id: str | None) -> Iterator[tuple[int, Span, float, float]]:
    """Yield spans depth first, each with its depth, and its start and length as percentages of the trace."""
    trace_spans = sorted((span for span in spans if span.trace_id == trace_id), key=lambda span: span.start)
    children: dict[str | None, list[Span]] = {}
    ids = {span.id for span in trace_spans}
    for span in trace_spans:
        children.setdefault(span.parent_id if span.parent_id in ids else None, []).append(span)
    pending = [(0, span) for span in reversed(children.pop(None, []))]
    scale = 100 / (max((span.end - trace_spans[0].start for span in trace_spans), default=0) or 1)
    while pending:
        depth, span = pending.pop()
        yield depth, span, (span.start - trace_spans[0].start) * scale, max((span.end - span.start) * scale, 0.5)
        pending += ((depth + 1, child) for child in reversed(children.pop(span.id, [])))
