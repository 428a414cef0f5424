"""A margin gate does not pass without evidence, and does pass an unchanged Candidate."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rematch_analysis.gates.ranges import can_settle_early
from rematch_contracts.models.gates import VERDICTS_WORST_FIRST, Gate
from tests.benchmarks.gates import (
    CASE_COUNTS,
    SCENARIOS,
    build_metric,
    decide_gate,
    simulate_at_margin,
    simulate_outcomes,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=20)


@pytest.mark.parametrize("margin", [0.02, "2%"])
@pytest.mark.parametrize("value_range", [(0, 1), None])
def test_eight_identical_passes_are_inconclusive(margin, value_range):
    result = decide_gate({"max_drop": margin}, build_metric(np.ones(8), np.ones(8), value_range))
    assert result.outcome == "inconclusive"
    assert 170 <= result.more_test_cases <= 180


@pytest.mark.parametrize("lowered_score", [0.8, 0.79])
def test_twenty_equal_scores_are_inconclusive_and_the_reason_names_the_assumed_range(lowered_score):
    result = decide_gate({"max_drop": 0.02}, build_metric([lowered_score] + [0.8] * 19, [0.8] * 20))
    assert result.outcome == "inconclusive"
    assert "assumes values from 0 to 1; to change that, declare range" in result.reason


@pytest.mark.parametrize("case_count", [10, 50])
def test_a_cost_of_one_dollar_is_judged_like_any_other(case_count):
    metrics = [build_metric(*np.full((2, case_count), cost), built_in="cost") for cost in (1, 0.003)]
    dollar, cents = (decide_gate({"max_rise": "10%"}, metric) for metric in metrics)
    assert dollar.outcome == cents.outcome == ("pass" if case_count == 50 else "inconclusive")
    assert np.multiply(dollar.interval, 0.003) == pytest.approx(cents.interval)
    assert not can_settle_early(Gate(metric="cost", max_rise="10%"), metrics[0])
    assert decide_gate({"max_rise": 5}, metrics[0]).outcome == "pass"


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_candidate_at_the_margin_passes_in_at_most_five_percent_of_runs(name):
    """Pooled, since the trials are few. tests/benchmarks/gates.py gives the rate for each number of test cases."""
    runs = np.array([simulate_at_margin(SCENARIOS[name], case_count, 25) for case_count in CASE_COUNTS]) == "pass"
    assert runs.mean(axis=(0, 2)).max() <= 0.05


@pytest.mark.parametrize("name", SCENARIOS)
def test_an_unchanged_candidate_passes_and_a_regressed_one_fails(name):
    scenario = SCENARIOS[name]
    assert simulate_outcomes(scenario, 1000, 10, loss=0)[0].count("pass") >= 8
    assert simulate_outcomes(scenario, 1000, 10, loss=2 * scenario.margin)[0].count("fail") >= 7


@st.composite
def draw_experiment(draw):
    """Ratings from 1 to 5 with repetitions, clusters and some missing results."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    case_count, repetitions = draw(st.sampled_from([3, 10, 30, 100])), draw(st.integers(1, 3))
    baseline = np.repeat(rng.integers(1, 6, (case_count, 1)), repetitions, axis=1).astype(float)
    changes = rng.normal(0, 2, baseline.shape) * (rng.random(baseline.shape) < draw(st.sampled_from([0, 0.1, 1])))
    sides = np.array([np.clip(baseline + changes, 1, 5), baseline])
    sides[rng.random(sides.shape) < draw(st.sampled_from([0, 0.03]))] = np.nan
    sides[:, 0, 0] = 3
    cluster_ids = np.sort(rng.integers(0, case_count, case_count)) if draw(st.booleans()) else np.arange(case_count)
    return *sides, cluster_ids, draw(st.sampled_from([None, case_count]))


def find_tightest_rule(metric, compared_count, is_percent):
    """The rule whose margin just misses a pass, where any gain from a worse result would show."""
    low, high = 0.0, 4.0

    def build_rule(margin):
        return {"max_drop": f"{25 * margin:.6f}%" if is_percent else margin, "min_paired": 0.01}

    for _ in range(8):
        middle = (low + high) / 2
        is_pass = decide_gate(build_rule(middle), metric, compared_count=compared_count).outcome == "pass"
        low, high = (low, middle) if is_pass else (middle, high)
    return build_rule(low)


@seeded
@given(draw_experiment(), st.booleans(), st.sampled_from([(1, 5), (1, 5), None]), st.randoms(use_true_random=False))
def test_lowering_or_losing_a_result_never_improves_the_outcome(experiment, is_percent, value_range, rng):
    candidate, baseline, cluster_ids, compared_count = experiment
    metric = build_metric(candidate, baseline, value_range, cluster_ids)
    rule = find_tightest_rule(metric, compared_count, is_percent)
    before = decide_gate(rule, metric, compared_count=compared_count).outcome
    result_index = rng.randrange(candidate.size)
    for index, drop in (
        (result_index, 0.01),
        (result_index, 4),
        (result_index, np.nan),
        (np.nanargmin(candidate - baseline), np.nan),
    ):
        worse = candidate.copy()
        worse.flat[index] = np.maximum(1, worse.flat[index] - drop)
        after = decide_gate(
            rule, build_metric(worse, baseline, value_range, cluster_ids), compared_count=compared_count
        ).outcome
        assert after != "pass" or before == "pass"
        assert np.isnan(drop) or VERDICTS_WORST_FIRST.index(after) <= VERDICTS_WORST_FIRST.index(before)


@seeded
@given(draw_experiment(), st.sampled_from([0.1, 0.5, 2.0, "20%"]), st.sampled_from([(1, 5), None]))
def test_copying_every_test_case_changes_no_outcome(experiment, margin, value_range):
    *arrays, compared_count = experiment
    results = []
    for copy_count in (1, 4):
        candidate, baseline, cluster_ids = (np.repeat(array, copy_count, axis=0) for array in arrays)
        metric = build_metric(candidate, baseline, value_range, cluster_ids)
        results.append(
            decide_gate({"max_drop": margin}, metric, compared_count=compared_count and compared_count * copy_count)
        )
    assert results[1].outcome == results[0].outcome
    assert results[1].interval == pytest.approx(results[0].interval, abs=1e-6)


def test_a_large_cluster_that_has_not_run_blocks_an_early_pass():
    values = np.ones(1000)
    for cluster_ids, expected in ((np.arange(1000), "pass"), (np.minimum(np.arange(1000), 500), "inconclusive")):
        metric = build_metric(values, values, (0, 1), cluster_ids)
        assert decide_gate({"max_drop": 0.05}, metric, compared_count=400).outcome == expected


@pytest.mark.parametrize(
    ("done_count", "dataset_size", "cluster_size"), [(5, 300, 1), (30, 300, 1), (30, 40, 1), (10, 20, 1), (60, 600, 4)]
)
def test_the_estimate_after_a_budget_stop_holds(done_count, dataset_size, cluster_size):
    def decide_after(count):
        costs = np.full(max(count, dataset_size), 0.01)
        metric = build_metric(costs, costs, None, np.arange(len(costs)) // cluster_size, "cost")
        return decide_gate({"max_rise": "10%"}, metric, compared_count=count if count < dataset_size else None)

    additional_count = decide_after(done_count).more_test_cases
    assert decide_after(done_count + int(0.8 * additional_count)).outcome == "inconclusive"
    assert decide_after(done_count + additional_count).outcome == "pass"


@pytest.mark.parametrize("flip_count", [0, 3])
def test_the_estimate_for_a_whole_dataset_holds(flip_count):
    candidate = (np.arange(50) >= flip_count).astype(float)

    def decide_repeated(factor):
        sides = (np.tile(side, round(factor)) for side in (candidate, candidate[::-1]))
        return decide_gate({"max_drop": 0.02}, build_metric(*sides, (0, 1)))

    factor = 1 + decide_repeated(1).more_test_cases / 50
    assert [decide_repeated(share * factor).outcome for share in (0.8, 1.1)] == ["inconclusive", "pass"]
