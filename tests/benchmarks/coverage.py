"""Seeded simulation of interval coverage and false positive rates: `python -m tests.benchmarks.coverage`."""

import argparse
import timeit
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from scipy import special

from rematch_analysis.statistics.paired_tests import Values, apply_holm_correction, compute_paired_change
from tests.benchmarks.gates import build_metric

CASE_COUNTS = (6, 10, 30, 100, 1000)
REPETITIONS = ((1, 1), (3, 1))  # Candidate, Baseline; the last is a rerun against a recording.
METRIC_COUNT = 10


@dataclass(frozen=True)
class Scenario:
    name: str
    compute_scores: Callable[[Values, Values, float], Values]
    """Maps the test cases' effects and a run's noise, both standard normal, and a side's parameter to scores."""
    compute_mean: Callable[[float], float]
    baseline: float
    changed: float
    value_range: tuple[float, float] | None = None


def build_pass_fail_scenario(name: str, baseline: float, changed: float) -> Scenario:
    def compute_scores(case_effects: Values, noise: Values, rate: float) -> Values:
        return ((case_effects + noise) / np.sqrt(2) < special.ndtri(rate)).astype(float)

    return Scenario(name, compute_scores, lambda rate: rate, baseline, changed, (0, 1))


def build_rating_scenario(name: str, baseline: float, changed: float) -> Scenario:
    thresholds = np.array([-1.9, -1.3, -0.6, 0.3])  # Unshifted, 1 to 5 have shares of 3, 7, 18, 34 and 38%.

    def compute_scores(case_effects: Values, noise: Values, shift: float) -> Values:
        return 1.0 + np.searchsorted(thresholds, 0.8 * case_effects + 0.6 * noise + shift)

    return Scenario(
        name, compute_scores, lambda shift: 1 + float(special.ndtr(shift - thresholds).sum()), baseline, changed, (1, 5)
    )


def build_cost_scenario(name: str, case_sigma: float, run_sigma: float, changed: float) -> Scenario:
    def compute_scores(case_effects: Values, noise: Values, price: float) -> Values:
        return price * np.exp(case_sigma * case_effects + run_sigma * noise - (case_sigma**2 + run_sigma**2) / 2)

    return Scenario(name, compute_scores, lambda price: price, 0.01, 0.01 * changed)


SCENARIOS = (
    build_pass_fail_scenario("Pass/fail, 95% to 90%", 0.95, 0.90),
    build_pass_fail_scenario("Pass/fail, 99% to 95%", 0.99, 0.95),
    build_rating_scenario("Ratings, 4.0 to 4.3", 0.0, 0.35),
    build_cost_scenario("Costs, +30%", case_sigma=1.0, run_sigma=0.3, changed=1.3),
    build_cost_scenario("Costs, halved", case_sigma=1.0, run_sigma=0.3, changed=0.5),
    build_cost_scenario("Noisy costs, +30%", case_sigma=0.7, run_sigma=0.7, changed=1.3),
)
SKEWED_SCENARIOS = (
    build_cost_scenario("Steady costs, doubled", case_sigma=1.0, run_sigma=0.05, changed=2.0),
    build_cost_scenario("Very skewed costs, doubled", case_sigma=1.5, run_sigma=0.3, changed=2.0),
)


@dataclass(frozen=True)
class CoverageResult:
    coverage: float
    t_coverage: float
    width_ratio: float
    """Mean width as a multiple of the plain t interval's."""


def draw_repetitions(
    scenario: Scenario, case_count: int, repetitions: tuple[int, int], parameter: float, run_count: int, seed: int = 0
) -> Iterator[tuple[Values, Values]]:
    rng = np.random.default_rng([seed, zlib.crc32(f"{scenario.name} {parameter}".encode()), case_count, *repetitions])
    for _ in range(run_count):
        case_effects = rng.standard_normal(case_count)
        candidate = scenario.compute_scores(case_effects, rng.standard_normal((repetitions[0], case_count)), parameter)
        baseline = scenario.compute_scores(
            case_effects, rng.standard_normal((repetitions[1], case_count)), scenario.baseline
        )
        yield candidate.T, baseline.T


def draw_case_means(*arguments, **options) -> Iterator[tuple[Values, Values]]:
    for candidate, baseline in draw_repetitions(*arguments, **options):
        yield candidate.mean(axis=1), baseline.mean(axis=1)


def simulate_false_positive_rate(
    scenario: Scenario, case_count: int, repetitions: tuple[int, int], run_count: int, seed: int = 0
) -> float:
    """Return the family-wise error rate, with each `METRIC_COUNT` runs as one family of unchanged Metrics."""
    planned_counts = {"candidate": case_count * repetitions[0], "baseline": case_count * repetitions[1]}
    p_values = [
        build_metric(*sides, scenario.value_range).compute_result(planned_counts).change.p_value
        for sides in draw_repetitions(scenario, case_count, repetitions, scenario.baseline, run_count, seed)
    ]
    families = [p_values[index : index + METRIC_COUNT] for index in range(0, run_count, METRIC_COUNT)]
    return float(np.mean([any(apply_holm_correction(family)) for family in families]))


def simulate_coverage(
    scenario: Scenario,
    case_count: int,
    repetitions: tuple[int, int],
    *,
    is_changed: bool,
    run_count: int,
    seed: int = 0,
) -> CoverageResult:
    parameter = scenario.changed if is_changed else scenario.baseline
    true_change = scenario.compute_mean(parameter) - scenario.compute_mean(scenario.baseline)
    changes = [
        compute_paired_change(*sides, scenario.value_range)
        for sides in draw_case_means(scenario, case_count, repetitions, parameter, run_count, seed)
    ]
    low, high = np.array([change.interval for change in changes]).T
    errors = np.array([abs(change.difference - true_change) for change in changes])
    t_margins = special.stdtrit(case_count - 1, 0.975) * np.array([change.standard_error for change in changes])
    return CoverageResult(
        coverage=float(np.mean((low <= true_change) & (true_change <= high))),
        t_coverage=float(np.mean(errors <= t_margins)),
        width_ratio=float(np.mean(high - low) / np.mean(2 * t_margins)),
    )


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def print_coverage(run_count: int, seed: int) -> None:
    column_titles = [f"{case_count:,} cases" for case_count in CASE_COUNTS]
    print_header("Coverage % (plain t's), width against plain t", "Data", "Repetitions", *column_titles)
    false_positive_rates: dict[tuple[tuple[int, int], int], dict[str, float]] = {}
    for scenario in SCENARIOS + SKEWED_SCENARIOS:
        for repetitions in REPETITIONS:
            cells = []
            for case_count in CASE_COUNTS:
                unchanged, changed = (
                    simulate_coverage(
                        scenario, case_count, repetitions, is_changed=is_changed, run_count=run_count, seed=seed
                    )
                    for is_changed in (False, True)
                )
                false_positive_rates.setdefault((repetitions, case_count), {})[scenario.name] = (
                    simulate_false_positive_rate(scenario, case_count, repetitions, run_count, seed)
                )
                coverage = min(unchanged.coverage, changed.coverage)
                t_coverage = min(unchanged.t_coverage, changed.t_coverage)
                width_ratio = max(unchanged.width_ratio, changed.width_ratio)
                cells.append(f"{100 * coverage:.0f} ({100 * t_coverage:.0f}) ×{width_ratio:.2f}")
            print(f"| {scenario.name} | {repetitions[0]} v {repetitions[1]} | {' | '.join(cells)} |", flush=True)

    print_header('False "clear" % among ten unchanged Metrics: mean (worst scenario)', "Repetitions", *column_titles)
    for repetitions in REPETITIONS:
        rates = [
            100 * np.array(list(false_positive_rates[repetitions, case_count].values())) for case_count in CASE_COUNTS
        ]
        cells = [f"{rate.mean():.1f} ({rate.max():.1f})" for rate in rates]
        print(f"| {repetitions[0]} v {repetitions[1]} | {' | '.join(cells)} |")


def print_speed() -> None:
    print_header("Milliseconds per call", "Data", "100 cases", "100,000 cases")
    for scenario, repetitions in [*product(SCENARIOS[:1], REPETITIONS), *product(SCENARIOS[2:4], [(3, 1)])]:
        cells = []
        for case_count in (100, 100_000):
            call = partial(
                compute_paired_change,
                *next(draw_case_means(scenario, case_count, repetitions, scenario.changed, 1)),
                scenario.value_range,
            )
            cells.append(f"{1000 * np.median(timeit.repeat(call, number=1, repeat=50)):.2f}")
        print(f"| {scenario.name}, {repetitions[0]} v {repetitions[1]} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="experiments per cell")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--speed", action="store_true", help="also time one comparison")
    arguments = parser.parse_args()
    print_coverage(arguments.runs, arguments.seed)
    if arguments.speed:
        print_speed()
