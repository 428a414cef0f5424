"""Converts results to pandas DataFrames. An absent value is NaN or NA, and never 0."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from rematch.errors import RematchError
from rematch_contracts.http.views import CaseRow, Change, MetricResult, ScoreCounts, SignificanceResult

if TYPE_CHECKING:
    from pandas import DataFrame

_VALUE_DTYPES = dict.fromkeys(("candidate", "baseline", "change"), "float")
_METRIC_DTYPES = {
    **dict.fromkeys(("metric", "label"), "string"),
    **_VALUE_DTYPES,
    **dict.fromkeys(("low", "high", "p_value"), "float"),
    "clear": "bool",
    "paired": "int",
}
_CASE_DTYPES = {
    "test_case": "string",
    "tags": "object",
    "metric": "string",
    **_VALUE_DTYPES,
    **dict.fromkeys(("candidate_label", "baseline_label", "candidate_state", "baseline_state"), "string"),
}


def build_metrics_frame(metrics: list[MetricResult]) -> "DataFrame":
    return _build_frame((row for metric in metrics for row in _iter_metric_rows(metric)), _METRIC_DTYPES)


def build_cases_frame(cases: Iterable[CaseRow]) -> "DataFrame":
    return _build_frame((row for case in cases for row in _iter_case_rows(case)), _CASE_DTYPES)


def _iter_metric_rows(metric: MetricResult) -> Iterator[tuple[Any, ...]]:
    change, sides = metric.change or Change(), (metric.candidate, metric.baseline)

    def get_significance_cells(significance: SignificanceResult, divisor: float) -> tuple[Any, ...]:
        low, high = (bound / divisor for bound in significance.interval) if significance.interval else (None, None)
        return low, high, significance.p_value, significance.clear, metric.paired

    if metric.type != "label":
        yield metric.name, None, *(side.mean for side in sides), change.absolute, *get_significance_cells(change, 1)
    label_changes = {label_change.label: label_change for label_change in change.labels or ()}
    for label in dict.fromkeys(label for side in sides for label in side.shares or ()):
        shares = [side.shares.get(label, 0) if side.shares else None for side in sides]
        share_change: float | None = 0 if metric.change else None
        if label in label_changes:
            share_change = label_changes[label].share_points / 100
        significance = label_changes.get(label, SignificanceResult())
        yield metric.name, label, *shares, share_change, *get_significance_cells(significance, 100)


def _iter_case_rows(case: CaseRow) -> Iterator[tuple[Any, ...]]:
    for metric in case.metrics:
        sides = metric.candidate, metric.baseline
        values = *(side.mean for side in sides), metric.change
        yield case.id, case.tags, metric.name, *values, *map(_get_most_frequent_label, sides), *map(_get_state, sides)


def _get_most_frequent_label(counts: ScoreCounts) -> str | None:
    return max(counts.labels, key=counts.labels.__getitem__) if counts.labels else None


def _get_state(counts: ScoreCounts) -> str:
    count_by_state = {
        "scored": counts.scored,
        "errored": counts.errored,
        "not applicable": counts.not_applicable,
        "diverged": counts.diverged,
    }
    return next((state for state, count in count_by_state.items() if count), "not scored")


def _build_frame(rows: Iterable[tuple[Any, ...]], dtypes: dict[str, str]) -> "DataFrame":
    try:
        import pandas
    except ImportError:
        raise RematchError("DataFrames need pandas: pip install pandas") from None
    return pandas.DataFrame(list(rows), columns=list(dtypes)).astype(dtypes)
