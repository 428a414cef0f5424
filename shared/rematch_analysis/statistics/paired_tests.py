"""Intervals and p-values of a paired change, with the cluster as the unit. See docs/statistics.md.

The p-value tests whether the sides differ. The interval bounds the mean change, and allows for one more cluster,
unobserved and as unfavourable as the Metric's range permits.
"""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from rematch_analysis.statistics.mean_bounds import ALPHA as ALPHA
from rematch_analysis.statistics.mean_bounds import ClusterIds as ClusterIds
from rematch_analysis.statistics.mean_bounds import (
    ClusterSample,
    MeanTest,
    compute_interval,
    run_gaffke_test,
    sum_by_cluster,
)
from rematch_analysis.statistics.mean_bounds import Interval as Interval
from rematch_analysis.statistics.mean_bounds import Values as Values
from rematch_analysis.statistics.randomization import compute_sign_flip_p_value

POWER = 0.8
MIN_CLUSTER_COUNT = 6  # Even five wins out of five happen by chance more often than ALPHA.
_RELATIVE_NOISE = 1e-14
_ABSOLUTE_NOISE = 1e-15
_MIN_TAIL_FACTOR = 2
_TAIL_CLUSTER_COUNT = 60
"""The largest of a few differences understates a long tail, so it is multiplied by this over the cluster count."""


@dataclass(frozen=True)
class PairedChange:
    difference: float
    """Mean of Candidate minus Baseline, over test cases."""
    standard_error: float | None
    """Cluster-robust. None for a single cluster."""
    interval: Interval | None
    """95%. None with too few clusters and no range."""
    p_value: float | None
    """Two-sided, before correction for the number of Metrics."""
    up: int
    down: int
    equal: int
    cluster_count: int
    method: str
    """How `p_value` was computed: "exact", "saddlepoint" or "sequential"."""
    too_few_cases: bool
    detectable: float | None
    """About the smallest true change that this many clusters would detect four times in five."""


PValueTest = Callable[[Values, ClusterSample], tuple[float, str]]
"""From the clusters' sums of differences and their frequency table to a p-value and the name of its method."""


def _run_randomization_test(cluster_sums: Values, _: ClusterSample) -> tuple[float, str]:
    p_value, is_exact = compute_sign_flip_p_value(cluster_sums)
    return p_value, "exact" if is_exact else "saddlepoint"


def compute_paired_change(
    candidate: Values,
    baseline: Values,
    value_range: Interval | None = None,
    cluster_ids: ClusterIds | None = None,
    *,
    mean_test: MeanTest = run_gaffke_test,
    p_value_test: PValueTest = _run_randomization_test,
) -> PairedChange:
    """Compare one finite value per side and test case; there must be at least one test case."""
    case_count = len(candidate)
    differences = halve_differences(candidate, baseline)
    up_count, down_count = int(np.count_nonzero(differences > 0)), int(np.count_nonzero(differences < 0))

    # In units near the largest possible difference, sums and squares cannot overflow.
    half_extreme = _get_half_extreme(differences, baseline, value_range)
    half_unit = _round_to_power_of_two(half_extreme)
    differences /= half_unit
    extreme = half_extreme / half_unit

    def restore_scale(value: float) -> float:
        return _clamp_to_finite(value * half_unit * 2)

    sums, sizes = sum_by_cluster(differences, cluster_ids)
    sums = np.where(np.abs(sums) > _get_max_magnitude(differences) * sizes * _RELATIVE_NOISE * (sizes > 1), sums, 0.0)
    cluster_count, mean = len(sums), float(sums.sum()) / case_count
    # A change in proportion to skewed values has its long tail pointing away from zero.
    tail_factor = 1 if value_range else max(_MIN_TAIL_FACTOR, _TAIL_CLUSTER_COUNT / cluster_count)
    difference_range = -extreme * (tail_factor if mean < 0 else 1), extreme * (tail_factor if mean > 0 else 1)
    sample = ClusterSample.from_sums(sums, sizes, difference_range)
    low, high = compute_interval(sample, mean_test)
    p_value, method = p_value_test(sums, sample)
    variance = float(np.square(sums - sizes * mean).sum()) * cluster_count / max(cluster_count - 1, 1)
    standard_error = math.sqrt(variance) / case_count
    has_too_few_clusters = cluster_count < MIN_CLUSTER_COUNT
    step = float(np.abs(sums).sum() / sizes[sums != 0].sum()) if sums.any() else extreme
    return PairedChange(
        difference=restore_scale(mean),
        standard_error=restore_scale(standard_error * (standard_error > step * _RELATIVE_NOISE))
        if cluster_count > 1
        else None,
        interval=None
        if has_too_few_clusters and not value_range
        else (restore_scale(min(low, mean)), restore_scale(max(high, mean))),
        p_value=p_value,
        up=up_count,
        down=down_count,
        equal=case_count - up_count - down_count,
        cluster_count=cluster_count,
        method=method,
        too_few_cases=has_too_few_clusters,
        detectable=None
        if has_too_few_clusters
        else restore_scale(min(extreme, _estimate_detectable(cluster_count, standard_error, step))),
    )


Compare = Callable[[Values, Values, Interval | None, ClusterIds | None], PairedChange]
"""From both sides' values, the Metric's range if it has one, and the test cases' cluster ids."""

fixed_change: Compare = compute_paired_change
"""The `Compare` for a number of test cases that was fixed in advance."""


def apply_holm_correction(p_values: Sequence[float | None]) -> list[bool]:
    """Return which `p_values` are significant at a family-wise error rate of ALPHA (Holm). None is skipped."""
    ranked = sorted((p_value, index) for index, p_value in enumerate(p_values) if p_value is not None)
    is_significant = [False] * len(p_values)
    for rank, (p_value, index) in enumerate(ranked):
        if p_value * (len(ranked) - rank) >= ALPHA:
            break
        is_significant[index] = True
    return is_significant


def compute_run_to_run_spread(values: Values) -> float | None:
    """Pooled standard deviation within test cases (rows) over their repetitions (columns, NaN where missing)."""
    is_present = ~np.isnan(values)
    counts = is_present.sum(axis=1, keepdims=True)
    degrees_of_freedom = int(np.maximum(counts - 1, 0).sum())
    if degrees_of_freedom == 0:
        return None
    # Measured from a value of the same test case, so identical repetitions give exactly zero.
    offsets = np.where(is_present, values / 2 - np.fmax.reduce(values, axis=1, keepdims=True) / 2, 0.0)
    half_unit = _round_to_power_of_two(_get_max_magnitude(offsets))
    offsets /= half_unit
    deviations = (offsets - offsets.sum(axis=1, keepdims=True) / np.maximum(counts, 1)) * is_present
    return _clamp_to_finite(math.sqrt(np.square(deviations).sum() / degrees_of_freedom) * half_unit * 2)


def halve_differences(candidate: Values, baseline: Values) -> Values:
    """Half of each difference, which cannot overflow, with float noise removed."""
    differences, levels = candidate / 2, baseline / 2
    differences -= levels
    np.maximum(np.abs(candidate), np.abs(baseline, out=levels), out=levels)
    differences *= np.abs(differences) > levels * _RELATIVE_NOISE + _ABSOLUTE_NOISE
    return differences


def _get_half_extreme(halved: Values, baseline: Values, value_range: Interval | None) -> float:
    """Half of the largest difference to allow for: the width of `value_range`, or else the largest observed."""
    half_largest = _get_max_magnitude(halved)
    if value_range:
        return max(value_range[1] / 2 - value_range[0] / 2, half_largest)
    return half_largest or _estimate_typical_change(baseline) / 2


def _estimate_detectable(cluster_count: int, error: float, step: float) -> float:
    """`step` is the mean size of a change. Without any noise, one must still show in MIN_CLUSTER_COUNT clusters."""
    floor = float(special.betaincinv(MIN_CLUSTER_COUNT, cluster_count - MIN_CLUSTER_COUNT + 1, POWER)) * step
    quantile_sum = float(special.stdtrit(cluster_count - 1, [1 - ALPHA / 2, POWER]).sum())
    return max(floor, quantile_sum * error + step / cluster_count)


def _estimate_typical_change(values: Values) -> float:
    """Return the magnitude to assume for a change when none was observed."""
    size = _get_max_magnitude(values)
    span = _clamp_to_finite(float(values.max()) - float(values.min()))
    return next((step for step in (span, size) if step / 2 > size * _RELATIVE_NOISE + _ABSOLUTE_NOISE), 1.0)


def _round_to_power_of_two(size: float) -> float:
    """Return a power of two within a factor of two of `size`. Division by it is exact."""
    return math.ldexp(0.5, math.frexp(size)[1])


def _get_max_magnitude(values: Values) -> float:
    return max(float(values.max()), -float(values.min()))


def _clamp_to_finite(value: float) -> float:
    return max(-sys.float_info.max, min(sys.float_info.max, value))
