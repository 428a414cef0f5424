"""Converts an Experiment's conversations and scores to the commands that import them into another stack."""

from collections.abc import AsyncIterator

from rematch_analysis.metrics import Metric
from rematch_analysis.score_pages import ScoreStatus
from rematch_contracts.commands import (
    BundledConversation,
    Command,
    ImportConversations,
    RegisterPipelineVersion,
    VersionSelector,
)
from rematch_contracts.experiment_progress import ExperimentProgress
from rematch_contracts.models.catalogue import MANIFEST_ENTRY_ADAPTER
from rematch_contracts.models.conversations import TestCase
from rematch_contracts.models.endpoint_config import EndpointConfig
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_contracts.models.experiments import Role
from rematch_contracts.work import ReplayResult, Score, ScoreDetails
from rematch_projection.queries import cases, replays
from rematch_projection.queries.score_matrix import ScoreMatrix
from rematch_runtime.database.connections import Connection
from rematch_runtime.store import content, evaluator_files

_MAX_COMMAND_BYTES = 2**20


async def iter_bundle_commands(
    db: Connection, workspace: str, progress: ExperimentProgress, role: Role
) -> AsyncIterator[Command]:
    plan, selector = progress.plan, None
    if version := plan.sides[role].pipeline:
        endpoint_config = EndpointConfig.model_validate_json(
            (await content.load_content(db, workspace, [version.definition]))[version.definition]
        )
        yield RegisterPipelineVersion(
            pipeline=version.name,
            version=version.version,
            description=version.description,
            snapshot=version.snapshot,
            **endpoint_config.to_provider_kwargs(),
        )
        selector = VersionSelector(pipeline=version.name, version=version.version)
    command, byte_count = ImportConversations(pipeline=selector, mode=plan.mode, guide=plan.guide, conversations=[]), 0
    command.evaluator_files = await evaluator_files.load_digests(db, workspace, plan.get_evaluators_by_version())
    async for conversation in _iter_conversations(db, workspace, progress, role):
        command.conversations.append(conversation)
        byte_count += max(len(conversation.to_canonical_json()), _MAX_COMMAND_BYTES // 500)
        if byte_count > _MAX_COMMAND_BYTES:
            yield command
            command, byte_count = command.model_copy(update={"conversations": []}), 0
    if command.conversations:
        yield command


async def _iter_conversations(
    db: Connection, workspace: str, progress: ExperimentProgress, role: Role
) -> AsyncIterator[BundledConversation]:
    side = progress.plan.sides[role]
    metrics = [
        (version, metric)
        for version, metric in (await ScoreMatrix.load(db, progress)).iter_metrics()
        if version != BUILT_IN
    ]
    async for rows in cases.iter_case_batches(db, progress.plan.ordered_dataset):
        content_hashes = {row["rank"]: MANIFEST_ENTRY_ADAPTER.validate_json(row["listed"]).content for row in rows}
        result_rows, score_details = await cases.load_result_rows(db, workspace, progress, role, content_hashes)
        contents = await content.load_content(db, workspace, list(content_hashes.values()))
        replays_by_id = await replays.load_replays_by_id(
            db, workspace, [result_row["conversation"] for result_row in result_rows]
        )
        for result_row in result_rows:
            replay, case = (
                replays_by_id.get(result_row["conversation"]),
                contents.get(content_hashes[result_row["slot"] // side.repetitions]),
            )
            if case is None or (replay and (replay.error or not replay.transcript)):
                continue  # Erased, or failed.
            scores = _collect_scores(metrics, role, result_row["slot"])
            conversation_details: dict[str, ScoreDetails] = {
                version: score_details[result_row["slot"], version]
                for version in scores
                if (result_row["slot"], version) in score_details
            }
            yield BundledConversation(
                test_case=TestCase.model_validate_json(case),
                transcript=replay.transcript if replay else None,
                facts=replay.facts if replay else ReplayResult(id=result_row["conversation"]),
                scores=scores,
                notes=conversation_details,
            )


def _collect_scores(metrics: list[tuple[str, Metric]], role: Role, result_index: int) -> dict[str, Score]:
    """Return the scores at `result_index` by Evaluator version, omitting missing and failed evaluations."""
    scores = {version: Score() for version, _ in metrics}
    for version, metric in metrics:
        if (value := metric.get_value(role, result_index)) is not None and version in scores:
            scores[version].values[metric.key] = value
            if metric.range == (0, 1):  # Keeps the range of bools known after an import.
                scores[version].bool_keys = [*(scores[version].bool_keys or ()), metric.key]
        elif metric.sides[role].cells.flat[result_index] != ScoreStatus.NOT_APPLICABLE:
            scores.pop(version, None)
    return scores
