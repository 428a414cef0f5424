"""Evaluates an Experiment's gates, for its results and in the interim analyses that can stop it early."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from rematch_analysis.gates import completeness, decision
from rematch_analysis.gates.ranges import can_settle_early
from rematch_analysis.metrics import Mask, Metric
from rematch_analysis.score_pages import ScoreStatus
from rematch_contracts.commands import ReportLook
from rematch_contracts.envelope import Topic
from rematch_contracts.events import Status
from rematch_contracts.experiment_progress import ExperimentProgress
from rematch_contracts.http.views import GateResult
from rematch_contracts.models.catalogue import has_recorded_reply
from rematch_contracts.models.gates import Gate, get_next_analysis_size
from rematch_projection.queries.score_matrix import ScoreMatrix
from rematch_projection.sql import SQL
from rematch_runtime.database.connections import Connection, open_transaction
from rematch_runtime.service import Service


@dataclass
class GateEvaluator:
    """Evaluates gates over the completed test cases. Masks are indexed by execution index."""

    progress: ExperimentProgress
    missing_recordings: Mask
    """The test cases for which the recorded side has no conversation."""
    tag_masks: dict[str | None, Mask]
    complete_count: int
    """The length of the completed prefix. Completed test cases after it are the fast ones, and would bias a result."""
    metrics: list[Metric]
    """The Metrics that the gates refer to."""
    round_down_to_cluster: Callable[[int], int]
    metrics_without_capped: list[Metric] = field(default_factory=list)
    """`metrics` with the Candidate's capped conversations as missing results. Empty if it has none."""

    @classmethod
    async def load(cls, db: Connection, progress: ExperimentProgress, score_matrix: ScoreMatrix) -> Self:
        plan, test_case_count = progress.plan, progress.plan.dataset.test_cases
        missing_recordings, is_complete = np.zeros(test_case_count, bool), np.ones(test_case_count, bool)
        if any(side.pipeline is None and side.conversations < test_case_count for side in plan.sides.values()):
            for row in await db.fetch(SQL["list_execution_indexes_by_source"], plan.ordered_dataset.version):
                missing_recordings[row["ranks"]] = not has_recorded_reply(row["first_reply"], plan.mode)
        tag_masks: dict[str | None, Mask] = {None: np.ones(test_case_count, bool)}
        for tag in {gate.tag for gate in plan.gates if gate.tag}:
            tag_masks[tag] = np.zeros(test_case_count, bool)
            indexes = await db.fetchval(SQL["list_execution_indexes"], plan.ordered_dataset.version, tag, column=1)
            tag_masks[tag][indexes] = True
        metrics = []
        for _, metric in score_matrix.iter_metrics():
            for role, side in plan.sides.items():
                has_result = (metric.sides[role].cells != ScoreStatus.NOT_SCORED) | metric.failed_replays[role]
                is_complete &= has_result.all(axis=1) | (missing_recordings & (side.pipeline is None))
            if any(decision.find_metric(gate.metric, [metric]) for gate in plan.gates):
                metrics.append(metric)
        complete_count = test_case_count if is_complete.all() else int(is_complete.argmin())
        gate_evaluator = cls(
            progress, missing_recordings, tag_masks, complete_count, metrics, score_matrix.round_down_to_cluster
        )
        if progress.sides["candidate"].capped:
            names = {metric.name for metric in metrics}
            gate_evaluator.metrics_without_capped = [
                metric for _, metric in score_matrix.iter_metrics(exclude_capped=True) if metric.name in names
            ]
        return gate_evaluator

    @property
    def compared_count(self) -> int:
        """The number of test cases that the results are computed from."""
        stop = self.progress.stop
        if stop is None:
            return len(self.missing_recordings)
        return self.round_down_to_cluster(min(stop.test_cases or self.complete_count, self.complete_count))

    def evaluate_gates(self) -> list[GateResult]:
        status = self.progress.get_status()
        compared_count = self.compared_count if self.progress.stop else None
        results = []
        for gate in self.progress.plan.gates:
            result = self._evaluate_gate(gate, compared_count)
            if status is not Status.FINISHED and not (gate.never is not None and result.outcome == "fail"):
                reason = "The Experiment Failed." if status.is_terminal else "The Experiment is still running."
                result.outcome, result.reason, result.more_test_cases = "inconclusive", reason, None
            results.append(result)
        return results

    def run_interim_analysis(self) -> ReportLook | None:
        """Evaluate the gates at each completed analysis size, up to the first at which they are all decided."""
        progress, report = self.progress, None
        analysis_size = get_next_analysis_size(progress.looked)
        while (
            analysis_size <= self.complete_count
            and analysis_size < len(self.missing_recordings)
            and not (report and report.settled)
        ):
            is_settled = self._is_settled(self.round_down_to_cluster(analysis_size))
            report = ReportLook(
                experiment=progress.id, round=progress.round, test_cases=analysis_size, settled=is_settled
            )
            analysis_size = get_next_analysis_size(analysis_size)
        return report

    def _is_settled(self, compared_count: int) -> bool:
        """Return True if the Experiment can stop after `compared_count` test cases.

        A gate without a known range needs all test cases, so it prevents a stop unless another gate has failed.
        """
        gates = self.progress.plan.gates
        outcomes = [
            self._evaluate_gate(gate, compared_count, is_interim_analysis=True).outcome
            for gate in gates
            if (metric := decision.find_metric(gate.metric, self.metrics)) is None or can_settle_early(gate, metric)
        ]
        return "inconclusive" not in outcomes and (len(outcomes) == len(gates) or "fail" in outcomes)

    def _evaluate_gate(
        self, gate: Gate, compared_count: int | None, *, is_interim_analysis: bool = False
    ) -> GateResult:
        if (metric := decision.find_metric(gate.metric, self.metrics)) is None:
            metric_keys = self.progress.keys
            names = (
                f"{evaluator.name} · {metric_key}"
                for evaluator in self.progress.plan.evaluators
                for metric_key in metric_keys.get(evaluator.version, ())
            )
            return decision.build_inconclusive_result(
                gate, f"No Evaluator returned this Metric. Available Metrics: {', '.join(names) or 'none'}."
            )
        if compared_count is not None and gate.never is not None and not is_interim_analysis:
            compared_count = len(self.missing_recordings)  # An occurrence counts even if it finished after the stop.
        tag_mask = self.tag_masks[gate.tag]
        result = decision.evaluate_gate(gate, metric, self.missing_recordings, tag_mask, compared_count)
        if result.outcome == "pass" and (uncapped := decision.find_metric(gate.metric, self.metrics_without_capped)):
            completeness.check_capped(
                result,
                decision.evaluate_gate(gate, uncapped, self.missing_recordings, tag_mask, compared_count).outcome,
            )
        completeness.explain_diverged(result, metric.select_cases(np.flatnonzero(tag_mask[:compared_count]).tolist()))
        completeness.check_mode(result, self.progress.plan)
        return result


async def run_interim_analyses(service: Service) -> None:
    """Publish each due interim analysis until its event is projected. The command id makes a resend idempotent."""
    for row in await service.pool.fetch("select id, workspace from experiments where not ended"):
        async with open_transaction(service.pool, snapshot=True) as db:
            progress_json = await db.fetchval("select progress from experiments where id = $1", row["id"])
            if progress_json is None:
                continue
            progress = ExperimentProgress.model_validate_json(progress_json)
            if not _is_interim_analysis_due(progress):
                continue
            gate_evaluator = await GateEvaluator.load(db, progress, await ScoreMatrix.load(db, progress))
            report = gate_evaluator.run_interim_analysis()
        if report:
            command_id = f"look-{progress.id}-{report.round}-{report.test_cases}"
            await service.publish([service.build_message(Topic.COMMANDS, row["workspace"], report, command_id)])


def _is_interim_analysis_due(progress: ExperimentProgress) -> bool:
    candidate, repetitions = progress.sides["candidate"], progress.plan.sides["candidate"].repetitions
    return (
        progress.can_stop_early and candidate.completed_count >= get_next_analysis_size(progress.looked) * repetitions
    )
