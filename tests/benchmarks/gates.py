"""Simulates gates' error rates, power and stopping times: `python -m tests.benchmarks.gates [TRIAL_COUNT]`."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rematch_analysis.gates.decision import evaluate_gate
from rematch_analysis.gates.margins import MarginTest, Schedule
from rematch_analysis.gates.ranges import can_settle_early, get_gate_ranges
from rematch_analysis.metrics import Metric
from rematch_analysis.score_pages import Column, ScoreStatus
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_contracts.models.gates import Gate, get_next_analysis_size

CASE_COUNTS = (10, 20, 30, 100, 1000)


def build_metric(candidate, baseline, value_range=None, cluster_ids=None, built_in=None):
    """Each side has a value, or a row of repetitions, for each test case. NaN is an errored result."""
    columns = {}
    for role, side in (("candidate", candidate), ("baseline", baseline)):
        values = np.array(side, float).reshape(len(side), -1)
        cells = np.where(np.isnan(values), ScoreStatus.CODE_ERROR, ScoreStatus.NUMBER).astype(np.uint8)
        columns[role] = Column(cells, np.nan_to_num(values))
    failed_replays = {role: np.zeros(column.cells.shape, bool) for role, column in columns.items()}
    evaluator, metric_key = (BUILT_IN, built_in) if built_in else ("m", "value")
    return Metric(evaluator, metric_key, "m", columns, [], failed_replays, value_range, cluster_ids=cluster_ids)


def decide_gate(rule, metric, **arguments):
    is_absent = np.zeros(len(metric.sides["candidate"].cells), bool)
    return evaluate_gate(Gate(metric="m", **rule), metric, is_absent, **arguments)


def draw_pass_fail(flip_rate):
    """Return a sampler in which a share `flip_rate` of pairs differs by chance, in addition to the true drop.

    The Baseline's pass rate is 90%, or 70% for a `flip_rate` of 0.2 or more.
    """
    baseline_rate = 0.9 if flip_rate < 0.2 else 0.7

    def draw(rng, case_count, drop):
        up, down = flip_rate / 2 + max(-drop, 0), flip_rate / 2 + max(drop, 0)
        both_pass = max(0.0, min(baseline_rate - down, 1 - up - down))
        pair_types = rng.choice(4, case_count, p=[up, down, both_pass, max(0.0, 1 - up - down - both_pass)])
        return np.isin(pair_types, (0, 2)).astype(float), np.isin(pair_types, (1, 2)).astype(float)

    return draw


def draw_ratings(rng, case_count, drop):
    baseline = rng.integers(2, 5, case_count).astype(float)
    return baseline + rng.choice([-1.0, 0.0, 1.0], case_count, p=[0.2 + drop, 0.6 - drop, 0.2]), baseline


def draw_collapsing_scores(rng, case_count, drop):
    """Return scores near 0.8. The Candidate scores 0 with probability `drop` / 0.8."""
    baseline = rng.uniform(0.7, 0.9, case_count)
    candidate = baseline + rng.uniform(-0.02, 0.02, case_count)
    return np.where(rng.random(case_count) < drop / 0.8, 0, candidate), baseline


def draw_counts(rng, case_count, rise):
    baseline = rng.integers(0, 2, case_count).astype(float)
    return baseline + 10 * (rng.random(case_count) < rise / 10), baseline


def draw_costs(rng, case_count, rise):
    """Return log-normal costs, with a mean of 1 for the Baseline and 1 + `rise` for the Candidate."""
    sizes = rng.lognormal(-0.25, 0.7, case_count)
    candidate, baseline = sizes * rng.lognormal(-0.015, 0.2, (2, case_count))
    return (1 + rise) * candidate, baseline


@dataclass(frozen=True)
class Scenario:
    draw: Callable
    direction: str
    margin: float
    baseline_mean: float
    value_range: tuple[float, float] | None
    cluster_sizes: tuple[int, ...] = (1,)
    """Each cluster's size is drawn from these. Its test cases all have the same values."""
    built_in: str | None = None

    def build_rule(self, is_percent):
        return {self.direction: f"{100 * self.margin / self.baseline_mean:.6f}%" if is_percent else self.margin}

    def draw_metric(self, rng, case_count, loss):
        cluster_ids = np.repeat(np.arange(case_count), rng.choice(self.cluster_sizes, case_count))[:case_count]
        candidate, baseline = self.draw(rng, case_count, loss)
        return build_metric(candidate[cluster_ids], baseline[cluster_ids], self.value_range, cluster_ids, self.built_in)


_PASS_FAIL = Scenario(draw_pass_fail(0.1), "max_drop", 0.05, 0.9, (0, 1))
_COLLAPSE = Scenario(draw_collapsing_scores, "max_drop", 0.07 * 0.8, 0.8, (0, 1))
SCENARIOS = {
    "Pass/fail, none flip": replace(_PASS_FAIL, draw=draw_pass_fail(0)),
    "Pass/fail, 10% flip": _PASS_FAIL,
    "Pass/fail, 40% flip": Scenario(draw_pass_fail(0.4), "max_drop", 0.2, 0.7, (0, 1)),
    "Ratings from 1 to 5": Scenario(draw_ratings, "max_drop", 0.3, 3, (1, 5)),
    "Scores, 7% collapse": _COLLAPSE,
    "The same, undeclared": replace(_COLLAPSE, value_range=None),
    "Pass/fail, clusters of 4": replace(_PASS_FAIL, margin=0.15, cluster_sizes=(4,)),
    "Pass/fail, clusters of 1 or 10": replace(_PASS_FAIL, margin=0.15, cluster_sizes=(1, 1, 1, 10)),
    "Counts that jump by 10": Scenario(draw_counts, "max_rise", 0.5, 0.5, None),
    "Skewed costs": Scenario(draw_costs, "max_rise", 0.2, 1, None, built_in="cost"),
}


def list_analysis_sizes(case_count):
    counts = [get_next_analysis_size(0)]
    while counts[-1] < case_count:
        counts.append(get_next_analysis_size(counts[-1]))
    return counts[:-1]


def run_gate(rule, metric, analysis_sizes=()):
    """Return the outcome and its test case count: at an interim analysis, or else on the whole Dataset.

    `metric` must have no missing results.
    """
    gate = Gate(metric="m", **rule)
    candidate, baseline = metric.compute_case_means("candidate"), metric.compute_case_means("baseline")
    cluster_ids = np.arange(len(baseline)) if metric.cluster_ids is None else metric.cluster_ids

    def evaluate_prefix(count):
        schedule = Schedule.from_execution_order(cluster_ids, np.ones(len(baseline), bool), count)
        margin_test = MarginTest(gate, get_gate_ranges(gate, metric), schedule)
        return margin_test.evaluate(candidate[:count], baseline[:count], cluster_ids[:count]).outcome

    if len(analysis_sizes) and can_settle_early(gate, metric):
        margins = float(gate.margin.rstrip("%")) / 100 * baseline if isinstance(gate.margin, str) else gate.margin
        gains = candidate - baseline if gate.max_rise is None else baseline - candidate
        slacks = np.bincount(cluster_ids, gains + margins)
        # The betting test's capital cannot reach its threshold of 40 this near the margin, so skip those analyses.
        is_decidable = np.abs(slacks.cumsum()) >= 1.5 * np.sqrt(np.square(slacks).cumsum())
        cluster_ends = np.bincount(cluster_ids).cumsum().tolist()
        for cluster in np.unique(cluster_ids[np.array(analysis_sizes)] - 1):
            if is_decidable[cluster] and (outcome := evaluate_prefix(cluster_ends[cluster])) != "inconclusive":
                return outcome, cluster_ends[cluster]
    return evaluate_prefix(None), len(baseline)


def simulate_outcomes(scenario, case_count, trial_count, *, loss, is_percent=False, stop_early=False):
    """Return a list of the trials' outcomes without stopping and, if `stop_early`, a second list with it."""
    rng, rule = np.random.default_rng([case_count, is_percent]), scenario.build_rule(is_percent)
    analysis_sizes = list_analysis_sizes(case_count) if stop_early else ()
    with_stop, without_stop = [], []
    for _ in range(trial_count):
        metric = scenario.draw_metric(rng, case_count, loss)
        outcome, count = run_gate(rule, metric, analysis_sizes)
        with_stop.append(outcome)
        without_stop.append(outcome if count == case_count else run_gate(rule, metric)[0])
    return [without_stop, with_stop] if stop_early else [without_stop]


def simulate_at_margin(scenario, case_count, trial_count):
    """Return four lists of outcomes at a true loss equal to the margin: absolute or percent, stopping or not."""
    return [
        outcomes
        for is_percent in (False, True)
        for outcomes in simulate_outcomes(
            scenario, case_count, trial_count, loss=scenario.margin, is_percent=is_percent, stop_early=True
        )
    ]


def print_table(title, format_cell):
    header = " | ".join(f"{count:,}" for count in CASE_COUNTS)
    print(f"\n{title}\n\n| Data | Margin | {header} |\n|---|--:|{'--:|' * len(CASE_COUNTS)}")
    for name, scenario in SCENARIOS.items():
        cells = " | ".join(format_cell(scenario, count) for count in CASE_COUNTS)
        print(f"| {name} | {scenario.margin:g} | {cells} |", flush=True)


def main(trial_count):
    def format_errors(scenario, case_count):
        runs = simulate_at_margin(scenario, case_count, trial_count)
        passes, fails = (100 * max(run.count(outcome) for run in runs) / trial_count for outcome in ("pass", "fail"))
        return f"{passes:.1f} ({fails:.1f})"

    def format_power(scenario, case_count):
        [outcomes] = simulate_outcomes(scenario, case_count, trial_count // 5, loss=0)
        return f"{100 * outcomes.count('pass') / len(outcomes):.0f}"

    print_table("Percent that pass (fail) at the margin: worst of absolute, percent, stopping or not", format_errors)
    print_table("Percent that pass without a true change", format_power)
    print("\nMedian test cases to settle a 2-point gate, of 2,000 where 10% flip")
    rng, draw = np.random.default_rng(2), draw_pass_fail(0.1)
    for change in (-0.2, -0.1, -0.05, -0.02, 0, 0.02, 0.05, 0.1):
        metrics = (build_metric(*draw(rng, 2000, -change), (0, 1)) for _ in range(trial_count // 5))
        counts = [run_gate({"max_drop": 0.02}, metric, list_analysis_sizes(2000))[1] for metric in metrics]
        print(f"  {change:+.2f}: {np.median(counts):,.0f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
