"""A misconfigured gate does not pass."""

from dataclasses import replace

import numpy as np
import pytest

from rematch_analysis.gates.decision import evaluate_gate
from rematch_contracts.models.gates import Gate
from tests.unit.analysis.test_metrics import ERROR, NOT_APPLICABLE, build_scored_metric


def evaluate_rule(rule, candidate, baseline, **declared):
    metric = replace(build_scored_metric(candidate * 100, baseline * 100), **declared)
    absent = np.zeros(100 * len(candidate), bool)
    return evaluate_gate(Gate(metric="m", **rule), metric, absent)


@pytest.mark.parametrize(
    ("rule", "candidate", "baseline", "expected_reason"),
    [
        ({"never": "unsafe"}, ["Unsafe", "safe"], ["safe", "safe"], "gave 'Unsafe'"),
        ({"never": "not safe"}, ["safe"], ["NOT_SAFE."], "gave 'NOT_SAFE.'"),
        ({"never": "unsafe"}, ["un-safe"], ["unsafe"], "gave 'un-safe'"),
        ({"label": "Fail", "never": True}, ["fail"], ["pass"], "gave 'fail'"),
        ({"label": "Fail", "max_rise": 0.1}, ["fail"], ["pass"], "gave 'fail'"),
        ({"never": "unsfae"}, ["unsafe"] * 9 + ["safe"], ["safe"] * 10, "list all of its labels beside code"),
        ({"label": "harmful", "max_rise": 0.1}, ["unsafe"], ["safe"], "It returned: safe, unsafe."),
        ({"label": "harmful", "never": True}, ["unsafe"], ["safe"], "neither declares nor returned"),
        ({"never": "false"}, [False], [True], "numbers: 0, 1."),
        ({"never": False}, ["false"], ["true"], "name one: false, true."),
        ({"never": True}, [2, 3], [0, 0], "numbers: 0, 2, 3."),
        ({"max_drop": 2}, [False], [True], "write 0.02 or 2%"),
    ],
)
def test_a_gate_that_mismatches_the_metric_is_inconclusive_and_lists_its_values(
    rule, candidate, baseline, expected_reason
):
    gate_result = evaluate_rule(rule, candidate, baseline)

    assert gate_result.outcome == "inconclusive"
    assert expected_reason in gate_result.reason


@pytest.mark.parametrize(
    ("rule", "candidate", "baseline", "outcome"),
    [
        ({"never": "unsafe"}, ["safe"], ["unsafe"], "pass"),
        ({"never": "unsafe"}, ["safe", "safe"], ["unsafe", "Unsafe"], "pass"),
        ({"never": "unsafe"}, ["unsafe", "Unsafe"], ["safe", "safe"], "fail"),
        ({"never": "👎"}, ["👍"], ["👎"], "pass"),
        ({"never": True}, [False], [True], "pass"),
        ({"never": 0}, [2], [0], "pass"),
        ({"never": 0.3}, [0.1 + 0.2], [1], "fail"),
        ({"max_rise": 2}, [1], [0], "pass"),
    ],
)
def test_a_valid_gate_passes_or_fails(rule, candidate, baseline, outcome):
    assert evaluate_rule(rule, candidate, baseline).outcome == outcome


def test_a_judges_scale_is_taken_as_declared():
    assert evaluate_rule({"never": "A-"}, ["A"], ["A"], has_declared_labels=True).outcome == "pass"
    for rule in ({"never": 0}, {"max_rise": 5}):
        assert "goes from 1 to 5" in evaluate_rule(rule, [3], [3], range=(1, 5)).reason


@pytest.mark.parametrize(
    ("rule", "candidate", "baseline", "outcome", "expected_reason"),
    [
        ({}, [1, NOT_APPLICABLE], [1, 1], "inconclusive", "95% (min_paired). That leaves out 100 test cases"),
        ({"min_paired": 0.5}, [1, NOT_APPLICABLE], [1, 1], "pass", "100 test cases not applicable to the Candidate"),
        ({}, [1] * 19 + [NOT_APPLICABLE], [1] * 20, "pass", "within"),
        ({"max_drop": 0.02}, [1] * 24 + [NOT_APPLICABLE], [1] * 25, "inconclusive", "100 not applicable to the"),
        ({}, [[1, NOT_APPLICABLE]], [[1, 1]], "inconclusive", "missing results of 100 test cases"),
        ({}, [0, NOT_APPLICABLE], [1, 1], "fail", "beyond"),
        ({}, [1, NOT_APPLICABLE], [1, NOT_APPLICABLE], "pass", "within"),
        ({}, [1, 1], [1, NOT_APPLICABLE], "pass", "within"),
    ],
)
def test_a_candidate_does_not_pass_by_making_the_metric_not_apply(rule, candidate, baseline, outcome, expected_reason):
    gate_result = evaluate_rule({"max_drop": 0.1} | rule, candidate, baseline)

    assert gate_result.outcome == outcome
    assert expected_reason in gate_result.reason


@pytest.mark.parametrize(
    ("candidate", "baseline", "outcome"),
    [
        ([True] + [NOT_APPLICABLE] * 199, [True] * 200, "inconclusive"),
        ([True] + [NOT_APPLICABLE] * 3, [True] + [ERROR] * 3, "inconclusive"),
        ([True] + [NOT_APPLICABLE] * 3, [True] + [NOT_APPLICABLE] * 3, "pass"),
        ([True] * 24 + [NOT_APPLICABLE], [True] * 25, "pass"),
        ([False] + [NOT_APPLICABLE] * 3, [True] * 4, "fail"),
    ],
)
def test_never_needs_the_test_cases_that_apply_to_the_baseline(candidate, baseline, outcome):
    assert evaluate_rule({"never": False}, candidate, baseline).outcome == outcome


def test_a_label_returned_outside_the_tag_is_known():
    metric = build_scored_metric(["safe", "unsafe"], ["safe", "safe"])
    result = evaluate_gate(
        Gate(metric="m", never="unsafe", tag="t"), metric, np.zeros(2, bool), np.array([True, False])
    )
    assert result.outcome == "pass"


@pytest.mark.parametrize(
    ("rule", "candidate", "baseline", "value_range"),
    [
        ({"max_drop": 1}, 0, 1, (0, 1)),
        ({"max_drop": 1}, 0, 1, None),
        ({"max_rise": 1}, 1, 0, (0, 1)),
        ({"max_rise": 1}, 0.98, 0.01, None),
        ({"max_drop": 4}, 1, 5, (1, 5)),
    ],
)
def test_a_margin_as_wide_as_the_range_does_not_pass(rule, candidate, baseline, value_range):
    gate_result = evaluate_rule(rule, [candidate], [baseline], range=value_range)

    assert gate_result.outcome == "inconclusive"
    assert "no change could exceed" in gate_result.reason
