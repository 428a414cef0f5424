"""Duration's uncertainty when calls overlap in time. No I/O.

A wave is a set of one side's conversations that ran at the same time. One delay, such as a busy CPU or a cold cache,
affects a whole wave, so its Durations are not independent.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from rematch_analysis.statistics.paired_tests import ALPHA, MIN_CLUSTER_COUNT, POWER, Interval, PairedChange, Values
from rematch_contracts.commands import MAX_TEST_CASES
from rematch_providers.adaptive_limit import MAX_CONCURRENCY

WaveIds = NDArray[np.intp]

# The prior for the standard deviation of a wave's shared delay. A single wave cannot estimate it.
_PRIOR_SHARE_OF_DURATION = 0.15
_PRIOR_SECONDS = 0.015
_PRIOR_DEGREES_OF_FREEDOM = 3


@dataclass(frozen=True)
class CallTiming:
    """The conditions of each Duration, with a row for each test case and a column for each side."""

    wave_ids: WaveIds
    stall_seconds: Values
    """How long the process that timed a conversation waited for a CPU during it. 0 where unknown."""

    def select_cases(self, indexes: list[int] | NDArray[np.bool_]) -> "CallTiming":
        return CallTiming(self.wave_ids[indexes], self.stall_seconds[indexes])


def assign_waves(started_at: Values, finished_at: Values) -> WaveIds:
    """One side's wave id for each test case, from timestamps by test case and repetition (0 where unknown).

    A wave holds the conversations that started before its first one finished. Conversations without timestamps are
    grouped by `MAX_CONCURRENCY` in execution order, since that many may have overlapped.
    """
    starts, ends = started_at.ravel(), finished_at.ravel()
    wave_ids = -1 - np.arange(len(starts)) // MAX_CONCURRENCY
    order = np.flatnonzero(starts)
    if len(order):
        order = order[np.argsort(starts[order])]
        starts, spans = starts[order], (ends - starts)[order]
        # Without the cap, one slow conversation would merge all the waves that ran beside it.
        next_wave_indexes = np.searchsorted(starts, starts + np.minimum(spans, 2 * np.median(spans))).tolist()
        is_first, index = np.zeros(len(order), bool), 0
        while index < len(order):
            is_first[index] = True
            index = max(index + 1, next_wave_indexes[index])
        wave_ids[order] = np.cumsum(is_first)
    return np.asarray(wave_ids.reshape(started_at.shape).max(axis=1))


@dataclass(frozen=True)
class WaveModel:
    """A t-test of the mean difference with the wave as the unit.

    The variance is two-way cluster-robust (Cameron, Gelbach and Miller), and is shrunk to a prior as in Smyth's
    moderated t-test.
    """

    case_count: int
    wave_count: float
    """Kish's effective count: one large wave and a straggler are about one wave."""
    sum_of_squares: float
    prior_deviation: float

    @classmethod
    def fit(
        cls, candidate: Values, baseline: Values, timing: CallTiming | None, baseline_factor: float = 1
    ) -> Self | None:
        """Return None if no calls overlapped. `baseline_factor` applies a percent margin."""
        if timing is None:
            return None
        count, differences = len(candidate), candidate - baseline * baseline_factor
        side_waves = [np.unique(column, return_inverse=True)[1] for column in timing.wave_ids.T]
        if all(waves.max() + 1 == count for waves in side_waves):
            return None
        residuals = (differences - differences.mean()) / count
        side_variances = [_estimate_variance(residuals, waves) for waves in side_waves]
        shared_waves = np.unique(side_waves[0] * count + side_waves[1], return_inverse=True)[1]
        variance = max(*side_variances, sum(side_variances) - _estimate_variance(residuals, shared_waves))
        wave_count = min(count**2 / float(np.square(np.bincount(waves)).sum()) for waves in side_waves)
        prior = _PRIOR_SECONDS + _PRIOR_SHARE_OF_DURATION * abs(float(min(candidate.mean(), baseline.mean())))
        # A stall delays a call by a uniform share of its length. This is the mean square of the sides' difference.
        stalls = timing.stall_seconds.mean(axis=0)
        stall_variance = float(np.square(stalls).sum() / 12 + np.square(stalls[0] - stalls[1]) / 4)
        return cls(count, wave_count, wave_count**2 * variance, math.sqrt(prior**2 + stall_variance))

    @property
    def degrees_of_freedom(self) -> float:
        return _PRIOR_DEGREES_OF_FREEDOM + self.wave_count - 1

    @property
    def standard_error(self) -> float:
        pooled = _PRIOR_DEGREES_OF_FREEDOM * self.prior_deviation**2 + self.sum_of_squares
        return math.sqrt(pooled / self.degrees_of_freedom / self.wave_count)

    def compute_margin(self, quantile: float = 1 - ALPHA / 2) -> float:
        return float(special.stdtrit(self.degrees_of_freedom, quantile)) * self.standard_error

    def widen_interval(self, interval: Interval, change: float) -> Interval:
        margin = self.compute_margin()
        return min(interval[0], change - margin), max(interval[1], change + margin)

    def estimate_more_test_cases(self, target_margin: float) -> int | None:
        """How many would bring the margin under `target_margin`. None if no Dataset could hold them."""

        def is_enough(added_count: int) -> bool:
            wave_count = self.wave_count + added_count
            sum_of_squares = self.sum_of_squares * wave_count / self.wave_count
            return replace(self, wave_count=wave_count, sum_of_squares=sum_of_squares).compute_margin() < target_margin

        added_count = bisect_left(range(MAX_TEST_CASES), True, key=is_enough)
        if not added_count:
            return 0
        # The adaptive concurrency limit grows during the first waves.
        wave_size = MAX_CONCURRENCY if self.wave_count < MIN_CLUSTER_COUNT else self.case_count / self.wave_count
        total_count = math.ceil((self.wave_count + added_count) * wave_size)
        return max(1, total_count - self.case_count) if added_count < MAX_TEST_CASES else None


def widen_for_waves(change: PairedChange, candidate: Values, baseline: Values, timing: CallTiming) -> PairedChange:
    """Return `change`, made at least as uncertain as its `WaveModel`."""
    if change.p_value is None or (model := WaveModel.fit(candidate, baseline, timing)) is None:
        return change
    t_statistic = abs(change.difference) / model.standard_error
    return replace(
        change,
        standard_error=max(change.standard_error or 0, model.standard_error),
        interval=change.interval and model.widen_interval(change.interval, change.difference),
        p_value=max(change.p_value, 2 * float(special.stdtr(model.degrees_of_freedom, -t_statistic))),
        detectable=change.detectable and max(change.detectable, model.compute_margin() + model.compute_margin(POWER)),
    )


def _estimate_variance(residuals: Values, waves: WaveIds) -> float:
    """Consecutive waves overlap in part, so their covariance counts where it is positive."""
    sums = np.bincount(waves, residuals)
    return float(np.square(sums).sum()) + 2 * max(0.0, float((sums[1:] * sums[:-1]).sum()))
