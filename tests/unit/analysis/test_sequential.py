import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from rematch_analysis.statistics.paired_tests import fixed_change
from rematch_analysis.statistics.sequential import compute_sequential_change
from rematch_contracts.models.gates import Gate
from tests.benchmarks.gates import build_metric, draw_pass_fail, run_gate

pairs = st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=300).map(np.array)


def test_interim_analysis_after_every_test_case_keeps_both_error_rates_at_five_percent():
    rng, draw = np.random.default_rng(1), draw_pass_fail(0.4)
    metrics = (build_metric(*draw(rng, 200, 0.05), (0, 1)) for _ in range(200))
    outcomes = [run_gate({"max_drop": 0.05}, metric, range(1, 200))[0] for metric in metrics]
    assert max(outcomes.count("pass"), outcomes.count("fail")) <= 10


@given(pairs)
def test_interval_contains_the_change_matches_the_p_value_and_is_symmetric(values):
    change, mirrored = compute_sequential_change(*values.T, (0, 1)), compute_sequential_change(*values.T[::-1], (0, 1))
    low, high = change.interval
    assert -1 <= low <= change.difference <= high <= 1
    assert (change.p_value < 0.05) == (not low <= 0 <= high)
    assert mirrored.interval == pytest.approx((-high, -low), abs=1e-6)


def test_without_a_range_the_sequential_interval_contains_the_fixed_one():
    candidate, baseline = np.random.default_rng(0).lognormal(0, 1, (2, 300))
    assert compute_sequential_change(candidate[:5], baseline[:5], None).interval is None
    low, high = compute_sequential_change(candidate, baseline, None).interval
    fixed_low, fixed_high = fixed_change(candidate, baseline, None).interval
    assert low < fixed_low < fixed_high < high


@pytest.mark.parametrize(
    "rule", [{}, {"max_drop": 1, "never": True}, {"max_drop": -1}, {"max_rise": "ten"}, {"label": "a", "max_drop": 2}]
)
def test_gate_without_exactly_one_valid_rule_is_rejected(rule):
    with pytest.raises(ValidationError):
        Gate(metric="m", **rule)
