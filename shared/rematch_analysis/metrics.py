"""Aggregates each side's scores into a Metric's result: values, counts and change."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rematch_analysis.score_pages import Column, ScoreStatus
from rematch_analysis.statistics import paired_tests
from rematch_analysis.statistics.paired_tests import Compare, Values
from rematch_analysis.statistics.waves import CallTiming, widen_for_waves
from rematch_contracts.http.views import (
    MEASURED_APART,
    Change,
    GridRow,
    LabelChange,
    MetricResult,
    ScoreCounts,
    SideResult,
    SignificanceResult,
)
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_contracts.models.experiments import Role

Mask = NDArray[np.bool_]

MAX_REPORTED_LABELS = 50
_TIMING_NOISE_SECONDS = 0.05
"""A stall in Rematch delays many of one side's calls at once, which resembles a consistent change."""


@dataclass
class Metric:
    evaluator: str
    key: str
    name: str
    sides: dict[Role, Column]
    labels: list[str]
    """By label index. Shared with the Evaluator's other keys, so some may not occur in this Metric."""
    failed_replays: dict[Role, Mask]
    range: tuple[float, float] | None = None
    has_declared_labels: bool = False
    cluster_ids: NDArray[np.intp] | None = None
    """By execution index. None if each test case is its own cluster."""
    timing: CallTiming | None = None
    """Only for Duration, by execution index."""
    is_measured_apart: bool = False
    """Only for Duration: True if the sides ran at different times, so that drift may explain any change."""

    def __post_init__(self) -> None:
        number_count, label_count = (
            sum(np.count_nonzero(side.cells == cell_type) for side in self.sides.values())
            for cell_type in (ScoreStatus.NUMBER, ScoreStatus.LABEL)
        )
        self.type: Literal["number", "label"] | None = None
        if label_count > number_count:
            self.type = "label"
        elif number_count:
            self.type = "number"
        self.cell_type = ScoreStatus.LABEL if self.type == "label" else ScoreStatus.NUMBER
        self.is_mixed = bool(number_count and label_count)
        if self.is_mixed:  # A Metric has one type, so values of the rarer type count as Evaluator errors.
            rarer_cell_type = ScoreStatus.NUMBER if self.type == "label" else ScoreStatus.LABEL
            for side in self.sides.values():
                side.cells[side.cells == rarer_cell_type] = ScoreStatus.CODE_ERROR

    @cached_property
    def scored(self) -> dict[Role, Mask]:
        return {role: side.cells == self.cell_type for role, side in self.sides.items()}

    def compute_case_means(self, role: Role, label: int | None = None) -> Values:
        """Return each test case's mean, or its share of the label with index `label`. NaN where it has no value."""
        scored, values = self.scored[role], self.sides[role].values
        scored_values = np.where(scored, values if label is None else values == label, 0.0)
        with np.errstate(invalid="ignore"):
            means: Values = scored_values.sum(axis=1) / scored.sum(axis=1)
        return means

    def fill_missing(self, role: Role, means: Values, missing: Mask, value: float) -> Values:
        """Each test case's mean with `value` for its `missing` repetitions. NaN where none is scored or missing."""
        scored_counts, missing_counts = self.scored[role].sum(axis=1), missing.sum(axis=1)
        totals = np.nan_to_num(means) * scored_counts + value * missing_counts
        with np.errstate(invalid="ignore"):
            return np.asarray(totals / (scored_counts + missing_counts))

    def get_distinct_values(self, *roles: Role) -> list[float] | list[str]:
        """Return the sorted distinct values of the sides in `roles`."""
        values = np.unique(np.concatenate([self.sides[role].values[self.scored[role]] for role in roles]))
        numbers: list[float] = values.tolist()
        return sorted(self.labels[int(number)] for number in numbers) if self.type == "label" else numbers

    def get_failure_mask(self, role: Role) -> Mask:
        """Return the mask of conversations whose replay or evaluation failed."""
        cells = self.sides[role].cells
        return np.asarray(
            (cells == ScoreStatus.CODE_ERROR) | (cells == ScoreStatus.TEMPORARY_ERROR) | self.failed_replays[role]
        )

    def find_lost_cases(self, role: Role) -> Mask:
        """Return the mask of test cases that have no value because a replay or an evaluation failed."""
        return np.asarray(self.get_failure_mask(role).any(axis=1) & ~self.scored[role].any(axis=1))

    def compute_result(
        self, planned_counts: dict[Role, int], compare: Compare = paired_tests.fixed_change
    ) -> MetricResult:
        has_value = {role: np.asarray(scored.any(axis=1)) for role, scored in self.scored.items()}
        paired = has_value["candidate"] & has_value["baseline"]
        reported_cases = dict.fromkeys(has_value, paired) if paired.any() else has_value
        sides = {role: self._summarize_side(role, planned_counts[role], reported_cases[role]) for role in self.sides}
        lost = {role: self.find_lost_cases(role) for role in self.sides}
        exclusive_loss_counts = {
            role: int(np.count_nonzero(mask & ~(lost["candidate"] & lost["baseline"]))) for role, mask in lost.items()
        }
        # A test case is applicable if each side has a value for it, or lost one to a failure.
        applicable = (has_value["candidate"] | lost["candidate"]) & (has_value["baseline"] | lost["baseline"])
        result = MetricResult(
            evaluator=self.evaluator,
            key=self.key,
            name=self.name,
            type=self.type,
            paired=int(np.count_nonzero(paired)),
            clusters=count_clusters(self.cluster_ids, paired),
            candidate=sides["candidate"],
            baseline=sides["baseline"],
            change=None,
            lost={role: count for role, count in exclusive_loss_counts.items() if count},
        )
        if self.type == "label":
            self._add_labels(result, reported_cases, paired, applicable, compare)
        elif result.paired:
            assert result.baseline.mean is not None
            significance, absolute = self._compute_significance(None, paired, applicable, compare)
            result.change = Change(
                **dict(significance), absolute=absolute, percent=_compute_percent_change(absolute, result.baseline.mean)
            )
        return result

    def compute_side_result(self, role: Role, planned_count: int) -> GridRow:
        """Return one side's result over all of its scored test cases, without pairing."""
        cases = np.asarray(self.scored[role].any(axis=1))
        side = self._summarize_side(role, planned_count, cases)
        if self.type == "label":
            counts = self._count_labels(role, cases)
            self._set_labels(side, counts, self._sort_by_frequency(counts)[:MAX_REPORTED_LABELS])
        return GridRow(evaluator=self.evaluator, key=self.key, name=self.name, result=side)

    def select_cases(self, indexes: list[int] | Mask) -> "Metric":
        """Return a copy with only the test cases in `indexes`, a list of execution indexes or a mask."""
        sides = {role: Column(side.cells[indexes], side.values[indexes]) for role, side in self.sides.items()}
        return replace(
            self,
            sides=sides,
            failed_replays={role: mask[indexes] for role, mask in self.failed_replays.items()},
            cluster_ids=None if self.cluster_ids is None else self.cluster_ids[indexes],
            timing=self.timing and self.timing.select_cases(indexes),
        )

    def adjust_for_waves(self, compare: Compare, cases: Mask) -> Compare:
        """Wrap `compare`, for the values of `cases`, to widen its uncertainty where calls overlapped in time."""
        if self.timing is None:
            return compare
        timing = self.timing.select_cases(cases)
        return lambda candidate, baseline, *arguments: widen_for_waves(
            compare(candidate, baseline, *arguments), candidate, baseline, timing
        )

    def get_value(self, role: Role, result_index: int) -> float | str | None:
        if self.sides[role].cells.flat[result_index] != self.cell_type:
            return None
        value = float(self.sides[role].values.flat[result_index])
        return self.labels[int(value)] if self.type == "label" else value

    def count_case_scores(self, role: Role, execution_index: int) -> ScoreCounts:
        side = self.sides[role]
        counts = _count_cells(side.cells[execution_index], side.cells.shape[1])
        values = side.values[execution_index][side.cells[execution_index] == self.cell_type].tolist()
        if values and self.type == "label":
            counts.labels = {self.labels[int(label)]: values.count(label) for label in dict.fromkeys(values)}
        elif values:
            counts.mean = sum(values) / len(values)
        return counts

    def _summarize_side(self, role: Role, planned_count: int, reported_cases: Mask) -> SideResult:
        column = self.sides[role]
        side = SideResult(
            **dict(_count_cells(column.cells, planned_count)), test_cases=int(np.count_nonzero(reported_cases))
        )
        side.errored_in_code = int(np.count_nonzero(column.cells == ScoreStatus.CODE_ERROR))
        if self.type == "number" and side.test_cases:
            side.mean = float(self.compute_case_means(role)[reported_cases].mean())
            side.run_to_run_spread = self._compute_spread(role, None)
        return side

    def _compute_spread(self, role: Role, label: int | None) -> float | None:
        values = self.sides[role].values
        if values.shape[1] == 1:
            return None
        samples = values if label is None else values == label
        return paired_tests.compute_run_to_run_spread(np.where(self.scored[role], samples, np.nan))

    def _compute_significance(
        self, label: int | None, paired: Mask, applicable: Mask, compare: Compare
    ) -> tuple[SignificanceResult, float]:
        candidate, baseline = self.compute_case_means("candidate", label), self.compute_case_means("baseline", label)
        value_range = self.get_value_range(label, candidate, baseline)
        cluster_ids = None if self.cluster_ids is None else self.cluster_ids[paired]
        change = self.adjust_for_waves(compare, paired)(candidate[paired], baseline[paired], value_range, cluster_ids)
        if compare is paired_tests.fixed_change and (balanced := self._balance_repetitions(label, paired)):
            # A mean of three and a single value are not exchangeable, so the test must also hold for equal counts.
            p_value = compare(balanced[0], balanced[1], value_range, cluster_ids).p_value
            change = replace(change, p_value=max(change.p_value or 0, p_value or 0))
        if self.is_measured_apart:
            untested = SignificanceResult(up=change.up, down=change.down, equal=change.equal, method=MEASURED_APART)
            return untested, change.difference
        significance = SignificanceResult.model_validate(change, from_attributes=True)
        if self._has_missing_results(applicable):
            significance.missing_bounds = self._compute_missing_bounds(
                candidate, baseline, applicable, value_range or self._get_observed_range()
            )
        return significance, change.difference

    def _get_observed_range(self) -> tuple[float, float]:
        """Return the smallest range that contains 0 and both sides' values."""
        values = np.concatenate([side.values[self.scored[role]] for role, side in self.sides.items()])
        return float(values.min(initial=0)), float(values.max(initial=0))

    def _has_missing_results(self, cases: Mask) -> bool:
        return any(self._missing[role][cases].any() for role in self.sides)

    @cached_property
    def _missing(self) -> dict[Role, Mask]:
        return {role: self.get_failure_mask(role) & ~self.scored[role] for role in self.sides}

    def _compute_missing_bounds(
        self, candidate: Values, baseline: Values, cases: Mask, value_range: tuple[float, float]
    ) -> tuple[float, float]:
        """Return the lowest and highest mean change over `cases`, with missing results anywhere in `value_range`."""

        def compute_change(candidate_value: float, baseline_value: float) -> float:
            filled_candidate = self.fill_missing("candidate", candidate, self._missing["candidate"], candidate_value)
            filled_baseline = self.fill_missing("baseline", baseline, self._missing["baseline"], baseline_value)
            return float((filled_candidate - filled_baseline)[cases].mean())

        low, high = value_range
        return compute_change(low, high), compute_change(high, low)

    def _balance_repetitions(self, label: int | None, paired: Mask) -> list[Values] | None:
        """Return each side's means over as many repetitions as both sides scored. None if their counts are equal."""
        counts = [scored[paired].sum(axis=1, keepdims=True) for scored in self.scored.values()]
        if np.array_equal(counts[0], counts[1]):
            return None
        shared_counts, means = np.minimum(counts[0], counts[1]), []
        for role, side in self.sides.items():
            scored, values = self.scored[role][paired], side.values[paired]
            is_included = scored & (scored.cumsum(axis=1) <= shared_counts)
            means.append(np.mean(values if label is None else values == label, axis=1, where=is_included))
        return means

    def get_value_range(self, label: int | None, *sides: Values) -> tuple[float, float] | None:
        """Return the declared range, (0, 1) if all values in `sides` may be shares, or else None."""
        if self.range and label is None:
            return self.range
        is_within_unit_range = all(np.nanmin(side) >= 0 and np.nanmax(side) <= 1 for side in sides)
        return (0, 1) if is_within_unit_range and (self.evaluator != BUILT_IN or self.key == "replay_failed") else None

    def _add_labels(
        self, result: MetricResult, reported_cases: dict[Role, Mask], paired: Mask, applicable: Mask, compare: Compare
    ) -> None:
        counts = {role: self._count_labels(role, reported_cases[role]) for role in self.sides}
        present = self._sort_by_frequency(counts["candidate"] + counts["baseline"])
        reported_labels, result.other_labels = present[:MAX_REPORTED_LABELS], max(0, len(present) - MAX_REPORTED_LABELS)
        for role, side in zip(self.sides, (result.candidate, result.baseline), strict=True):
            self._set_labels(side, counts[role], reported_labels)
            side.run_to_run_spread = self._compute_spread(role, reported_labels[0])
        if result.paired:
            result.change = self._compute_label_changes(reported_labels, counts, paired, applicable, compare)

    def _compute_label_changes(
        self, reported_labels: list[int], counts: dict[Role, Values], paired: Mask, applicable: Mask, compare: Compare
    ) -> Change:
        change, label_changes, bounds = Change(), [], {}
        has_missing_results = self._has_missing_results(applicable)
        for label in reported_labels:
            count_change = _round_count(counts["candidate"][label] - counts["baseline"][label])
            if not (count_change or has_missing_results or label == reported_labels[0]):
                continue
            significance = _scale_to_points(self._compute_significance(label, paired, applicable, compare)[0])
            if label == reported_labels[0]:
                change.detectable = significance.detectable
            if significance.missing_bounds:
                bounds[self.labels[label]] = significance.missing_bounds
            if count_change:
                label_changes.append(
                    LabelChange(
                        **dict(significance),
                        label=self.labels[label],
                        count=count_change,
                        percent=_compute_percent_change(count_change, counts["baseline"][label]),
                        share_points=100 * count_change / int(paired.sum()),
                    )
                )
        change.labels = sorted(
            label_changes, key=lambda label_change: (-abs(label_change.count), -label_change.count, label_change.label)
        )
        change.missing_bounds_by_label = bounds or None
        return change

    def _sort_by_frequency(self, counts: Values) -> list[int]:
        return sorted(np.flatnonzero(counts).tolist(), key=lambda label: (-counts[label], self.labels[label]))

    def _set_labels(self, side: SideResult, counts: Values, reported_labels: list[int]) -> None:
        if side.test_cases:
            side.labels = {
                self.labels[label]: _round_count(counts[label]) for label in reported_labels if counts[label]
            }
            side.shares = {label: count / side.test_cases for label, count in side.labels.items()}

    def _count_labels(self, role: Role, cases: Mask) -> Values:
        """Return the count of each label. A test case has weight 1, divided among its scored repetitions."""
        scored = self.scored[role][cases]
        weights = np.broadcast_to(1 / scored.sum(axis=1, keepdims=True), scored.shape)[scored]
        labels = self.sides[role].values[cases][scored].astype(np.intp)
        return np.bincount(labels, weights, minlength=len(self.labels)).astype(np.float64)


def count_clusters(cluster_ids: NDArray[np.intp] | None, cases: Mask) -> int:
    return int(np.count_nonzero(cases if cluster_ids is None else np.bincount(cluster_ids[cases])))


def _count_cells(cells: NDArray[np.uint8], planned_count: int) -> ScoreCounts:
    counts = np.bincount(cells.ravel(), minlength=len(ScoreStatus)).tolist()
    return ScoreCounts(
        scored=counts[ScoreStatus.NUMBER] + counts[ScoreStatus.LABEL],
        not_applicable=counts[ScoreStatus.NOT_APPLICABLE],
        errored=counts[ScoreStatus.CODE_ERROR] + counts[ScoreStatus.TEMPORARY_ERROR],
        not_scored=planned_count - sum(counts[1:]) + counts[ScoreStatus.INCOMPLETE] + counts[ScoreStatus.ERASED],
        diverged=counts[ScoreStatus.INCOMPLETE],
    )


def _compute_percent_change(change: float, baseline: float) -> float | None:
    return 100 * change / abs(float(baseline)) if abs(baseline) > 1e-15 else None


def _round_count(count: float) -> int | float:
    """Round off float error, so that fractions that sum to an integer give an int."""
    rounded = round(float(count), 6)
    return int(rounded) if rounded.is_integer() else rounded


def _scale_to_points(significance: SignificanceResult) -> SignificanceResult:
    fields = dict(significance)
    for name in ("standard_error", "detectable"):
        if fields[name]:
            fields[name] *= 100
    for name in ("interval", "missing_bounds"):
        if fields[name]:
            fields[name] = tuple(100 * bound for bound in fields[name])
    return SignificanceResult(**fields)


def mark_significant(results: list[MetricResult]) -> None:
    """Set `clear` on each change in `results`, with Holm's correction for the number of tests.

    Built-ins are a separate family, so that they do not reduce the power for users' Metrics.
    """
    user_results = [result for result in results if result.evaluator != BUILT_IN]
    built_in_results = [result for result in results if result.evaluator == BUILT_IN]
    for family in (user_results, built_in_results):
        tests: list[list[SignificanceResult]] = []
        for result in family:
            if result.change is None:
                continue
            labels = result.change.labels
            if labels is None:
                tests.append([result.change])
            elif len((result.candidate.labels or {}) | (result.baseline.labels or {})) == 2 and labels:
                tests.append([*labels])  # Two labels are complementary, so they are one test.
            else:
                tests += ([label] for label in labels)
        for test, is_significant in zip(
            tests, paired_tests.apply_holm_correction([test[0].p_value for test in tests]), strict=True
        ):
            for significance in test:
                significance.clear = is_significant
    for result in results:
        if (result.evaluator, result.key) == (BUILT_IN, "duration") and result.change:
            result.change.clear &= abs(result.change.absolute or 0) >= _TIMING_NOISE_SECONDS
