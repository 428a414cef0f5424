"""The value ranges that bound a gate's worst case: declared by the Metric, or assumed conservatively."""

from dataclasses import dataclass

import numpy as np

from rematch_analysis.metrics import Metric
from rematch_analysis.score_pages import ScorePage
from rematch_analysis.statistics.mean_bounds import Interval, Values
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_contracts.models.gates import Gate
from rematch_reporting import formatting

_MIN_ASSUMED_COUNT = 10
"""Integers may be counts, whose rare large values a sample of zeros and ones does not show."""


@dataclass(frozen=True)
class GateRanges:
    candidate: Interval
    baseline: Interval
    is_known: bool
    """False if the ranges were assumed from the observed values, which rules out an early stop."""


def infer_bool_range(metric: Metric, score_pages: list[ScorePage]) -> Interval | None:
    """Return (0, 1) if `metric` has a bool in `score_pages` and no value of another type, or else None.

    Scores from version 0.1 have no recorded type, so they only need to lie in that range.
    """
    has_bool = any(metric.key in score_page.bool_keys for score_page in score_pages)
    if not has_bool or any(metric.key in score_page.non_bool_keys for score_page in score_pages):
        return None
    values = np.concatenate([side.values[metric.scored[role]] for role, side in metric.sides.items()])
    return (0, 1) if metric.type == "number" and ((values >= 0) & (values <= 1)).all() else None


def get_known_range(gate: Gate, metric: Metric) -> Interval | None:
    if gate.label is not None or (metric.evaluator, metric.key) == (BUILT_IN, "replay_failed"):
        return 0, 1
    return metric.range


def get_gate_ranges(gate: Gate, metric: Metric) -> GateRanges:
    """Return each side's range.

    An assumed Baseline range ignores the Candidate's values, so a worse Candidate cannot narrow the worst case.
    """
    if known_range := get_known_range(gate, metric):
        return GateRanges(known_range, known_range, is_known=True)
    candidate, baseline = (side.values[metric.scored[role]] for role, side in metric.sides.items())
    min_high = 0.0
    if metric.evaluator != BUILT_IN:
        may_be_count = gate.max_rise is not None and bool((baseline == np.rint(baseline)).all())
        min_high = _MIN_ASSUMED_COUNT if may_be_count else 1
    high = float(baseline.max(initial=min_high)) or 1.0
    baseline_range = _get_assumed_low(baseline, high), high
    candidate_range = min(baseline_range[0], _get_assumed_low(candidate, high)), float(candidate.max(initial=high))
    return GateRanges(candidate_range, baseline_range, is_known=False)


def _get_assumed_low(values: Values, high: float) -> float:
    """Return 0 if no value is negative, else the lower of the minimum and `-high`."""
    lowest = float(values.min(initial=0))
    return min(lowest, -high) if lowest < 0 else 0.0


def format_assumed_range(ranges: GateRanges, metric: Metric) -> str:
    """Return a sentence to append to a gate's reason, or "" for a known range."""
    if ranges.is_known:
        return ""
    low, high = (
        formatting.format_amount(end, formatting.get_unit(metric.evaluator, metric.key)) for end in ranges.candidate
    )
    if metric.evaluator == BUILT_IN:
        return f" This assumes values from {low} to {high}."
    return f" This assumes values from {low} to {high}; to change that, declare range: [low, high] beside code."


def can_settle_early(gate: Gate, metric: Metric) -> bool:
    return gate.never is not None or get_known_range(gate, metric) is not None
