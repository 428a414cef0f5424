"""Inputs that look like evidence but are not: drift, mixed types, unreachable limits, skew and missing results."""

from dataclasses import replace

import numpy as np
import pytest

from rematch_analysis.gates.ranges import infer_bool_range
from rematch_analysis.metrics import mark_significant
from rematch_analysis.score_pages import ScorePage
from rematch_contracts.work import Score
from rematch_coordinator.storage.score_redaction import redact_score
from rematch_projection.projectors.score_page_redaction import remove_metric_key
from rematch_reporting import formatting
from rematch_scoring.evaluators.code import parse_return_value
from tests.benchmarks.coverage import SKEWED_SCENARIOS, simulate_coverage
from tests.benchmarks.gates import build_metric, decide_gate
from tests.unit.analysis.test_metrics import build_scored_metric


def compute_marked_result(metric):
    result = metric.compute_result({role: column.cells.size for role, column in metric.sides.items()})
    mark_significant([result])
    return result


def build_page(scores):
    page = ScorePage()
    for index, score in enumerate(scores):
        page.put(index, score)
    return ScorePage.decode(page.encode())


@pytest.mark.parametrize(("candidate_seconds", "outcome"), [(0.2, "pass"), (5, "fail")])
def test_duration_measured_apart_is_not_tested_and_decides_no_gate(candidate_seconds, outcome):
    metric = build_metric([candidate_seconds] * 100, [1] * 100, built_in="duration")
    assert compute_marked_result(metric).change.clear
    assert decide_gate({"max_rise": "20%"}, metric).outcome == outcome

    metric = replace(metric, is_measured_apart=True)
    result, gate_result = compute_marked_result(metric), decide_gate({"max_rise": "20%"}, metric)
    assert result.change.absolute == pytest.approx(candidate_seconds - 1)
    assert not result.change.clear
    assert result.change.interval is None
    assert formatting.format_p_value(result.change) == "not tested"
    assert gate_result.outcome == "inconclusive"
    assert "--fresh" in gate_result.reason


@pytest.mark.parametrize(
    ("return_values", "untyped_values", "expected_range"),
    [
        ([True, False], [], (0, 1)),
        ([True, None], [], (0, 1)),
        ([True], [0, 1], (0, 1)),
        ([True], [2], None),
        ([False, 1], [], None),
        ([{"value": False}, {"value": 0, "other": True}], [], None),
        ([{"value": False, "other": 1}], [], (0, 1)),
        ([0, 1], [], None),
    ],
)
def test_only_a_metric_whose_values_are_all_bools_has_their_range(return_values, untyped_values, expected_range):
    scores = [parse_return_value(value)[0] for value in return_values]
    scores += [Score(values={"value": value}) for value in untyped_values]
    assert infer_bool_range(build_scored_metric(scores, scores), [build_page(scores)]) == expected_range


def test_an_erased_key_leaves_the_recorded_types():
    score = parse_return_value({"private-flag": True, "private-count": 2, "ok": True})[0]
    erased_keys, page = ["private-flag", "private-count"], build_page([score])
    for metric_key in erased_keys:
        remove_metric_key(page, metric_key)

    assert b"private" not in page.encode()
    assert redact_score(score, [], erased_keys).bool_keys == ["ok"]


@pytest.mark.parametrize(
    ("rule", "metric"),
    [
        ({"max_drop": "100%"}, build_metric([0.5] * 50, [0.5] * 50, (0, 1))),
        ({"max_drop": "150 %"}, build_metric([0] * 50, [20] * 50)),
        ({"max_drop": "100%"}, build_metric([2] * 50, [2] * 50, built_in="cost")),
        ({"max_drop": "100%", "label": "pass"}, build_scored_metric(["pass"] * 50, ["pass"] * 50)),
    ],
)
def test_a_drop_of_100_percent_or_more_does_not_pass(rule, metric):
    gate_result = decide_gate(rule, metric)
    assert gate_result.outcome == "inconclusive"
    assert "cannot fail" in gate_result.reason


@pytest.mark.parametrize(
    ("rule", "value_range", "can_fail"),
    [
        ({"max_drop": "100%"}, (-1, 1), True),
        ({"max_drop": 0.4}, (0, 1), True),
        ({"max_drop": 0.6}, (0, 1), False),
        ({"max_drop": 0.6}, None, False),
        ({"max_rise": "200%"}, (0, 1), False),
        ({"max_rise": "200%"}, None, True),
    ],
)
def test_a_pass_says_if_the_limit_is_out_of_range(rule, value_range, can_fail):
    gate_result = decide_gate(rule, build_metric([0.5] * 200, [0.5] * 200, value_range))
    assert gate_result.outcome == "pass"
    assert ("cannot fail" not in gate_result.reason) == can_fail


@pytest.mark.parametrize("case_count", [6, 10])
def test_the_interval_covers_very_skewed_costs_in_a_small_sample(case_count):
    result = simulate_coverage(SKEWED_SCENARIOS[1], case_count, (1, 1), is_changed=True, run_count=200)
    assert result.coverage >= 0.95


def test_missing_costs_are_bounded_by_the_observed_range():
    metric = build_metric([1] * 20 + [np.nan] * 20, [2] * 39 + [5], built_in="cost")
    result = compute_marked_result(metric)

    assert result.change.missing_bounds == pytest.approx(((20 - 83) / 40, (120 - 83) / 40))
    assert formatting.format_p_value(result.change).endswith("results missing")
    assert "could be from -$1.6 to +$0.9" in formatting.format_sensitivity(result)
