"""Formats values and changes for all interfaces. A change has an arrow and no colour, since it is neutral."""

import math
from datetime import timedelta

from rematch_contracts.http.views import (
    MEASURED_APART,
    CaseMetric,
    GridRow,
    LabelChange,
    MetricResult,
    ScoreCounts,
    SideResult,
    SignificanceResult,
)
from rematch_contracts.models.evaluators import BUILT_IN

NO_VALUE = "—"
NOT_SCORED = "Not scored yet"
_MAX_LABELS_PER_NOTE = 5
BUILT_IN_NAMES = {
    "duration": "Duration",
    "input_tokens": "Tokens in",
    "output_tokens": "Tokens out",
    "cost": "Cost",
    "replay_failed": "Replays failed",
    "diverged": "Diverged",
}
_SHARE_UNITS = ("replay_failed", "diverged")
_BOUND_TEMPLATES = {"duration": "{} s", "cost": "${}", **dict.fromkeys(_SHARE_UNITS, "{}%")}


def format_number(value: float, digits: int = 4) -> str:
    """Round `value` to `digits` significant digits. Uses an exponent only outside [1e-7, 1e15)."""
    if value == 0 or not 1e-7 <= abs(value) < 1e15:
        return f"{value + 0:.{digits}g}" if value else "0"
    text = f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def format_compact_count(count: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "K")):
        if abs(count) >= size * 0.9995:
            return format_number(count / size, 3) + suffix
    return format_number(count, 3)


def get_unit(evaluator: str, metric_key: str) -> str | None:
    """Return the `unit` argument for the formatting functions: a built-in's key, or None for other Metrics."""
    return metric_key if evaluator == BUILT_IN else None


def format_metric_name(metric: CaseMetric | GridRow | MetricResult) -> str:
    return BUILT_IN_NAMES[metric.key] if metric.evaluator == BUILT_IN else metric.name


def format_amount(value: float | None, unit: str | None = None, digits: int = 4) -> str:
    if value is None:
        return NO_VALUE
    match unit:
        case "duration":
            return f"{format_number(value, min(digits, 3))} s"
        case "cost":
            sign = "-" if value < 0 else ""
            return f"{sign}${format_number(abs(value), min(digits, 3))}"
        case "input_tokens" | "output_tokens":
            return format_compact_count(value)
        case _ if unit in _SHARE_UNITS:
            return f"{format_number(100 * value, min(digits, 3))}%"
        case "points":
            return format_number(value, min(digits, 3))
    return format_number(value, digits)


def format_elapsed(seconds: float | None) -> str:
    """Format the duration of a turn or span, in milliseconds if it is under a second."""
    if seconds is None or seconds >= 0.9995:
        return format_amount(seconds, "duration")
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"


def format_signed(value: float, unit: str | None = None, digits: int = 4) -> str:
    text = format_amount(value, unit, digits)
    return f"+{text}" if value > 0 else text


def format_arrow(change: float | None) -> str:
    if not change:
        return ""
    return "↑" if change > 0 else "↓"


def _format_percent_suffix(percent: float | None) -> str:
    return "" if percent is None else f" ({percent:+,.1f}%)"


def format_label_change(change: LabelChange) -> str:
    """Format the change in count and in percentage points. Under one point, one significant digit is shown."""
    points = change.share_points
    share = f"{points:+.0f}" if abs(points) >= 1 else format_signed(points, digits=1)
    return f"{change.label} {format_signed(round(change.count, 2), digits=9)} ({share}%)"


def format_change(metric: MetricResult) -> list[str]:
    """Return one line for a numeric Metric, or one line per changed label."""
    change = metric.change
    if change is None:
        return [NO_VALUE]
    if change.labels is not None:
        return [format_label_change(label) for label in change.labels] or ["No change"]
    if not change.absolute:
        return ["No change"]
    amount = format_signed(change.absolute, get_unit(metric.evaluator, metric.key))
    return [f"{format_arrow(change.absolute)} {amount}{_format_percent_suffix(change.percent)}"]


def format_side_value(metric: MetricResult | GridRow, side: SideResult) -> list[str]:
    if side.labels and side.shares:
        return [
            f"{label} {format_number(round(count, 2), 9)} ({side.shares[label]:.0%})"
            for label, count in side.labels.items()
        ]
    return [format_amount(side.mean, get_unit(metric.evaluator, metric.key))]


def format_tokens(input_tokens: float | None, output_tokens: float | None) -> str:
    if input_tokens is None or output_tokens is None:
        return NO_VALUE
    return f"{format_compact_count(input_tokens)} in / {format_compact_count(output_tokens)} out"


def format_tokens_change(input_tokens: MetricResult, output_tokens: MetricResult) -> str:
    parts = []
    for metric, direction in ((input_tokens, "in"), (output_tokens, "out")):
        if metric.change is None or metric.change.absolute is None:
            return NO_VALUE
        change = metric.change.absolute
        percent = _format_percent_suffix(metric.change.percent) if change else ""
        parts.append(f"{format_signed(change, metric.key)} {direction}{percent}")
    return " / ".join(parts) if any(not part.startswith("0 ") for part in parts) else "No change"


def _count_decimals(magnitude: float) -> int:
    """Return the number of decimal places that shows the first significant digit of `magnitude`."""
    return -math.floor(math.log10(magnitude))


def format_interval(interval: tuple[float, float] | None, unit: str | None) -> str:
    """Format both bounds with the same number of decimals.

    The precision distinguishes the bounds from zero and from each other, with two to four significant digits.
    """
    if interval is None:
        return NO_VALUE
    low, high = (bound * 100 if unit in _SHARE_UNITS else bound for bound in interval)
    suffix = " pts" if unit == "points" else ""
    max_magnitude = max(abs(low), abs(high))
    if not 1e-7 <= max_magnitude < 1e15:
        return " to ".join(format_signed(bound, unit, 2) for bound in interval) + suffix
    required_decimals = max(_count_decimals(abs(value)) for value in (low, high, high - low) if value)
    leading_decimals = _count_decimals(max_magnitude)
    decimals = max(0, leading_decimals + 1, min(required_decimals, leading_decimals + 3))
    template = _BOUND_TEMPLATES.get(unit or "", "{}")

    def format_bound(bound: float) -> str:
        text = template.format(f"{abs(bound):,.{decimals}f}")
        if bound == 0:
            return text
        return f"+{text}" if bound > 0 else f"-{text}"

    return f"{format_bound(low)} to {format_bound(high)}{suffix}"


def format_p_value(significance: SignificanceResult) -> str:
    if significance.method == MEASURED_APART:
        return "not tested"
    if significance.too_few_cases or significance.p_value is None:
        return "too few cases"
    digits = 3 if significance.p_value > 0.1 else 2
    p_value = "p<0.001" if significance.p_value < 0.001 else f"p={format_number(significance.p_value, digits)}"
    if _depends_on_missing_results(significance):
        return f"clear in these cases, {p_value}; results missing"
    if significance.clear and significance.interval and significance.interval[0] <= 0 <= significance.interval[1]:
        # The test shows that the sides differ. The interval also allows for a rare, unseen case that offsets it.
        return f"clear in these cases, {p_value}; size uncertain"
    return f"{'clear' if significance.clear else 'unclear'}, {p_value}"


def _depends_on_missing_results(significance: SignificanceResult) -> bool:
    """True for a clear change whose `missing_bounds` include zero, within rounding error."""
    if not (significance.clear and significance.missing_bounds):
        return False
    low, high = significance.missing_bounds
    return max(low, -high) <= 1e-9 * (high - low)


def list_significance_results(metric: MetricResult) -> list[SignificanceResult]:
    """Return one result per line of `format_change`, or none for an unchanged built-in."""
    change = metric.change
    if change is None or (metric.evaluator == BUILT_IN and not change.absolute):
        return []
    return [change] if change.labels is None else [*change.labels]


def format_significance(metric: MetricResult) -> list[tuple[str, str]]:
    return [
        (format_interval(significance.interval, get_interval_unit(metric)), format_p_value(significance))
        for significance in list_significance_results(metric)
    ]


def get_interval_unit(metric: MetricResult) -> str | None:
    return "points" if metric.type == "label" else get_unit(metric.evaluator, metric.key)


def format_tokens_significance(input_tokens: MetricResult, output_tokens: MetricResult) -> list[tuple[str, str]]:
    metrics_by_direction = {"in": input_tokens, "out": output_tokens}
    return [
        (f"{direction} {interval}", p_value)
        for direction, metric in metrics_by_direction.items()
        for interval, p_value in format_significance(metric)
    ]


def format_direction_counts(significance: SignificanceResult, unit: str | None) -> str:
    """Format the numbers of test cases that increased, decreased and stayed equal."""
    counts = f"{significance.up:,} up, {significance.down:,} down, {significance.equal:,} equal"
    if significance.standard_error is None:
        return counts
    return f"{counts} · standard error {_format_magnitude(significance.standard_error, unit)}"


def _format_magnitude(value: float | None, unit: str | None) -> str:
    text = format_amount(value, unit, 2)
    return f"{text} pts" if unit == "points" and value is not None else text


def format_sensitivity(metric: MetricResult) -> str:
    """Describe the missing-result bounds, detectable change and run-to-run spread. A built-in has only bounds."""
    change, parts = metric.change, []
    if change is None:
        return ""
    unit, scale = get_interval_unit(metric), 100 if metric.type == "label" else 1
    is_built_in = metric.evaluator == BUILT_IN
    is_qualified = any(map(_depends_on_missing_results, list_significance_results(metric)))
    if is_qualified and change.missing_bounds and (is_built_in or not metric.lost):
        bounds_text = format_interval(change.missing_bounds, unit)
        parts.append(f"with the missing results, the change could be from {bounds_text}")
    if is_built_in:
        return f"{parts[0]}." if parts else ""
    if (metric.lost or is_qualified) and change.missing_bounds_by_label:
        bounds = [
            f"{label} {format_interval(interval, unit)}" for label, interval in change.missing_bounds_by_label.items()
        ]
        parts.append(f"with the lost test cases, the change could be {', '.join(bounds[:_MAX_LABELS_PER_NOTE])}")
    if change.detectable and not any(significance.clear for significance in list_significance_results(metric)):
        detectable = _format_magnitude(change.detectable, unit)
        parts.append(f"these test cases would detect a change of about {detectable} or more")
    spreads = [side.run_to_run_spread for side in (metric.candidate, metric.baseline)]
    if spreads != [None, None]:
        candidate, baseline = (
            _format_magnitude(None if spread is None else spread * scale, unit) for spread in spreads
        )
        parts.append(f"run-to-run spread {candidate} against {baseline}")
    return "; ".join(parts) + "." if parts else ""


def format_case_value(counts: ScoreCounts, unit: str | None) -> str:
    if counts.labels:
        return ", ".join(f"{label} ×{count}" if counts.scored > 1 else label for label, count in counts.labels.items())
    if counts.diverged and not counts.scored:
        return "diverged"
    return format_amount(counts.mean, unit) if _has_result(counts) else NOT_SCORED


def _has_result(counts: ScoreCounts) -> bool:
    return bool(counts.scored or counts.errored or counts.not_applicable or counts.diverged)


def _format_case_sides(metric: CaseMetric) -> list[str]:
    """Return the formatted values of the Baseline and the Candidate, in that order."""
    unit = get_unit(metric.evaluator, metric.key)
    sides = metric.baseline, metric.candidate
    return [format_case_value(side, unit) if side.scored or side.diverged else NO_VALUE for side in sides]


def has_case_changed(metric: CaseMetric) -> bool:
    """Return True if the sides differ at display precision."""
    # Labels are compared by share, since the sides may have different numbers of repetitions.
    baseline_shares, candidate_shares = (
        {label: count / side.scored for label, count in (side.labels or {}).items()}
        for side in (metric.baseline, metric.candidate)
    )
    if baseline_shares and baseline_shares == candidate_shares:
        return False
    baseline, candidate = _format_case_sides(metric)
    return baseline != candidate


def format_case_change(metric: CaseMetric) -> str:
    """Return "baseline → candidate", or only the Candidate's value if it is unchanged."""
    sides = metric.baseline, metric.candidate
    if not any(map(_has_result, sides)):
        return NOT_SCORED
    baseline, candidate = _format_case_sides(metric)
    text = f"{baseline} → {candidate}" if has_case_changed(metric) else candidate
    return f"{text} (errored)" if any(side.errored for side in sides) else text


def pluralize(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_age(elapsed: timedelta) -> str:
    seconds = max(0, int(elapsed.total_seconds()))
    for unit_seconds, noun in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= unit_seconds:
            return pluralize(seconds // unit_seconds, noun)
    return pluralize(seconds, "second")
