"""Confidence bounds for a mean of clustered differences with a known range. docs/statistics.md has the methods."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

Values = NDArray[np.float64]
ClusterIds = NDArray[np.intp]
"""Aligned with the values. Test cases with equal ids are one cluster."""
Interval = tuple[float, float]

ALPHA = 0.05
_Z_CRITICAL = float(special.ndtri(1 - ALPHA / 2))
_MIN_MEAN = 1e-12
_BIN_COUNT = 4096
"""Clusters of equal size whose means share a bin are merged, so the cost of root finding does not grow with them."""


def sum_by_cluster(values: Values, cluster_ids: ClusterIds | None) -> tuple[Values, Values]:
    """Return each cluster's sum and size. Without `cluster_ids`, each value is a cluster."""
    if cluster_ids is None:
        return values, np.ones(len(values))
    indexes = np.unique(cluster_ids, return_inverse=True)[1]
    return np.bincount(indexes, values).astype(np.float64), np.bincount(indexes).astype(np.float64)


@dataclass(frozen=True)
class ClusterSample:
    """A frequency table of cluster means, scaled so that their possible range is 0 to 1."""

    means: Values
    weights: Values
    """Cluster size divided by the largest cluster size."""
    counts: Values
    value_range: Interval
    """The original values that map to 0 and 1."""

    @classmethod
    def from_sums(cls, sums: Values, sizes: Values, value_range: Interval, max_size: float = 0) -> Self:
        """`max_size` is the size of the largest cluster, if that may be outside the sample."""
        low, high = value_range
        means = np.clip((sums / sizes - low) / (high - low), 0, 1)
        offsets = means - means.min()
        bins = np.rint(offsets / (offsets.max() or 1) * (_BIN_COUNT - 1))
        keys, indexes, counts = np.unique(sizes * _BIN_COUNT + bins, return_inverse=True, return_counts=True)
        weights = keys // _BIN_COUNT / max(max_size, sizes.max())
        return cls(np.bincount(indexes, means) / counts, weights, counts.astype(np.float64), value_range)

    def mirror(self) -> Self:
        """Return the sample of the negated values."""
        return replace(self, means=1 - self.means, value_range=(-self.value_range[1], -self.value_range[0]))

    def scale_counts(self, factor: float) -> Self:
        return replace(self, counts=self.counts * factor)


MeanTest = Callable[[ClusterSample, float], float]
"""Positive if the true mean exceeds the given one at level ALPHA / 2. That is on the sample's scale, and above 0."""


def compute_interval(sample: ClusterSample, test: MeanTest) -> Interval:
    """Return the range of means that `test` rejects in neither direction."""
    low, high = sample.value_range
    lower, upper = (_find_lower_bound(oriented, test) * (high - low) for oriented in (sample, sample.mirror()))
    return low + lower, high - upper


def exceeds(sample: ClusterSample, test: MeanTest, value: float) -> bool:
    """Return True if the interval lies above `value`, without root finding."""
    low, high = sample.value_range
    return value <= low or test(sample, max(_MIN_MEAN, (value - low) / (high - low))) > 0


def _find_lower_bound(sample: ClusterSample, test: MeanTest) -> float:
    sample_mean = float(np.average(sample.means, weights=sample.weights * sample.counts))
    for start in (sample_mean / 2, 0):
        if test(sample, lowest := max(start, _MIN_MEAN)) > 0:
            return float(optimize.brentq(partial(test, sample), lowest, sample_mean, xtol=1e-11))
    return 0.0


def run_gaffke_test(sample: ClusterSample, mean: float) -> float:
    """Weights the clusters by a flat Dirichlet distribution, with one more, of the largest size, at the lowest value.

    Rejects if the weighted mean is rarely at most `mean`. The result never rises when a value falls.
    """
    coefficients = np.append(sample.weights * (sample.means / mean - 1), -1.0)
    return _compute_tail_z(coefficients, np.append(sample.counts, 1.0)) - _Z_CRITICAL


def _compute_tail_z(coefficients: Values, shapes: Values) -> float:
    """The z-score of P(sum of coefficient * Gamma(shape) <= 0). The lowest coefficient is -1."""
    terms = shapes * coefficients
    if terms.sum() <= 1e-9:
        return 0.0
    # The factor 1 - tilt cancels the pole at 1, which would slow the search.
    saddlepoint = optimize.brentq(
        lambda tilt: terms.dot((1 - tilt) / (1 + tilt * coefficients)), 0, 1 - 1e-15, xtol=1e-11
    )
    tilted = saddlepoint * coefficients
    return compute_saddlepoint_z(2 * float(shapes @ np.log1p(tilted)), float(shapes @ np.square(tilted / (1 + tilted))))


def compute_saddlepoint_z(deviance: float, wald_statistic: float) -> float:
    """Barndorff-Nielsen's r*, from the squares of the likelihood root and of the standardized saddlepoint."""
    root = math.sqrt(max(deviance, 0.0))
    # The correction is 0/0 at the mean.
    return root if root < 1e-3 else root + math.log(wald_statistic / deviance) / (2 * root)
