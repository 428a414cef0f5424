"""Selects the test cases that a report shows: the worst for each gate, and the largest changes of other Metrics."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice, zip_longest
from typing import NamedTuple

from rematch.client import Client
from rematch_contracts.http.views import CaseMetric, ConversationView, GateResult, MetricResult, Results, ScoreCounts
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_reporting import formatting, transcripts
from rematch_reporting.reports.content import Example, Report, sort_gates_worst_first

_MAX_REGRESSION_EXAMPLES = 10
_MAX_CHANGE_EXAMPLES = 5
_MAX_SORTED_ROWS = 50
_MAX_SCANNED_ROWS = 20_000


class _CaseChange(NamedTuple):
    """The change of one Metric on one test case, which may become an example."""

    case_id: str
    metric: CaseMetric
    direction: int
    """1 if it was selected for a rise, and -1 for a drop."""
    label: str | None = None
    gate_name: str | None = None

    def get_signed_value(self, counts: ScoreCounts) -> float | None:
        """Return the share of `label`, or else the mean, multiplied by `direction`."""
        if self.label is not None and counts.labels:
            return self.direction * counts.labels.get(self.label, 0) / sum(counts.labels.values())
        return None if counts.mean is None else self.direction * counts.mean

    def get_magnitude(self) -> float:
        """Return the change from Baseline to Candidate, positive in `direction`. It is 0 if a side has no value."""
        candidate = self.get_signed_value(self.metric.candidate)
        baseline = self.get_signed_value(self.metric.baseline)
        return 0 if candidate is None or baseline is None else round(candidate - baseline, 9)


def build_report(results: Results, client: Client) -> Report:
    selector = _ExampleSelector(client, results.id)
    gates_by_outcome = groupby(sort_gates_worst_first(results.gates), lambda gate: gate.outcome)
    regressions = (
        change for _, gates in gates_by_outcome for change in _merge_round_robin(map(selector.iter_regressions, gates))
    )
    gated_names = {gate.metric for gate in results.gates}
    ungated_metrics = [
        metric
        for metric in results.metrics
        if metric.name not in gated_names and metric.evaluator != BUILT_IN and metric.paired
    ]
    changes = _merge_round_robin(map(selector.list_largest_changes, ungated_metrics))
    return Report(
        results,
        selector.build_examples(regressions, _MAX_REGRESSION_EXAMPLES),
        selector.build_examples(changes, _MAX_CHANGE_EXAMPLES),
    )


def _merge_round_robin(rankings: Iterable[Iterable[_CaseChange]]) -> Iterator[_CaseChange]:
    """Yield the first of each ranking, then the second, so that every ranking is represented."""
    for changes in zip_longest(*(islice(ranking, _MAX_REGRESSION_EXAMPLES) for ranking in rankings)):
        yield from filter(None, changes)


class _ExampleSelector:
    def __init__(self, client: Client, experiment_id: str) -> None:
        self._client, self._experiment_id = client, experiment_id

    def _iter_case_metrics(
        self, metric_name: str, max_row_count: int, **query: str | None
    ) -> Iterator[tuple[str, CaseMetric]]:
        rows = self._client.iter_case_rows(self._experiment_id, min(max_row_count, 500), metric=metric_name, **query)
        for row in islice(rows, max_row_count):
            yield row.id, next(metric for metric in row.metrics if metric.name == metric_name)

    def iter_regressions(self, result: GateResult) -> Iterator[_CaseChange]:
        """Yield the test cases that count against the gate, worst first."""
        gate, label = result.gate, result.gate.named_label
        if not result.metric or (gate.never is not None and result.outcome != "fail"):
            return
        forbidden_value = None if gate.never is None or label is not None else float(gate.never)
        is_drop = gate.max_drop is not None or (forbidden_value is not None and forbidden_value <= 0)
        # Labels are sorted by the size of the change, regardless of its direction.
        query = {"sort": "change" if is_drop and label is None else "-change", "tag": gate.tag}
        query["from_label" if is_drop else "to_label"] = label
        # The API cannot filter by value, so finding `forbidden_value` takes a scan.
        max_row_count = _MAX_SORTED_ROWS if forbidden_value is None else _MAX_SCANNED_ROWS
        for case_id, metric in self._iter_case_metrics(result.metric, max_row_count, **query):
            change = _CaseChange(case_id, metric, -1 if is_drop else 1, label, result.name)
            if gate.never is None:
                is_regression = change.get_magnitude() > 0
            else:
                is_regression = forbidden_value is None or _has_value(metric.candidate, gate.never)
            if is_regression:
                yield change

    def list_largest_changes(self, metric: MetricResult) -> list[_CaseChange]:
        directions = {"-change": 1} if metric.type == "label" else {"-change": 1, "change": -1}
        changes = []
        for sort, direction in directions.items():
            for case_id, case_metric in self._iter_case_metrics(metric.name, _MAX_CHANGE_EXAMPLES, sort=sort):
                labels: Iterable[str | None] = case_metric.candidate.labels or [None]
                label_changes = (_CaseChange(case_id, case_metric, direction, label) for label in labels)
                changes.append(max(label_changes, key=_CaseChange.get_magnitude))
        changes = [change for change in changes if change.get_magnitude() > 0]
        return sorted(changes, key=_CaseChange.get_magnitude, reverse=True)

    def build_examples(self, ranking: Iterable[_CaseChange], max_example_count: int) -> list[Example]:
        """Return one example for each of the first test cases in `ranking`, with all of its changes."""
        changes_by_case: dict[str, list[_CaseChange]] = {}
        for change in ranking:
            if change.case_id in changes_by_case or len(changes_by_case) < max_example_count:
                changes_by_case.setdefault(change.case_id, []).append(change)
        return [self._build_example(changes) for changes in changes_by_case.values()]

    def _build_example(self, changes: list[_CaseChange]) -> Example:
        top_change = changes[0]
        detail = self._client.get_test_case(self._experiment_id, top_change.case_id)
        sides: dict[str, list[transcripts.TranscriptLine]] = {}
        for role, conversations in detail.conversations.items():
            # Of several repetitions, select the one that shows the change most.
            select_extreme = max if role == "candidate" else min
            values = [
                top_change.get_signed_value(_count_scores(conversation, top_change.metric))
                for conversation in conversations
            ]
            present_values = [value for value in values if value is not None]
            index = values.index(select_extreme(present_values)) if present_values else 0
            sides[role.title()] = list(_iter_report_lines(conversations[index])) if conversations else []
        descriptions = (f"{change.metric.name}: {formatting.format_case_change(change.metric)}" for change in changes)
        return Example(
            id=top_change.case_id,
            changes=list(dict.fromkeys(descriptions)),
            gates={change.gate_name for change in changes if change.gate_name},
            expected=transcripts.format_expected(detail),
            sides=sides,
        )


def _has_value(counts: ScoreCounts, value: object) -> bool:
    """Return True if a repetition scored `value`. A mean of booleans between 0 and 1 implies both values."""
    return counts.mean == value or (isinstance(value, bool) and counts.scored > 1 and 0 < (counts.mean or 0) < 1)


def _count_scores(conversation: ConversationView, metric: CaseMetric) -> ScoreCounts:
    if metric.evaluator == BUILT_IN and metric.key == "replay_failed":
        return ScoreCounts(mean=conversation.error is not None)
    if metric.evaluator == BUILT_IN and metric.key == "diverged" and conversation.transcript:
        return ScoreCounts(mean=conversation.transcript.ending == "diverged")
    scores = (score for score in conversation.scores if score.evaluator == metric.evaluator)
    value = next((score.values.get(metric.key) for score in scores), None)
    return ScoreCounts(labels={value: 1}) if isinstance(value, str) else ScoreCounts(mean=value)


def _iter_report_lines(conversation: ConversationView) -> Iterator[transcripts.TranscriptLine]:
    """Omit script logs and judges' prompts, since a report is shared more widely than those should be."""
    transcript = conversation.transcript
    if transcript:
        transcript = transcript.model_copy(update={"setup_log": None, "cleanup_log": None})
    scores = [score.model_copy(update={"prompts": []}) for score in conversation.scores]
    return transcripts.iter_transcript_lines(transcript, conversation.error, scores)
