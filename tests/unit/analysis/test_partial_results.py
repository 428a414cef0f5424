"""Results that exist on one side only, or in some repetitions only, do not flatter the Candidate."""

import pytest

from rematch_analysis.metrics import mark_significant
from rematch_reporting import formatting
from tests.unit.analysis.test_gate_validation import evaluate_rule
from tests.unit.analysis.test_metrics import ERROR, FAILED_REPLAY, NOT_APPLICABLE, compute_result


@pytest.mark.parametrize(
    ("rule", "candidate", "baseline", "expected"),
    [
        ({}, [[True, NOT_APPLICABLE, NOT_APPLICABLE]], [[True] * 3], "inconclusive"),
        ({}, [[True, NOT_APPLICABLE]], [True], "inconclusive"),
        ({"min_paired": 0.5}, [[True, NOT_APPLICABLE]], [True], "pass"),
        ({}, [[True, NOT_APPLICABLE]], [[NOT_APPLICABLE, True]], "pass"),
        ({}, [[True, NOT_APPLICABLE]] + [[True, True]] * 19, [True] * 20, "pass"),
    ],
)
def test_never_counts_repetitions_not_applicable_to_the_candidate_alone(rule, candidate, baseline, expected):
    assert evaluate_rule({"never": False} | rule, candidate, baseline).outcome == expected


@pytest.mark.parametrize(
    ("rule", "candidate", "expected"),
    [
        ({"max_drop": 0.1}, [1, 0], "inconclusive"),
        ({"max_drop": "10%"}, [1, 0], "inconclusive"),
        ({"max_drop": 0.1}, [1, FAILED_REPLAY], "inconclusive"),
        ({"max_drop": 0.1}, [1, 0.95], "pass"),
        ({"max_drop": 0.1, "min_paired": 0.5}, [1, 0], "pass"),
    ],
)
def test_a_margin_covers_test_cases_not_applicable_to_the_baseline_alone(rule, candidate, expected):
    gate_result = evaluate_rule(rule, candidate, [1, NOT_APPLICABLE], range=(0, 1))

    assert gate_result.outcome == expected
    assert ("100 test cases not applicable to the Baseline" in gate_result.reason) == (expected != "pass")


@pytest.mark.parametrize("missing", [ERROR, FAILED_REPLAY])
def test_missing_repetitions_are_bounded_and_qualify_a_clear_change(missing):
    metric_result = compute_result([[1, missing]] * 40, [[0, 1]] * 40)
    mark_significant([metric_result])

    assert metric_result.change.missing_bounds == pytest.approx((0, 0.5))
    assert formatting.format_p_value(metric_result.change) == "clear in these cases, p<0.001; results missing"
    assert "the change could be from 0.00 to +0.50" in formatting.format_sensitivity(metric_result)


def test_missing_repetitions_of_a_label_are_bounded():
    metric_result = compute_result([["pass", ERROR]] * 40, [["fail", "pass"]] * 40)
    mark_significant([metric_result])

    assert metric_result.change.missing_bounds_by_label["pass"] == pytest.approx((0, 50))
    assert "pass 0 to +50 pts" in formatting.format_sensitivity(metric_result)


def test_missing_results_that_cannot_offset_a_change_leave_it_clear():
    metric_result = compute_result([1] * 39 + [ERROR], [0] * 40)
    mark_significant([metric_result])

    assert formatting.format_p_value(metric_result.change) == "clear, p<0.001"
