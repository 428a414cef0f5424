"""Compares the confidence interval of a change with a gate's margin."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rematch_analysis.gates.ranges import GateRanges
from rematch_analysis.statistics.mean_bounds import (
    ClusterIds,
    ClusterSample,
    Interval,
    MeanTest,
    Values,
    compute_interval,
    exceeds,
    run_gaffke_test,
    sum_by_cluster,
)
from rematch_analysis.statistics.paired_tests import MIN_CLUSTER_COUNT, halve_differences
from rematch_analysis.statistics.sequential import run_betting_test
from rematch_analysis.statistics.waves import CallTiming, WaveModel
from rematch_contracts.models.gates import Gate, Verdict

_MAX_ESTIMATED_CLUSTERS = 2**26


@dataclass(frozen=True)
class Schedule:
    """The positions and sizes of a gate's clusters in execution order."""

    is_sequential: bool
    max_cluster_size: int
    mean_cluster_size: float
    pending_offsets: NDArray[np.intp]
    """For each cluster yet to begin, in order, how many more test cases must run to reach it."""
    pending_case_count: int

    @classmethod
    def from_execution_order(
        cls, cluster_ids: ClusterIds | None, is_gated: NDArray[np.bool_], compared_count: int | None
    ) -> Self:
        """`cluster_ids` and `is_gated` are by execution index. `compared_count` is None once all test cases ran."""
        execution_indexes = np.flatnonzero(is_gated)
        ids = execution_indexes if cluster_ids is None else cluster_ids[is_gated]
        _, first_indexes, sizes = np.unique(ids, return_index=True, return_counts=True)
        completed_count = len(is_gated) if compared_count is None else compared_count
        offsets = np.sort(execution_indexes[first_indexes]) + 1 - completed_count
        return cls(
            is_sequential=compared_count is not None,
            max_cluster_size=int(sizes.max(initial=1)),
            mean_cluster_size=len(execution_indexes) / max(len(sizes), 1),
            pending_offsets=offsets[offsets > 0],
            pending_case_count=len(is_gated) - completed_count,
        )

    @property
    def is_clustered(self) -> bool:
        return self.max_cluster_size > 1


@dataclass(frozen=True)
class MarginResult:
    outcome: Verdict
    change: float
    limit: float
    slack: float
    """How far the change is inside the limit. Negative beyond it."""
    sample: ClusterSample
    waves: WaveModel | None = None
    """Set for Duration if calls overlapped. The slack must then exceed this model's margin too."""


class MarginTest:
    def __init__(self, gate: Gate, ranges: GateRanges, schedule: Schedule) -> None:
        self.ranges, self.schedule = ranges, schedule
        self._loss_sign = 1 if gate.max_drop is None else -1
        """The sign of a regression."""
        margin_value = gate.margin or 0.0
        self._relative_margin = float(margin_value.rstrip("%")) / 100 if isinstance(margin_value, str) else 0.0
        self._absolute_margin = 0.0 if isinstance(margin_value, str) else margin_value
        self._test = run_betting_test if schedule.is_sequential else run_gaffke_test

    def get_worst_values(self) -> tuple[float, float]:
        """Return the Candidate's and the Baseline's values that are least favourable to a pass."""
        if self._loss_sign > 0:
            return self.ranges.candidate[1], self.ranges.baseline[0]
        return self.ranges.candidate[0], self.ranges.baseline[1]

    def can_exceed_limit(self, baseline_mean: float, limit: float) -> bool:
        """Return False if even the Candidate's worst value would be a change within `limit`."""
        if self._loss_sign > 0 and not self.ranges.is_known:
            return True  # The top of an assumed range is only the largest value so far.
        worst_change = self.get_worst_values()[0] - baseline_mean
        return self._loss_sign * (worst_change - limit) > 0

    def evaluate(
        self,
        candidate: Values,
        baseline: Values,
        cluster_ids: ClusterIds | None = None,
        timing: CallTiming | None = None,
    ) -> MarginResult:
        """Test the change against the margin.

        A relative margin scales each Baseline value, so that the uncertainty of the Baseline's mean is included.
        """
        factor = 1 + self._loss_sign * math.copysign(self._relative_margin, baseline.mean())
        scaled_low, scaled_high = sorted(end * factor for end in self.ranges.baseline)
        difference_range = self.ranges.candidate[0] - scaled_high, self.ranges.candidate[1] - scaled_low
        differences = 2 * halve_differences(candidate, baseline * factor)
        sums, sizes = sum_by_cluster(differences, cluster_ids)
        sample = ClusterSample.from_sums(sums, sizes, difference_range, self.schedule.max_cluster_size)
        shift = float(baseline.mean()) * (factor - 1)
        slack = self._absolute_margin - self._loss_sign * float(differences.mean())
        waves = WaveModel.fit(candidate, baseline, timing, factor)
        is_within_wave_margin = waves is not None and abs(slack) <= waves.compute_margin()
        return MarginResult(
            outcome="inconclusive" if is_within_wave_margin else self._evaluate_sample(sample, self._test),
            change=2 * float(halve_differences(candidate, baseline).mean()),
            limit=self._loss_sign * self._absolute_margin + shift,
            slack=slack,
            sample=sample,
            waves=waves,
        )

    def compute_interval(self, result: MarginResult) -> Interval | None:
        """Return the interval on the scale of `result.change` and `result.limit`, or None with too few clusters."""
        if self._has_too_few_clusters(result.sample):
            return None
        low, high = compute_interval(result.sample, self._test)
        shift = result.limit - self._loss_sign * self._absolute_margin
        interval = low + shift, high + shift
        return result.waves.widen_interval(interval, result.change) if result.waves else interval

    def _has_too_few_clusters(self, sample: ClusterSample) -> bool:
        return not self.ranges.is_known and sample.counts.sum() < MIN_CLUSTER_COUNT - 1e-9

    def _evaluate_sample(self, sample: ClusterSample, test: MeanTest) -> Verdict:
        if self._has_too_few_clusters(sample):
            return "inconclusive"
        losses = sample if self._loss_sign > 0 else sample.mirror()
        if exceeds(losses.mirror(), test, -self._absolute_margin):
            return "pass"
        return "fail" if exceeds(losses, test, self._absolute_margin) else "inconclusive"

    def estimate_more_test_cases(self, result: MarginResult) -> int | None:
        """Estimate how many more test cases like the observed ones would settle the gate. None if no number would."""
        cluster_estimate = self._estimate_for_clusters(result)
        wave_estimate = result.waves.estimate_more_test_cases(abs(result.slack)) if result.waves else 0
        if cluster_estimate is None or wave_estimate is None:
            return None
        return _round_up(wave_estimate) if wave_estimate > cluster_estimate else cluster_estimate

    def _estimate_for_clusters(self, result: MarginResult) -> int | None:
        schedule = self.schedule
        pending_cluster_count = len(schedule.pending_offsets)
        if schedule.is_sequential:
            required_count = self._count_required_clusters(result.sample, run_betting_test, pending_cluster_count)
            if required_count is not None:
                return min(schedule.pending_case_count, _round_up(schedule.pending_offsets[required_count - 1]))
        required_count = self._count_required_clusters(result.sample, run_gaffke_test, _MAX_ESTIMATED_CLUSTERS)
        if required_count is None:
            return None
        if required_count <= pending_cluster_count:  # The fixed interval applies only to the whole Dataset.
            return schedule.pending_case_count
        return _round_up(
            schedule.pending_case_count + (required_count - pending_cluster_count) * schedule.mean_cluster_size
        )

    def _count_required_clusters(self, sample: ClusterSample, test: MeanTest, max_count: int) -> int | None:
        """Return the minimum number of additional clusters that settles the gate, or None above `max_count`."""

        def is_settled(count: int) -> bool:
            scaled = sample.scale_counts(1 + count / float(sample.counts.sum()))
            return self._evaluate_sample(scaled, test) != "inconclusive"

        required_count = 1 + bisect_left(range(1, max_count + 1), True, key=is_settled)
        return required_count if required_count <= max_count else None


def _round_up(count: float) -> int:
    """Round `count` up to two significant digits."""
    ceiling = math.ceil(count)
    step = int(10 ** max(0, len(str(ceiling)) - 2))
    return -(-ceiling // step) * step
