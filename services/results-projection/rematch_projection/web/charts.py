"""Computes chart coordinates as percentages of the width, with zero at the center."""

from collections.abc import Iterator

from rematch_contracts.http.views import Change, LabelChange


def compute_interval_positions(change: Change) -> tuple[float, float, float] | None:
    """Return the positions of the lower bound, the estimate and the upper bound."""
    if change.interval is None or change.absolute is None:
        return None
    low, high = change.interval
    scale = 46 / (max(abs(low), abs(high), abs(change.absolute)) or 1)
    return 50 + low * scale, 50 + change.absolute * scale, 50 + high * scale


def iter_label_bars(labels: list[LabelChange]) -> Iterator[tuple[LabelChange, float, float]]:
    """Yield each label with its bar's left edge and width."""
    max_points = max((abs(label.share_points) for label in labels), default=0) or 1
    for label in labels:
        width = 48 * abs(label.share_points) / max_points
        yield label, 50 if label.share_points > 0 else 50 - width, width
