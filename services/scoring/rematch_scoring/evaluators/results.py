"""The result of one Evaluator on one conversation or turn."""

from collections.abc import Iterable

from rematch_contracts.work import Score, ScoreDetails

EvaluationResult = tuple[Score, ScoreDetails | None]
"""Stored as a JSON array in the checkpoints of per-turn judges."""


def sum_known_costs(costs: Iterable[float | None]) -> float | None:
    """Return None if no item of `costs` is known."""
    known_costs = [cost for cost in costs if cost is not None]
    return sum(known_costs) if known_costs else None
