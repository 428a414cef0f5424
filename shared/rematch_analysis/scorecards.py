"""Builds a run's scorecard for one Metric: its distribution and its notable sessions."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import special

from rematch_analysis.metrics import Metric
from rematch_analysis.statistics.paired_tests import ALPHA, Values
from rematch_contracts.http.views import Finding, HistogramBin, Scorecard
from rematch_reporting import formatting

ExecutionIndexes = NDArray[np.intp]

_MAX_BINS = 10
_MAX_EXAMPLES = 5
_RARE_SHARE = 0.05
_MIN_GROUP_SIZE = 5
_PERCENT_UNIT = "replay_failed"
"""The unit that shows a share in percent."""


def build_scorecard(metric: Metric, groups: dict[str, ExecutionIndexes]) -> Scorecard:
    """`groups` has the execution indexes of each version, tag and origin. Findings list sessions by that index."""
    row = metric.compute_side_result("candidate", len(metric.scored["candidate"]))
    unit = formatting.get_unit(metric.evaluator, metric.key)
    failed_indexes = np.flatnonzero(metric.get_failure_mask("candidate").any(axis=1))
    findings = (
        [("errors", f"It failed on {formatting.pluralize(len(failed_indexes), 'session')}.", failed_indexes)]
        if len(failed_indexes)
        else []
    )
    bins: list[HistogramBin] = []
    if labels := row.result.labels:
        bins = [HistogramBin(name=label, sessions=round(count)) for label, count in labels.items()]
        shares = {label: metric.compute_case_means("candidate", metric.labels.index(label)) for label in labels}
        findings += _find_group_gaps({f" {label}": share for label, share in shares.items()}, groups, _PERCENT_UNIT)
        findings += (
            (
                "rare label",
                f"{histogram_bin.name}: {histogram_bin.sessions:,} of {row.result.test_cases:,}.",
                np.flatnonzero(shares[histogram_bin.name] > 0),
            )
            for histogram_bin in bins[::-1][:_MAX_EXAMPLES]
            if histogram_bin.sessions <= _RARE_SHARE * row.result.test_cases
        )
    elif metric.type == "number":
        values = metric.compute_case_means("candidate")
        bins = _build_histogram(values[~np.isnan(values)], unit)
        findings += [*_find_group_gaps({"": values}, groups, unit), *_find_outliers(values, unit)]
    notable_findings = [
        Finding.model_validate(
            {"reason": reason, "text": text, "sessions": [str(index) for index in indexes[:_MAX_EXAMPLES]]}
        )
        for reason, text, indexes in findings
    ]
    return Scorecard(**dict(row), distribution=bins, worth_a_look=notable_findings)


def _build_histogram(values: Values, unit: str | None) -> list[HistogramBin]:
    distinct_values, counts = np.unique(values, return_counts=True)
    if len(distinct_values) <= _MAX_BINS:
        names = [formatting.format_amount(value, unit) for value in distinct_values.tolist()]
    else:
        edges = np.linspace(distinct_values[0], distinct_values[-1], _MAX_BINS + 1)
        counts = np.histogram(values, edges)[0]
        names = [
            " to ".join(formatting.format_amount(edge, unit, 3) for edge in edges[index : index + 2].tolist())
            for index in range(_MAX_BINS)
        ]
    return [HistogramBin(name=name, sessions=count) for name, count in zip(names, counts.tolist(), strict=True)]


def _find_outliers(values: Values, unit: str | None) -> Iterator[tuple[str, str, ExecutionIndexes]]:
    """Yield a finding for the values outside Tukey's outer fences, if they are rare."""
    lower_quartile, median, upper_quartile = np.nanquantile(values, [0.25, 0.5, 0.75])
    fence_distance = 3 * (upper_quartile - lower_quartile)
    indexes = np.flatnonzero((values < lower_quartile - fence_distance) | (values > upper_quartile + fence_distance))
    if 0 < len(indexes) <= 2 * _RARE_SHARE * np.count_nonzero(~np.isnan(values)):
        indexes = indexes[np.argsort(-np.abs(values[indexes] - median), kind="stable")]
        sessions = formatting.pluralize(len(indexes), "session")
        median_text = formatting.format_amount(float(median), unit)
        extreme_text = formatting.format_amount(float(values[indexes[0]]), unit)
        yield "outliers", f"{sessions} far from the median of {median_text}, as far as {extreme_text}.", indexes


def _find_group_gaps(
    series: dict[str, Values], groups: dict[str, ExecutionIndexes], unit: str | None
) -> list[tuple[str, str, ExecutionIndexes]]:
    """Return findings for the groups that differ from the rest in any series, largest z-score first."""
    tested_series = list(series.items())
    if len(series) == 2:  # Two labels are complementary, so they are one test.
        del tested_series[1]
    gaps: dict[str, tuple[float, str, ExecutionIndexes]] = {}
    for label_suffix, values in tested_series:
        for name, z_score, group_mean, rest_mean, indexes in _iter_significant_groups(
            values, groups, len(tested_series) * len(groups)
        ):
            if name not in gaps or z_score > gaps[name][0]:
                group_text, rest_text = (
                    formatting.format_amount(group_mean, unit),
                    formatting.format_amount(rest_mean, unit),
                )
                order = np.argsort(values[indexes] * np.sign(rest_mean - group_mean), kind="stable")
                gaps[name] = (
                    z_score,
                    f"{name}: {group_text}{label_suffix}, against {rest_text} for the rest.",
                    indexes[order],
                )
    sorted_gaps = sorted(gaps.values(), key=lambda gap: (-gap[0], gap[1]))
    return [("gap", text, indexes) for _, text, indexes in sorted_gaps[:_MAX_EXAMPLES]]


def _iter_significant_groups(
    values: Values, groups: dict[str, ExecutionIndexes], test_count: int
) -> Iterator[tuple[str, float, float, float, ExecutionIndexes]]:
    """Yield the groups whose mean differs from the rest's, Bonferroni-corrected for `test_count` tests."""
    is_scored = ~np.isnan(values)
    count, total, deviation = int(is_scored.sum()), float(np.nansum(values)), float(np.nanstd(values))
    is_binary = np.isin(values[is_scored], (0, 1)).all()
    if not deviation > 1e-12 * abs(total / count):
        return
    for name, members in groups.items():
        indexes = members[is_scored[members]]
        group_size, rest_size = len(indexes), count - len(indexes)
        if min(group_size, rest_size) < _MIN_GROUP_SIZE:
            continue
        group_total = float(values[indexes].sum())
        group_mean, rest_mean = group_total / group_size, (total - group_total) / rest_size
        z_score = abs(group_mean - rest_mean) / (
            deviation * np.sqrt(count / (count - 1) * (1 / group_size + 1 / rest_size))
        )
        alpha = ALPHA / (2 * test_count)
        # The normal approximation alone would report a single rare label in a small group as a gap.
        if special.ndtr(-z_score) < alpha and not (
            is_binary and _compute_hypergeometric_tail(group_total, group_size, total, count) >= alpha
        ):
            yield name, z_score, group_mean, rest_mean, indexes


def _compute_hypergeometric_tail(
    success_count: float, sample_size: int, total_success_count: float, population_size: int
) -> float:
    """Return the smaller tail probability of `success_count` successes in the sample."""
    support = np.arange(
        max(0, sample_size + total_success_count - population_size), min(sample_size, total_success_count) + 1
    )
    contingency_table = (
        support,
        total_success_count - support,
        sample_size - support,
        population_size - total_success_count - sample_size + support,
    )
    probabilities = special.softmax(-special.gammaln(np.array(contingency_table) + 1).sum(axis=0))
    return float(min(probabilities[support <= success_count].sum(), probabilities[support >= success_count].sum()))
