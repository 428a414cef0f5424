"""Formats `Results` as lines and table rows, for the terminal and for reports."""

from collections.abc import Iterator
from dataclasses import dataclass

from rematch_contracts.http.views import Results, SideView
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_reporting import formatting, summaries

HEADINGS = ("Metric", "Candidate", "Baseline", "Change", "95% interval", "How sure", "Paired")


@dataclass
class MetricRow:
    """One row of the results table. A list has one line per label."""

    name: str
    candidate: list[str]
    baseline: list[str]
    changes: list[str]
    intervals: list[str]
    p_values: list[str]
    paired: str
    clear: bool
    built_in: bool

    def get_cells(self) -> list[list[str]]:
        """Return the lines of each column, in the order of `HEADINGS`."""
        changes = self.changes, self.intervals, self.p_values
        return [[self.name], self.candidate, self.baseline, *changes, [self.paired]]


def format_side_name(side: SideView) -> str:
    if side.pipeline is None:
        return side.description
    name = f"{side.pipeline} {side.version}"
    return f"{name} ({side.description})" if side.description else name


def format_status(results: Results) -> str:
    status = f"{results.status}, {formatting.pluralize(results.test_cases, 'test case')}"
    if results.clusters and results.compared == results.test_cases != results.clusters:
        status += f" in {formatting.pluralize(results.clusters, 'cluster')}"
    return status


def format_sides(results: Results) -> dict[str, str]:
    return {
        summaries.format_side_label(results.kind, role): "; ".join(
            filter(None, (_format_side_counts(side), ", ".join(summaries.format_turn_counts(side, results.mode))))
        )
        for role, side in results.get_sides().items()
    }


def _format_side_counts(side: SideView) -> str:
    if side.pipeline is None:
        return f"{side.description} ({side.reused:,})"
    counts = {"replayed": side.replayed, "reused": side.reused, "failed": side.failed}
    summary = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    if not summary:
        summary = "nothing" if side.status.is_terminal else "nothing yet"
    return f"{format_side_name(side)}: {summary}"


def iter_metric_rows(results: Results) -> Iterator[MetricRow]:
    built_in_metrics = {metric.key: metric for metric in results.metrics if metric.evaluator == BUILT_IN}
    for metric in results.metrics:
        name, unit = metric.name, formatting.get_unit(metric.evaluator, metric.key)
        if unit == "output_tokens":  # Shown in the row of input_tokens.
            continue
        candidate, baseline = (
            formatting.format_side_value(metric, side)
            + [f"  {missing_count}" for missing_count in summaries.format_missing_counts(metric, side)]
            for side in (metric.candidate, metric.baseline)
        )
        changes = formatting.format_change(metric)
        significance_results = formatting.list_significance_results(metric)
        significance_lines = formatting.format_significance(metric)
        if unit:
            name = formatting.BUILT_IN_NAMES[unit]
        if unit == "duration" and results.measured_apart:
            name += "*"
        if unit == "input_tokens":
            output_tokens = built_in_metrics["output_tokens"]
            name, changes = "Tokens", [formatting.format_tokens_change(metric, output_tokens)]
            significance_results += formatting.list_significance_results(output_tokens)
            significance_lines = formatting.format_tokens_significance(metric, output_tokens)
            candidate = [formatting.format_tokens(metric.candidate.mean, output_tokens.candidate.mean)]
            baseline = [formatting.format_tokens(metric.baseline.mean, output_tokens.baseline.mean)]
        yield MetricRow(
            name,
            candidate,
            baseline,
            changes,
            intervals=[interval for interval, _ in significance_lines],
            p_values=[p_value for _, p_value in significance_lines],
            paired=f"{metric.paired:,}/{results.test_cases:,}",
            clear=any(result.clear for result in significance_results),
            built_in=unit is not None,
        )
