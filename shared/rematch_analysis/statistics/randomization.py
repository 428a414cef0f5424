"""The paired randomization (sign-flip) test of the hypothesis that the two sides are exchangeable."""

import math

import numpy as np
from scipy import optimize, special

from rematch_analysis.statistics.mean_bounds import Values, compute_saddlepoint_z

_MAX_HALF_OUTCOMES = 2**14
"""The null distribution is enumerated if it splits into two independent halves with at most this many outcomes."""
_DECIMALS = 11
"""Magnitudes that agree to this many decimals, relative to the largest, are tied."""


def compute_sign_flip_p_value(cluster_sums: Values) -> tuple[float, bool]:
    """Return the two-sided p-value of `cluster_sums`, and True if it is exact rather than approximated."""
    sums = np.round(cluster_sums / (np.abs(cluster_sums).max() or 1), _DECIMALS)
    magnitudes, counts = np.unique(np.abs(sums[sums != 0]), return_counts=True)
    if not len(magnitudes):
        return 1.0, True
    # The statistic is the total magnitude of the direction that has less.
    minority_total = min(float(sums[sums > 0].sum()), -float(sums[sums < 0].sum()))
    halves = _split_in_halves(counts.tolist())
    if halves is None:
        return min(1.0, 2 * _approximate_tail(magnitudes, counts.astype(np.float64), minority_total)), False
    (left_totals, left_pmf), (right_totals, right_pmf) = (
        _enumerate_totals(magnitudes[half].tolist(), counts[half].tolist()) for half in halves
    )
    tolerance = int(counts.sum()) * 10.0**-_DECIMALS
    right_cdf = np.append(0.0, right_pmf.cumsum())
    tail = left_pmf @ right_cdf[np.searchsorted(right_totals, minority_total + tolerance - left_totals, side="right")]
    return min(1.0, 2 * float(tail)), True


def _split_in_halves(counts: list[int]) -> list[list[int]] | None:
    """Indexes into `counts`, or None if a half would exceed _MAX_HALF_OUTCOMES. A single binomial always fits."""
    halves: list[list[int]] = [[], []]
    outcome_counts = [1, 1]
    for index, count in enumerate(counts):
        smaller = int(outcome_counts[1] < outcome_counts[0])
        halves[smaller].append(index)
        outcome_counts[smaller] *= count + 1
        if outcome_counts[smaller] > _MAX_HALF_OUTCOMES and len(halves[smaller]) > 1:
            return None
    return halves


def _enumerate_totals(magnitudes: list[float], counts: list[int]) -> tuple[Values, Values]:
    """The sorted totals of all subsets, and their probabilities when each member is included by a fair coin."""
    totals, pmf = np.zeros(1), np.ones(1)
    for magnitude, count in zip(magnitudes, counts, strict=True):
        included = np.arange(count + 1)
        log_binomial = -special.betaln(included + 1, count - included + 1) - math.log(count + 1)
        totals = np.add.outer(totals, magnitude * included).ravel()
        pmf = np.outer(pmf, np.exp(log_binomial - count * math.log(2))).ravel()
    order = totals.argsort()
    return totals[order], pmf[order]


def _approximate_tail(magnitudes: Values, counts: Values, minority_total: float) -> float:
    """Saddlepoint approximation, with a continuity correction of half the smallest magnitude."""
    terms, threshold = counts * magnitudes, minority_total + magnitudes[0] / 2
    if threshold >= terms.sum() / 2:
        return 0.5

    def compute_residual(tilt: float) -> float:
        return float(terms @ special.expit(-tilt * magnitudes) - threshold)

    upper = 1.0
    while compute_residual(upper) > 0:
        upper *= 4
    tilted = optimize.brentq(compute_residual, 0, upper) * magnitudes
    included = special.expit(-tilted)
    deviance = 2 * float(counts @ (math.log(2) - special.entr(included) - special.entr(1 - included)))
    z_score = compute_saddlepoint_z(deviance, float(counts @ (np.square(tilted) * included * (1 - included))))
    # The observed assignment is one of 2^n, which the approximation can undercut at the end of the support.
    return max(float(special.ndtr(-z_score)), 0.5 ** float(counts.sum()))
