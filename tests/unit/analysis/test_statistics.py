import math
import sys
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from rematch_analysis.statistics.paired_tests import (
    apply_holm_correction,
    compute_paired_change,
    compute_run_to_run_spread,
)
from rematch_analysis.statistics.randomization import compute_sign_flip_p_value
from rematch_analysis.statistics.sequential import compute_sequential_change
from tests.benchmarks.coverage import SCENARIOS, draw_case_means, simulate_coverage
from tests.benchmarks.gates import build_metric

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50)
NAN = math.nan


def build_pass_fail_sides(wins, losses, ties):
    return np.repeat([1.0, 0.0, 1.0], [wins, losses, ties]), np.repeat([0.0, 1.0, 1.0], [wins, losses, ties])


def draw_pairs(values):
    return st.lists(st.tuples(values, values), min_size=1, max_size=40).map(lambda pairs: np.array(pairs).T)


any_sides = st.one_of(
    draw_pairs(st.floats(allow_nan=False, allow_infinity=False)),
    draw_pairs(st.floats(0, 10)),
    draw_pairs(st.sampled_from([0.0, 1 / 3, 2 / 3, 1.0])),
    draw_pairs(st.sampled_from([0.0, 5e-324, 1e-16, 1e-14, 1.0, sys.float_info.max, -sys.float_info.max])),
)


@pytest.mark.parametrize(
    ("wins", "losses", "ties", "p_value"),
    [(4, 0, 26, 0.125), (14, 6, 30, 0.1153), (0, 6, 94, 0.03125), (5, 5, 0, 1), (0, 0, 30, 1), (60, 40, 900, 0.0569)],
)
def test_pass_fail_gets_the_exact_p_value(wins, losses, ties, p_value):
    change = compute_paired_change(*build_pass_fail_sides(wins, losses, ties))
    assert change.up == wins
    assert change.down == losses
    assert change.equal == ties
    assert change.method == "exact"
    assert change.p_value == pytest.approx(p_value, abs=5e-5)


@seeded
@given(st.integers(1, 200), st.integers(0, 200), st.integers(0, 500))
def test_pass_fail_matches_the_binomial_test_and_its_interval_agrees(wins, losses, ties):
    change = compute_paired_change(*build_pass_fail_sides(wins, losses, ties), (0, 1))
    low, high = change.interval
    assert change.p_value == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)
    assert -1 <= low < high <= 1
    if abs(change.p_value - 0.05) > 0.002:  # The interval is a saddlepoint approximation.
        assert (low > 0 or high < 0) == (change.p_value < 0.05)


@pytest.mark.parametrize("case_count", [6, 10, 30])
def test_pass_fail_coverage_holds_at_every_rate_by_enumeration(case_count):
    counts = np.array(
        [
            (wins, losses, case_count - wins - losses)
            for wins in range(case_count + 1)
            for losses in range(case_count + 1 - wins)
        ]
    )
    low, high = np.array([compute_paired_change(*build_pass_fail_sides(*row), (0, 1)).interval for row in counts]).T
    rates = [0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.45, 0.7, 0.9]
    for win, loss in ((win, loss) for win in rates for loss in rates if win + loss < 0.999):
        probabilities = stats.multinomial.pmf(counts, case_count, [win, loss, 1 - win - loss])
        assert probabilities[(low <= win - loss) & (win - loss <= high)].sum() >= 0.95


@pytest.mark.parametrize("size", [1e-9, 0.1, 1 / 3, 7, 1e300])
def test_four_identical_wins_in_thirty_are_not_significant_at_any_scale(size):
    candidate, baseline = build_pass_fail_sides(4, 0, 26)
    change = compute_paired_change((candidate + 5) * size, (baseline + 5) * size)
    assert change.p_value == pytest.approx(0.125)
    assert change.interval[0] < 0


def test_four_wins_of_different_sizes_are_not_significant_either():
    baseline = np.full(30, 5.0)
    assert compute_paired_change(baseline + np.pad([1.0, 1.1, 1.2, 1.3], (0, 26)), baseline).p_value >= 0.125


def test_a_rating_that_drops_in_half_of_the_test_cases_is_significant():
    change = compute_paired_change(np.repeat([3.0, 4.0], 15), np.full(30, 4.0), (1, 5))
    assert change.p_value == pytest.approx(2 * 0.5**15)
    assert change.method == "exact"


@pytest.mark.parametrize("seed", range(6))
def test_the_p_value_equals_scipys_exact_permutation_test(seed):
    rng = np.random.default_rng(seed)
    candidate, baseline = rng.integers(3, 16, (2, 11)) / 4 if seed % 2 else rng.lognormal(0, 1, (2, 11))
    expected = stats.permutation_test([candidate - baseline], np.mean, permutation_type="samples", n_resamples=np.inf)
    assert compute_paired_change(candidate, baseline).p_value == pytest.approx(expected.pvalue)


@pytest.mark.parametrize(("case_count", "tail_freedom"), [(30, 1), (40, 3), (100, 30)])
def test_the_saddlepoint_p_value_agrees_with_scipys_permutation_test(case_count, tail_freedom):
    rng = np.random.default_rng(case_count)
    differences = rng.standard_t(tail_freedom, case_count)
    differences += 2 * stats.sem(differences) - differences.mean()
    expected = stats.permutation_test([differences], np.mean, permutation_type="samples", n_resamples=10_000, rng=rng)
    change = compute_paired_change(differences, np.zeros(case_count))
    assert change.p_value == pytest.approx(expected.pvalue, abs=0.008)
    assert change.method == "saddlepoint"
    assert change.standard_error == pytest.approx(stats.sem(differences))


@pytest.mark.parametrize("case_count", [3, 20, 100])
def test_the_interval_agrees_with_quantiles_of_scipys_dirichlet_distribution(case_count):
    rng = np.random.default_rng(case_count)
    candidate, baseline = rng.beta(4, 1, (2, case_count))
    weights = stats.dirichlet.rvs(np.ones(case_count + 1), 40_000, random_state=rng)
    low, high = (np.quantile(weights @ [*candidate - baseline, end], 0.5 + 0.475 * end) for end in (-1, 1))
    assert compute_paired_change(candidate, baseline, (0, 1)).interval == pytest.approx(
        (low, high), abs=0.015 * (high - low)
    )


def test_a_large_sample_agrees_with_the_paired_t_test():
    candidate, baseline = np.random.default_rng(0).normal(10, 1, (2, 50_000))
    change, expected = compute_paired_change(candidate, baseline), stats.ttest_rel(candidate, baseline)
    assert change.p_value == pytest.approx(expected.pvalue, rel=0.01)
    assert change.interval == pytest.approx(tuple(expected.confidence_interval()), abs=0.1 * change.standard_error)


@pytest.mark.parametrize("compare", [compute_paired_change, compute_sequential_change])
@pytest.mark.parametrize("value_range", [None, (1, 5)])
def test_copying_every_test_case_changes_only_the_counts(compare, value_range):
    rng = np.random.default_rng(0)
    (candidate, baseline), cluster_ids = rng.integers(3, 16, (2, 60)) / 3, rng.integers(0, 30, 60)
    original = compare(candidate, baseline, value_range, cluster_ids)
    copied = compare(np.tile(candidate, 4), np.tile(baseline, 4), value_range, np.tile(cluster_ids, 4))
    for name in ("difference", "standard_error", "interval", "p_value", "detectable", "cluster_count"):
        assert getattr(copied, name) == pytest.approx(getattr(original, name))


def test_clusters_weigh_by_size_and_count_once():
    change = compute_paired_change(
        np.repeat([0.0, 1.0], [90, 10]), np.ones(100), (0, 1), np.maximum(np.arange(100), 89)
    )
    assert change.difference == pytest.approx(-0.9)
    assert change.cluster_count == 11
    assert change.p_value == 1


@pytest.mark.parametrize(("candidate", "baseline"), [(0, 0), (1, 1), (5, 5), (0.25, 0.25), (105, 100)])
def test_identical_test_cases_leave_an_interval_that_narrows_with_their_number(candidate, baseline):
    small_sample, large_sample = (
        compute_paired_change(np.full(case_count, float(candidate)), np.full(case_count, float(baseline))).interval
        for case_count in (10, 1000)
    )
    assert small_sample[1] - small_sample[0] > large_sample[1] - large_sample[0] > 0


def test_no_failures_in_a_hundred_gives_the_clopper_pearson_limit():
    limit = 1 - 0.025 ** (1 / 100)
    assert compute_paired_change(*build_pass_fail_sides(0, 0, 100)).interval == pytest.approx((-limit, limit), rel=0.01)


@pytest.mark.parametrize(("candidate", "baseline"), [(0.1 + 0.2, 0.3), (1e-16, 0.0), (1e20 * (1 + 2e-16), 1e20)])
def test_float_noise_counts_as_equal(candidate, baseline):
    change = compute_paired_change(np.full(50, candidate), np.full(50, baseline))
    assert change.difference == 0
    assert change.equal == 50
    assert change.p_value == 1


def test_one_huge_value_does_not_turn_other_changes_into_noise():
    change = compute_paired_change(np.array([1e300, 2.0, 1.0]), np.array([1e300, 1.0, 2.0]))
    assert change.up == change.down == change.equal == 1


@pytest.mark.parametrize("case_count", [1, 2, 5])
def test_under_six_test_cases_are_too_few(case_count):
    change = compute_paired_change(np.linspace(20, 21, case_count), np.full(case_count, 10.0))
    assert change.too_few_cases is True
    assert change.interval is None
    assert change.detectable is None
    assert change.p_value > 0.05
    assert (change.standard_error is None) == (case_count == 1)


def test_pass_fail_keeps_its_interval_with_too_few_test_cases():
    change = compute_paired_change(*build_pass_fail_sides(3, 0, 0), (0, 1))
    assert change.too_few_cases
    assert change.interval[0] < 0 < change.interval[1]


@settings(seeded, max_examples=150)
@given(any_sides)
def test_any_finite_values_give_finite_and_consistent_results(sides):
    before = sides.copy()
    change = compute_paired_change(*sides)
    assert np.array_equal(sides, before)
    assert all(math.isfinite(value) for value in astuple(change) if isinstance(value, float))
    assert 0 <= change.p_value <= 1
    assert change.up + change.down + change.equal == sides.shape[1]
    if change.interval:
        low, high = change.interval
        assert -math.inf < low <= change.difference <= high < math.inf
    else:
        assert change.too_few_cases


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_swapping_the_sides_mirrors_the_change(scenario):
    for case_count in (10, 60):
        for candidate, baseline in draw_case_means(scenario, case_count, (3, 1), scenario.changed, run_count=5):
            change, swapped = compute_paired_change(candidate, baseline), compute_paired_change(baseline, candidate)
            low, high = change.interval
            assert swapped.p_value == pytest.approx(change.p_value)
            assert swapped.interval == pytest.approx((-high, -low), abs=1e-5)


def test_the_detectable_change_is_found_four_times_in_five():
    random = np.random.default_rng(0)
    baseline = np.full(40, 100.0)
    noises = random.normal(size=(400, 40))
    shift = np.mean([compute_paired_change(baseline + noise, baseline).detectable for noise in noises[:50]])
    detections = [compute_sign_flip_p_value(noise + shift)[0] < 0.05 for noise in noises]
    assert np.mean(detections) == pytest.approx(0.8, abs=0.05)


def test_without_noise_the_detectable_change_still_needs_six_wins():
    assert stats.binom.sf(5, 100, compute_paired_change(*build_pass_fail_sides(0, 0, 100)).detectable) == pytest.approx(
        0.8
    )


@pytest.mark.parametrize(
    ("p_values", "expected"),
    [
        ([], []),
        ([0.05], [False]),
        ([None, 0.04], [False, True]),
        ([0.04, 0.01, 0.02], [True, True, True]),
        ([0.04, 0.01, 0.03], [False, True, False]),
    ],
)
def test_significance_follows_holms_correction(p_values, expected):
    assert apply_holm_correction(p_values) == expected


@pytest.mark.parametrize(
    ("values", "spread"),
    [
        (np.empty((0, 0)), None),
        ([[1.0], [5.0]], None),
        ([[1.0, NAN], [NAN, NAN]], None),
        ([[0.1, 0.1, 0.1], [7.0, 7.0, 7.0]], 0),
        ([[1.0, 2.0, 3.0], [10.0, NAN, 14.0], [99.0, NAN, NAN], [NAN, NAN, NAN]], pytest.approx(math.sqrt(10 / 3))),
        ([[1e300, -1e300]], pytest.approx(math.sqrt(2) * 1e300)),
    ],
)
def test_run_to_run_spread_pools_the_repetitions_of_each_test_case(values, spread):
    assert compute_run_to_run_spread(np.array(values)) == spread


@pytest.mark.parametrize(
    ("candidate", "baseline", "value_range", "bounds"),
    [
        ([1.0, 1.0], [0.0, 1.0], (0, 1), None),
        ([NAN, 4.0, 3.0, 3.0], [2.0, NAN, 3.0, 3.0], (1, 5), (-0.5, 1.5)),
        ([NAN, 3.0], [NAN, 3.0], (1, 5), (-2, 2)),
        ([NAN] * 3 + [0.0], [0.0] * 4, (0, 1e150), (0, 0.75e150)),
    ],
)
def test_missing_results_could_be_anywhere_in_the_range(candidate, baseline, value_range, bounds):
    planned = {"candidate": len(candidate), "baseline": len(baseline)}
    assert build_metric(candidate, baseline, value_range).compute_result(
        planned
    ).change.missing_bounds == pytest.approx(bounds)


@pytest.mark.parametrize("scenario", [SCENARIOS[0], SCENARIOS[2], SCENARIOS[3]], ids=lambda scenario: scenario.name)
@pytest.mark.parametrize("case_count", [10, 30, 100, 1000])
def test_a_quick_simulation_covers_the_true_change(scenario, case_count):
    cells = [
        simulate_coverage(scenario, case_count, (repetitions, repetitions), is_changed=is_changed, run_count=30)
        for repetitions, is_changed in ((1, True), (3, False))
    ]
    assert np.mean([cell.coverage for cell in cells]) >= 0.93


def test_ten_unchanged_metrics_are_rarely_significant():
    p_values = [
        compute_sign_flip_p_value(candidate - baseline)[0]
        for scenario in SCENARIOS[1:5]
        for candidate, baseline in draw_case_means(scenario, 40, (3, 3), scenario.baseline, run_count=500)
    ]
    assert np.mean([any(apply_holm_correction(group)) for group in np.reshape(p_values, (-1, 10))]) <= 0.05


def test_sporadic_failures_in_extra_repetitions_are_not_significant():
    candidate = np.ones((30, 3))
    candidate[np.arange(7), np.arange(7) % 3] = 0
    assert build_metric(candidate, np.ones(30)).compute_result({"candidate": 90, "baseline": 30}).change.p_value > 0.05


def test_a_drop_against_a_recording_is_significant_with_unequal_repetitions():
    metric = build_metric(np.repeat([[3, 3, 3], [4, 4, 4]], 15, axis=0), np.full(30, 4), (1, 5))
    assert metric.compute_result({"candidate": 90, "baseline": 30}).change.p_value < 0.001
