"""Duration's uncertainty when calls overlap in time."""

import numpy as np
import pytest
from scipy import stats

from rematch_analysis.gates.decision import evaluate_gate
from rematch_analysis.statistics.paired_tests import compute_paired_change
from rematch_analysis.statistics.waves import CallTiming, assign_waves, widen_for_waves
from rematch_contracts.models.gates import Gate
from tests.unit.analysis.test_metrics import build_scored_metric

EPOCH = 1.8e9


def assign_wave_ids(starts, durations):
    started_at = EPOCH + np.array(starts, float)[:, None]
    return assign_waves(started_at, started_at + np.array(durations, float)[:, None]).tolist()


def build_timing(case_count, wave_size, stall_seconds=(0, 0)):
    wave_ids = np.arange(case_count) // wave_size
    return CallTiming(np.column_stack([wave_ids, wave_ids]), np.tile(stall_seconds, (case_count, 1)))


def compare_in_waves(candidate, baseline, wave_size, stall_seconds=(0, 0)):
    change = compute_paired_change(candidate, baseline)
    return widen_for_waves(change, candidate, baseline, build_timing(len(candidate), wave_size, stall_seconds))


@pytest.mark.parametrize(
    ("starts", "durations", "expected"),
    [
        ([0, 0.01, 0.02, 1.1, 1.11], [1] * 5, [1, 1, 1, 2, 2]),
        ([2.2, 0, 1.1], [1] * 3, [3, 1, 2]),
        ([0, 0, 0], [0] * 3, [1, 2, 3]),
        ([0, 0.1, 2.5, 2.6, 5, 5.1], [60, 1, 1, 1, 1, 1], [1, 1, 2, 2, 3, 3]),
    ],
)
def test_overlapping_conversations_share_a_wave(starts, durations, expected):
    assert assign_wave_ids(starts, durations) == expected


def test_conversations_without_timestamps_are_grouped_by_the_maximum_concurrency():
    wave_ids = assign_waves(np.zeros((600, 1)), np.zeros((600, 1)))
    assert sorted(np.unique(wave_ids, return_counts=True)[1]) == [88, 256, 256]


@pytest.mark.parametrize(("wave_count", "delay_deviation"), [(1, 0.1), (3, 0.15), (10, 0.2), (40, 0.3)])
def test_a_delay_that_a_wave_shares_is_rarely_significant(wave_count, delay_deviation):
    rng = np.random.default_rng(wave_count)
    significant_count = 0
    for _ in range(100):
        delays = np.repeat(rng.normal(0, delay_deviation / 2**0.5, (2, wave_count)), 16, axis=1)
        change = compare_in_waves(*(1 + delays + rng.normal(0, 0.02, delays.shape)), wave_size=16)
        significant_count += change.p_value < 0.05
    assert significant_count <= 9  # The 97th percentile at a rate of 5%.


@pytest.mark.parametrize(("wave_count", "slowdown"), [(1, 2), (3, 1.3), (20, 1.05)])
def test_a_slower_candidate_is_significant(wave_count, slowdown):
    noise = np.random.default_rng(0).normal(0, 0.02, (2, 16 * wave_count))
    change = compare_in_waves(slowdown + noise[0], 1 + noise[1], wave_size=16)
    assert change.p_value < 0.05
    assert 0 < change.interval[0] < slowdown - 1 < change.interval[1]


@pytest.mark.parametrize("max_stall_seconds", [0.3, 30])
@pytest.mark.parametrize("wave_count", [1, 3])
def test_a_delay_caused_by_stalls_of_any_length_is_rarely_significant(max_stall_seconds, wave_count):
    rng = np.random.default_rng(wave_count)
    significant_count = 0
    for _ in range(100):
        stalls = np.repeat(rng.uniform(0, max_stall_seconds, (2, wave_count)), 16, axis=1)
        sides = 0.05 + stalls * np.repeat(rng.uniform(0, 1, (2, wave_count)), 16, axis=1)
        significant_count += compare_in_waves(*sides, 16, stalls.mean(axis=1)).p_value < 0.05
    assert significant_count <= 9  # The 97th percentile at a rate of 5%.


@pytest.mark.parametrize(
    ("candidate_seconds", "stall_seconds", "is_significant"),
    [(0.3, (0, 0), True), (0.3, (0.22, 0.03), False), (0.7, (0.22, 0.03), True)],
)
def test_a_change_must_exceed_the_stalls(candidate_seconds, stall_seconds, is_significant):
    change = compare_in_waves(np.full(30, candidate_seconds), np.full(30, 0.1), 30, stall_seconds)
    assert (change.p_value < 0.05) == is_significant


def test_many_waves_agree_with_a_t_test_on_their_means():
    differences = np.random.default_rng(1).normal(0.02, 0.2, 500)
    change = compare_in_waves(1 + np.repeat(differences, 8), np.ones(4000), wave_size=8)
    assert change.standard_error == pytest.approx(stats.sem(differences), rel=0.05)


def test_sequential_calls_are_not_widened():
    candidate, baseline = np.random.default_rng(2).normal(1, 0.1, (2, 20))
    assert compare_in_waves(candidate, baseline, wave_size=1) == compute_paired_change(candidate, baseline)


def decide_duration_gate(case_count, wave_size, seconds):
    noise = np.random.default_rng(3).normal(0, 0.01, (2, case_count))
    metric = build_scored_metric((seconds + noise[0]).tolist(), (2 + noise[1]).tolist())
    metric.timing = build_timing(case_count, wave_size)
    return evaluate_gate(Gate(metric="m", max_rise="20%"), metric, np.zeros(case_count, bool))


@pytest.mark.parametrize(("seconds", "outcome"), [(2, "pass"), (3, "fail")])
def test_a_gate_needs_enough_waves_and_its_estimate_holds(seconds, outcome):
    assert decide_duration_gate(100, 1, seconds).outcome == outcome
    one_wave = decide_duration_gate(100, 100, seconds)
    assert one_wave.outcome == "inconclusive"
    assert one_wave.interval[0] < one_wave.limit < one_wave.interval[1]
    assert decide_duration_gate(100 + one_wave.more_test_cases, 256, seconds).outcome == outcome
