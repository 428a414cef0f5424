"""Computes an Experiment's results from its score pages."""

import numpy as np

from rematch_analysis.metrics import count_clusters, mark_significant
from rematch_analysis.statistics.sequential import compute_sequential_change
from rematch_contracts.base import Hash
from rematch_contracts.experiment_progress import ExperimentProgress
from rematch_contracts.http.views import ExperimentView, GridRow, MetricResult, Results
from rematch_contracts.models.evaluators import MAX_METRIC_KEYS
from rematch_contracts.models.experiments import ROLES, Role
from rematch_contracts.models.gates import combine_verdicts
from rematch_contracts.work import ScoreDetails
from rematch_projection.queries.gate_evaluation import GateEvaluator
from rematch_projection.queries.score_matrix import ScoreMatrix
from rematch_projection.sql import SQL
from rematch_runtime.database.connections import Connection
from rematch_runtime.store import content

_TOO_MANY_KEYS_ERROR = f"An Evaluator may yield up to {MAX_METRIC_KEYS} different keys over an Experiment."
_MIXED_TYPES_ERROR = "This Metric has both numbers and labels. Return one kind under each key."


async def load_results(
    db: Connection, workspace: str, progress: ExperimentProgress, experiment: ExperimentView
) -> Results:
    planned_counts = dict.fromkeys(ROLES, 0) | {role: side.conversations for role, side in progress.plan.sides.items()}
    score_matrix, test_case_count = await ScoreMatrix.load(db, progress), progress.plan.dataset.test_cases
    gate_evaluator = (
        await GateEvaluator.load(db, progress, score_matrix) if progress.stop or progress.plan.gates else None
    )
    gates, compared_count = (
        (gate_evaluator.evaluate_gates(), gate_evaluator.compared_count) if gate_evaluator else ([], test_case_count)
    )
    if gate_evaluator and progress.stop:
        recorded_count = compared_count - int(gate_evaluator.missing_recordings[:compared_count].sum())
        planned_counts |= {
            role: compared_count * side.repetitions if side.pipeline else recorded_count
            for role, side in progress.plan.sides.items()
        }
    metric_results: list[MetricResult] = []
    is_measured_apart = False
    for version, metric in score_matrix.iter_metrics():
        metric_results.append(
            metric.select_cases(np.arange(test_case_count) < compared_count).compute_result(
                planned_counts, compute_sequential_change
            )
            if progress.stop
            else metric.compute_result(planned_counts)
        )
        if metric.is_measured_apart and metric_results[-1].paired:
            is_measured_apart = True
        for role, side in zip(planned_counts, (metric_results[-1].candidate, metric_results[-1].baseline), strict=True):
            if side.errored:
                error = await _load_first_error(db, workspace, progress.id, role, version)
                side.first_error = error or (_MIXED_TYPES_ERROR if metric.is_mixed else _TOO_MANY_KEYS_ERROR)
    mark_significant(metric_results)
    return Results(
        **dict(experiment),
        verdict=combine_verdicts([gate.outcome for gate in gates]),
        gates=gates,
        compared=compared_count,
        metrics=metric_results,
        clusters=count_clusters(score_matrix.cluster_ids, np.arange(test_case_count) < compared_count),
        cluster_by=progress.plan.clustering.cluster_by if progress.plan.clustering else None,
        measured_apart=is_measured_apart,
    )


async def load_grid_rows(
    db: Connection, progress: ExperimentProgress, role: Role, execution_indexes: list[int] | None = None
) -> list[GridRow]:
    """Summarize each Metric for one side.

    Covers all test cases, or those at `execution_indexes`, which must have one conversation each.
    """
    planned_count = progress.plan.sides[role].conversations if execution_indexes is None else len(execution_indexes)
    metrics = (
        metric if execution_indexes is None else metric.select_cases(execution_indexes)
        for _, metric in (await ScoreMatrix.load(db, progress)).iter_metrics()
    )
    return [metric.compute_side_result(role, planned_count) for metric in metrics]


async def _load_first_error(db: Connection, workspace: str, experiment: str, role: Role, version: Hash) -> str | None:
    content_hash = await db.fetchval(SQL["get_first_error"], experiment, role, version)
    return (
        parse_score_details(await content.load_content(db, workspace, [content_hash]), content_hash).error
        if content_hash
        else None
    )


def parse_score_details(contents: dict[Hash, bytes], content_hash: Hash | None) -> ScoreDetails:
    if content_hash is None:
        return ScoreDetails(error=_TOO_MANY_KEYS_ERROR)
    if content_hash not in contents:
        return ScoreDetails(error=content.ERASED_TEXT.decode())
    return ScoreDetails.model_validate_json(contents[content_hash])
