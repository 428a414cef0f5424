"""Anytime-valid intervals, which allow any number of interim analyses. docs/gates.md explains the methods."""

import math
from dataclasses import replace

import numpy as np

from rematch_analysis.statistics.mean_bounds import ALPHA, ClusterIds, ClusterSample, Interval, Values
from rematch_analysis.statistics.paired_tests import PairedChange, compute_paired_change

# The mixture's betting fractions. Large ones detect a large change early; small ones can detect a small change.
_BET_FRACTIONS = np.array([0.9, 0.7, 0.5, 0.35, 0.25, 0.15, 0.08, 0.03])


def compute_sequential_change(
    candidate: Values, baseline: Values, value_range: Interval | None, cluster_ids: ClusterIds | None = None
) -> PairedChange:
    """Like `compute_paired_change`, but valid for any prefix of the shuffled test cases, under any stopping rule."""
    change = compute_paired_change(
        candidate, baseline, value_range, cluster_ids, mean_test=run_betting_test, p_value_test=_compute_betting_p_value
    )
    return replace(change, detectable=None)


def run_betting_test(sample: ClusterSample, mean: float) -> float:
    """A `MeanTest` by Ville's inequality: a martingale from 1 reaches 1/a with probability at most a.

    The capital decreases in `mean`, so rejecting `mean` rejects every lower mean.
    """
    return _compute_log_capital(sample, mean) - math.log(2 / ALPHA)


def _compute_betting_p_value(_: Values, sample: ClusterSample) -> tuple[float, str]:
    low, high = sample.value_range
    null_mean = -low / (high - low)
    log_capital = max(_compute_log_capital(sample, null_mean), _compute_log_capital(sample.mirror(), 1 - null_mean))
    return min(1.0, 2 * math.exp(-max(0.0, log_capital))), "sequential"


def _compute_log_capital(sample: ClusterSample, mean: float) -> float:
    """Return the log capital of betting that each cluster exceeds `mean`: a martingale at the true mean."""
    log_capitals = np.log1p(np.outer(_BET_FRACTIONS, sample.weights * (sample.means / mean - 1))) @ sample.counts
    return float(log_capitals.max() + np.log(np.exp(log_capitals - log_capitals.max()).mean()))
