"""Evaluates a gate on a Metric's values."""

import unicodedata

import numpy as np

from rematch_analysis.gates.margins import MarginResult, MarginTest, Schedule
from rematch_analysis.gates.ranges import format_assumed_range, get_gate_ranges
from rematch_analysis.metrics import Mask, Metric
from rematch_analysis.score_pages import ScoreStatus
from rematch_analysis.statistics.paired_tests import ClusterIds, Values
from rematch_analysis.statistics.waves import CallTiming
from rematch_contracts.http.views import GateResult
from rematch_contracts.models.evaluators import BUILT_IN, matches_metric_name
from rematch_contracts.models.experiments import Role
from rematch_contracts.models.gates import DEFAULT_MIN_PAIRED, Gate, Verdict
from rematch_reporting import formatting
from rematch_reporting.formatting import pluralize

_MAX_LISTED_VALUES = 10
"""The maximum number of values that a reason lists."""
_MEASURED_APART_REASON = (
    "The sides were measured at different times, so drift of the endpoint or the machine may cause or hide a change."
    " Replay both sides in one run, with --fresh."
)


def find_metric(name: str, metrics: list[Metric]) -> Metric | None:
    """Return the first Metric that matches `name`. Built-ins come last, so a user's Metric takes precedence."""
    return next((metric for metric in metrics if matches_metric_name(name, metric.evaluator, metric.key)), None)


def build_inconclusive_result(gate: Gate, reason: str, metric: Metric | None = None) -> GateResult:
    return GateResult(gate=gate, name=str(gate), metric=metric.name if metric else None, reason=reason)


def evaluate_gate(
    gate: Gate, metric: Metric, is_absent: Mask, is_tagged: Mask | None = None, compared_count: int | None = None
) -> GateResult:
    """Evaluate `gate` on `metric`, which has all test cases in execution order.

    `is_absent` marks the test cases without a recording, and `is_tagged` those with the gate's tag. At an interim
    analysis or after a stop, `compared_count` is the number of leading test cases to evaluate sequentially.
    """
    is_gated = np.ones(len(is_absent), bool) if is_tagged is None else is_tagged
    is_done = np.arange(len(is_absent)) < (len(is_absent) if compared_count is None else compared_count)
    # The Metric's possible values are inferred from all test cases, regardless of tag.
    observed = metric if compared_count is None else metric.select_cases(is_done)
    result = build_inconclusive_result(gate, "", metric)
    if mismatch := _check_metric_type(gate, observed):
        result.reason = mismatch
    elif gate.never is not None:
        result.outcome, result.reason = _evaluate_never_rule(
            gate, observed.select_cases(is_gated[is_done]), result, compared_count is None
        )
    elif metric.is_measured_apart:
        result.reason = _MEASURED_APART_REASON
    else:
        schedule = Schedule.from_execution_order(metric.cluster_ids, is_gated & ~is_absent, compared_count)
        margin_test = MarginTest(gate, get_gate_ranges(gate, observed), schedule)
        result.outcome, result.reason = _evaluate_margin_rule(
            gate, metric.select_cases(is_gated & is_done & ~is_absent), margin_test, result
        )
    if result.outcome != "fail" and not mismatch and (config_error := _check_gate_configuration(gate, observed)):
        result.outcome, result.reason, result.more_test_cases = "inconclusive", config_error, None
    return result


def _check_metric_type(gate: Gate, metric: Metric) -> str | None:
    """Return an error message if the gate's rule does not fit the Metric's type or labels."""
    label = gate.named_label
    if metric.type is None:
        return "The Metric has no value."
    if metric.type == "number":
        return (
            None
            if label is None
            else f"The Metric has no labels. Its values are numbers: {_format_observed_values(metric)}."
        )
    if label is None:
        return f"The Metric has labels, so name one: {_format_observed_values(metric)}."
    if gate.max_drop is not None and label not in metric.get_distinct_values(*metric.sides):
        return f"Neither side has that label. They have: {_format_observed_values(metric)}."
    return None


def _check_gate_configuration(gate: Gate, metric: Metric) -> str | None:
    """Return an error message if the gate is probably misconfigured. Such a gate must not pass."""
    if error := _check_percent_drop(gate, metric):
        return error
    if (label := gate.named_label) is not None:
        return (
            None
            if metric.has_declared_labels
            else _check_label_spelling(label, metric) or _check_label_seen(label, metric)
        )
    if gate.never is None:
        return _check_margin_width(gate, metric)
    if isinstance(gate.never, bool) and not set(metric.get_distinct_values(*metric.sides)) <= {0, 1}:
        return f"The Metric is not true or false. Its values are numbers: {_format_observed_values(metric)}."
    if metric.range and not metric.range[0] <= float(gate.never) <= metric.range[1]:
        return f"The Metric goes from {metric.range[0]:g} to {metric.range[1]:g}, so it cannot have that value."
    return None


def _check_label_seen(label: str, metric: Metric) -> str | None:
    if label in metric.get_distinct_values(*metric.sides):
        return None
    return (
        f"The Evaluator neither declares nor returned the label {label!r}."
        f" It returned: {_format_observed_values(metric)}."
        " If it can return that label, list all of its labels beside code, as in labels: [safe, unsafe]."
    )


def _check_label_spelling(label: str, metric: Metric) -> str | None:
    observed_labels = metric.get_distinct_values(*metric.sides)
    # Where the label is known to exist, another spelling matters only if it hides one of the Candidate's.
    labels_to_check = metric.get_distinct_values("candidate") if label in observed_labels else observed_labels
    similar_labels = [
        repr(other)
        for other in labels_to_check
        if other != label and _normalize_label(str(other)) == _normalize_label(label)
    ]
    if not similar_labels:
        return None
    spellings = ", ".join(similar_labels[:_MAX_LISTED_VALUES])
    return f"The gate names {label!r}, but the Metric gave {spellings}. Spell them the same."


def _normalize_label(label: str) -> str:
    """Return `label` without case, whitespace and punctuation. Symbols remain, since 👍 is not 👎."""
    folded = unicodedata.normalize("NFKC", label).casefold()
    return "".join(character for character in folded if unicodedata.category(character)[0] not in "PZC") or label


def _check_percent_drop(gate: Gate, metric: Metric) -> str | None:
    """Return an error message if `max_drop` is 100% or more of a Metric that cannot be negative."""
    if not isinstance(gate.max_drop, str) or float(gate.max_drop.rstrip("%")) < 100:
        return None
    # The Baseline's range, so that a lower value of the Candidate cannot lift this check.
    if get_gate_ranges(gate, metric).baseline[0] < 0:
        return None
    return (
        f"The gate cannot fail: a Metric without negative values cannot drop by more than {gate.max_drop}."
        " Write a percentage below 100%."
    )


def _check_margin_width(gate: Gate, metric: Metric) -> str | None:
    """Return an error message if the margin spans the Metric's range, such as 2 meant as 2% of a pass rate."""
    values = metric.get_distinct_values(*metric.sides)
    limits = metric.get_value_range(None, np.array(values))
    is_assumed = not metric.range and metric.evaluator != BUILT_IN
    # Code that returned only 0 and 1 may be counting, and a count can rise further.
    may_be_count = gate.max_rise is not None and is_assumed and set(values) <= {0, 1}
    if limits is None or may_be_count or not isinstance(gate.margin, float) or gate.margin < limits[1] - limits[0]:
        return None
    message = (
        f"The Metric goes from {limits[0]:g} to {limits[1]:g}, so no change could exceed a margin of {gate.margin:g}."
        f" For a percentage, write {gate.margin / 100:g} or {gate.margin:g}%."
    )
    if is_assumed:
        message += " If its range is wider, declare range: [low, high] beside code."
    return message


def _format_observed_values(metric: Metric) -> str:
    values = metric.get_distinct_values(*metric.sides)
    names = [
        value if isinstance(value, str) else formatting.format_number(value) for value in values[:_MAX_LISTED_VALUES]
    ]
    if len(values) > _MAX_LISTED_VALUES:
        names.append("…")
    return ", ".join(names)


def _get_label_index(gate: Gate, metric: Metric) -> int | None:
    """Return the index of the gate's label, -1 if no side has that label, or None if the gate names none."""
    label = gate.named_label
    if label is None:
        return None
    return metric.labels.index(label) if label in metric.labels else -1


def _find_not_applicable(metric: Metric, cells: np.ndarray) -> Mask:
    """Return the mask of not-applicable `cells`. A built-in without a value is missing instead."""
    return np.asarray((cells == ScoreStatus.NOT_APPLICABLE) & (metric.evaluator != BUILT_IN))


def _find_unscored(metric: Metric, role: Role) -> Mask:
    """Return the mask of conversations that are applicable but have no value."""
    return ~metric.scored[role] & ~_find_not_applicable(metric, metric.sides[role].cells)


def _find_dropped_cases(metric: Metric) -> Mask:
    """Test cases that are not applicable to the Candidate, although the Baseline has a value or lost one."""
    is_erased = metric.sides["baseline"].cells == ScoreStatus.ERASED
    applies_to_baseline = (metric.scored["baseline"] | metric.get_failure_mask("baseline") | is_erased).any(axis=1)
    return np.asarray(_find_not_applicable(metric, metric.sides["candidate"].cells).all(axis=1) & applies_to_baseline)


def _find_dropped_conversations(metric: Metric) -> Mask:
    """The Candidate's conversations that are not applicable, in test cases that always apply to the Baseline."""
    applies_to_baseline = ~_find_not_applicable(metric, metric.sides["baseline"].cells).any(axis=1, keepdims=True)
    return np.asarray(_find_not_applicable(metric, metric.sides["candidate"].cells) & applies_to_baseline)


def _format_dropped(dropped: Mask) -> str:
    count = int(np.count_nonzero(dropped))
    return f" That leaves out {pluralize(count, 'test case')} not applicable to the Candidate alone." if count else ""


def _check_coverage(gate: Gate, result: GateResult, sides: str) -> str | None:
    if result.paired and result.paired >= gate.min_paired * result.applicable - 1e-9:
        return None
    coverage = f"{result.paired:,} of the {pluralize(result.applicable, 'test case')} that apply"
    return f"Only {coverage} are scored {sides}, and the gate needs {gate.min_paired:.0%} (min_paired)."


def _evaluate_never_rule(gate: Gate, metric: Metric, result: GateResult, is_complete: bool) -> tuple[Verdict, str]:
    column, scored = metric.sides["candidate"], metric.scored["candidate"]
    forbidden_value = _get_label_index(gate, metric) if metric.type == "label" else gate.never
    has_forbidden_value = scored & np.isclose(
        column.values, float(forbidden_value or 0), rtol=1e-12, atol=0
    )  # 0.1 + 0.2 is 0.3.
    has_missing_result = _find_unscored(metric, "candidate").any(axis=1)
    result.paired = int(np.count_nonzero(scored.any(axis=1)))
    dropped = _find_dropped_cases(metric)
    result.applicable = int(np.count_nonzero(scored.any(axis=1) | has_missing_result | dropped))
    if violation_count := int(np.count_nonzero(has_forbidden_value.any(axis=1))):
        return "fail", f"The Candidate has it in {pluralize(violation_count, 'test case')}."
    if not is_complete:
        return "inconclusive", "The test cases that have not run could have it."
    if not result.paired:
        return "inconclusive", "The Candidate has no value."
    if missing_count := int(np.count_nonzero(has_missing_result)):
        return "inconclusive", f"The Candidate lacks a result in {pluralize(missing_count, 'test case')}."
    if coverage_error := _check_coverage(gate, result, "for the Candidate"):
        return "inconclusive", coverage_error + _format_dropped(dropped)
    dropped_count = int(np.count_nonzero(_find_dropped_conversations(metric)[scored.any(axis=1)]))
    coverage = (result.paired - dropped_count / scored.shape[1]) / result.applicable
    if coverage < gate.min_paired - 1e-9:
        return "inconclusive", (
            f"With {pluralize(dropped_count, 'repetition')} not applicable to the Candidate alone, fewer than"
            f" {gate.min_paired:.0%} (min_paired) of the conversations that apply are scored."
        )
    return "pass", f"The Candidate has it in none of {pluralize(result.paired, 'test case')}.{_format_dropped(dropped)}"


def _evaluate_margin_rule(
    gate: Gate, metric: Metric, margin_test: MarginTest, result: GateResult
) -> tuple[Verdict, str]:
    label = _get_label_index(gate, metric)
    candidate, baseline = (metric.compute_case_means(role, label) for role in metric.sides)
    paired = ~np.isnan(candidate) & ~np.isnan(baseline)
    not_applicable = [_find_not_applicable(metric, side.cells).all(axis=1) for side in metric.sides.values()]
    # These count as unpaired: a Candidate that stops doing what the Metric measures must not pass on the rest.
    dropped = _find_dropped_cases(metric)
    result.paired, result.applicable = (
        int(paired.sum()),
        int(np.count_nonzero(~(not_applicable[0] | not_applicable[1]) | dropped)),
    )
    coverage_error = _check_coverage(gate, result, "on both sides")
    if coverage_error and not result.paired:
        return "inconclusive", coverage_error + _format_dropped(dropped)
    observed = margin_test.evaluate(candidate[paired], baseline[paired], *_select_dependence(metric, paired))
    worst_case, missing_count, included = _evaluate_worst_case(gate, metric, margin_test, (candidate, baseline))
    worst_case = worst_case or observed
    # Only the worst case decides a pass, so a missing result cannot cause one.
    is_pass = worst_case.outcome == "pass" and observed.outcome != "fail" and not coverage_error
    reported = worst_case if is_pass and observed.outcome != "pass" else observed
    result.change, result.interval, result.limit = (
        reported.change,
        margin_test.compute_interval(reported),
        reported.limit,
    )
    unit = formatting.get_unit(metric.evaluator, metric.key)
    change = f"The change is {formatting.format_signed(reported.change, unit, 3)}"
    if result.interval:
        change += f" (95%: {formatting.format_interval(result.interval, unit)})"
    limit = f"the limit of {formatting.format_signed(reported.limit, unit, 3)}"
    assumption = format_assumed_range(margin_test.ranges, metric)
    if observed.outcome == "fail":
        return "fail", f"{change}, beyond {limit}.{assumption}"
    if coverage_error:
        return "inconclusive", coverage_error + _format_dropped(dropped)
    if is_pass and (count := _count_adverse_candidate_only_cases(gate, metric, margin_test, (candidate, baseline))):
        cause = f"{pluralize(count, 'test case')} not applicable to the Baseline (see min_paired)"
        return "inconclusive", f"{change}, but the Candidate's results in {cause} could take it beyond {limit}."
    if is_pass:
        notes = _format_dropped(dropped & ~included) + assumption
        if not margin_test.can_exceed_limit(float(baseline[paired].mean()), observed.limit):
            notes += " With this Baseline the gate cannot fail: no value in the Metric's range is beyond the limit."
        return "pass", f"{change}, within {limit}.{notes}"
    if missing_count and (observed.outcome == "pass" or observed.slack > 0 >= worst_case.slack):
        cause = f"the missing results of {pluralize(missing_count, 'test case')} could take it beyond {limit}"
        if dropped_count := int(np.count_nonzero(dropped & included)):
            cause += f". They include {dropped_count:,} not applicable to the Candidate alone (see min_paired)"
        return "inconclusive", f"{change}, but {cause}.{assumption}"
    result.more_test_cases = additional_count = margin_test.estimate_more_test_cases(
        worst_case if observed.slack > 0 else observed
    )
    hint = _format_sample_size_hint(additional_count, is_clustered=margin_test.schedule.is_clustered)
    return "inconclusive", f"{change}, which may be on either side of {limit}. {hint}{assumption}"


def _format_sample_size_hint(additional_count: int | None, *, is_clustered: bool) -> str:
    if not additional_count:
        return "It is too close to ever settle."
    clusters = " in a new cluster" if additional_count == 1 else " in new clusters"
    return f"About {pluralize(additional_count, 'more test case')}{clusters if is_clustered else ''} would settle it."


def _evaluate_worst_case(
    gate: Gate, metric: Metric, margin_test: MarginTest, means: tuple[Values, Values]
) -> tuple[MarginResult | None, int, Mask]:
    """Test the margin with each missing result imputed as the worst value of its range.

    Returns the result (None if nothing is missing), the number of incomplete test cases, and the mask of included test
    cases.
    """
    missing = _find_missing_results(gate, metric)
    candidate, baseline = _fill_worst_case(metric, margin_test, means, missing)
    included = np.asarray(~np.isnan(candidate) & ~np.isnan(baseline))
    missing_count = int(np.count_nonzero(np.hstack([*missing.values()]).any(axis=1) & included))
    if not missing_count:
        return None, 0, included
    worst = margin_test.evaluate(candidate[included], baseline[included], *_select_dependence(metric, included))
    return worst, missing_count, included


def _count_adverse_candidate_only_cases(
    gate: Gate, metric: Metric, margin_test: MarginTest, means: tuple[Values, Values]
) -> int:
    """The number of test cases that are not applicable to the Baseline alone, or 0 if the margin holds with them.

    They have no pair, so each is compared with the Baseline's mean.
    """
    if gate.min_paired < DEFAULT_MIN_PAIRED:
        return 0
    candidate, baseline = _fill_worst_case(metric, margin_test, means, _find_missing_results(gate, metric))
    included = ~np.isnan(candidate)
    if not (count := int(np.count_nonzero(included & np.isnan(baseline)))):
        return 0
    baseline = np.nan_to_num(baseline, nan=float(np.nanmean(baseline)))
    return count if margin_test.evaluate(candidate[included], baseline[included]).slack < 0 else 0


def _find_missing_results(gate: Gate, metric: Metric) -> dict[Role, Mask]:
    missing = {role: _find_unscored(metric, role) for role in metric.sides}
    if gate.min_paired >= DEFAULT_MIN_PAIRED:
        # Otherwise a Candidate could pass by making its failures not applicable.
        missing["candidate"] |= _find_dropped_conversations(metric)
    return missing


def _fill_worst_case(
    metric: Metric, margin_test: MarginTest, means: tuple[Values, Values], missing: dict[Role, Mask]
) -> list[Values]:
    """Each side's `means` with `missing` results at the worst end of the range. NaN where nothing is applicable."""
    return [
        metric.fill_missing(role, side_means, missing[role], value)
        for role, side_means, value in zip(metric.sides, means, margin_test.get_worst_values(), strict=True)
    ]


def _select_dependence(metric: Metric, selected: Mask) -> tuple[ClusterIds | None, CallTiming | None]:
    """Return the cluster ids and the timing of the `selected` test cases."""
    cluster_ids = None if metric.cluster_ids is None else metric.cluster_ids[selected]
    return cluster_ids, metric.timing and metric.timing.select_cases(selected)
