"""Builds Experiment views: the status, and what blocks each side."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import asyncpg
from aiokafka.errors import KafkaError

from rematch_contracts.envelope import WORK_TOPICS
from rematch_contracts.events import Status
from rematch_contracts.experiment_progress import STOPPED_EARLY, ExperimentProgress, SideProgress
from rematch_contracts.http.views import ExperimentView, SideView, StopSummary
from rematch_contracts.models.evaluators import LocalEnvironment
from rematch_contracts.models.experiments import Plan, Role
from rematch_contracts.work import RATE_LIMIT
from rematch_runtime.database.connections import Connection
from rematch_runtime.messaging.broker import Broker
from rematch_runtime.store import content

_ALL_ERASED = "Every test case was erased"
_STALL_THRESHOLD = timedelta(seconds=2)
_KAFKA = "Kafka"
_WORKERS = ("replay", "guide", "scoring")
_COPIED_PROGRESS_FIELDS = SideView.model_fields.keys() & SideProgress.model_fields.keys() - {"reused"}


class OutageMonitor:
    """Detects unavailable services: those whose consumer group has no members."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._unavailable: list[str] = []
        self._checked_at = float("-inf")

    async def list_unavailable_services(self) -> list[str]:
        if time.monotonic() - self._checked_at > 1:
            self._checked_at = time.monotonic()
            try:
                async with asyncio.timeout(0.5):
                    members = {
                        name: await self._broker.list_group_members(name, topic) for name, topic in WORK_TOPICS.items()
                    }
                self._unavailable = [name for name in members if not members[name] and name != "results-projection"]
            except (KafkaError, TimeoutError):
                self._unavailable = [_KAFKA]
        return self._unavailable


async def load_experiment_view(
    db: Connection, row: asyncpg.Record, outages: OutageMonitor
) -> tuple[ExperimentProgress, ExperimentView]:
    progress = ExperimentProgress.model_validate_json(row["progress"])
    plan = progress.plan
    errors = await content.load_content(db, row["workspace"], [side.first_error for side in progress.sides.values()])
    unavailable_services: list[str] = []
    wait_reasons: dict[str, str] = {}
    if not row["ended"]:
        unavailable_services = await _list_blocking_services(row, outages)
        query = "select lane, reason from waits where (workspace = $1 or reason = $2) and until > now()"
        wait_reasons = {wait["lane"]: wait["reason"] for wait in await db.fetch(query, row["workspace"], RATE_LIMIT)}
    sides = {
        role: _build_side_view(
            progress, role, errors, _describe_wait_reason(progress, role, unavailable_services, wait_reasons)
        )
        for role in plan.sides
    }
    return progress, ExperimentView(
        id=progress.id,
        kind=plan.kind,
        name=plan.name,
        status=progress.get_status(),
        has_failures=any(side.failed or side.failed_evaluations or side.failed_cleanups for side in sides.values()),
        dataset=plan.dataset.name,
        metric_group=plan.metric_group.name if plan.metric_group else None,
        project=await _load_project(db, row["workspace"], plan),
        mode=plan.mode,
        repetitions=plan.sides["candidate"].repetitions,
        judged=plan.judged,
        test_cases=plan.dataset.test_cases,
        created_at=row["created_at"],
        updated_at=row["updated_at"],
        spent=progress.spend.usd or (None if progress.spend.unpriced else 0),
        max_cost=plan.max_cost,
        stopped=_build_stop_summary(progress),
        can_continue=progress.get_status().is_terminal and progress.is_incomplete,
        revision=plan.revision,
        candidate=sides["candidate"],
        baseline=sides.get("baseline"),
    )


async def _load_project(db: Connection, workspace: str, plan: Plan) -> str | None:
    """Return the run's project directory. An action with another directory's experiment file changes it."""
    if not plan.local:
        return plan.project
    return LocalEnvironment.model_validate_json(
        (await content.load_content(db, workspace, [plan.local]))[plan.local]
    ).project


async def _list_blocking_services(row: asyncpg.Record, outages: OutageMonitor) -> list[str]:
    now = datetime.now(UTC)
    if now - row["created_at"] < _STALL_THRESHOLD:
        return []
    unavailable_services = await outages.list_unavailable_services()
    # A recent result proves that Kafka and the coordinator are available, but not that every worker is.
    return (
        unavailable_services
        if now - row["updated_at"] > _STALL_THRESHOLD
        else [name for name in unavailable_services if name in _WORKERS]
    )


def _build_stop_summary(progress: ExperimentProgress) -> StopSummary | None:
    if progress.stop is None:
        return None
    plans, sides = progress.plan.sides, progress.sides
    remaining_counts = {role: plans[role].conversations - side.completed_count for role, side in sides.items()}
    # Remaining conversations that would have been reused cost nothing, so they are not a saving.
    billable_counts = {
        role: max(0, remaining_counts[role] - max(0, plans[role].reused - side.reused)) for role, side in sides.items()
    }
    saved_replay_count = sum(billable_counts.values())
    replayed_count = sum(side.replayed + side.failed for side in sides.values())
    evaluator_count = len(progress.plan.get_evaluators_by_version())
    conversation_count = sum(side.conversations for side in sides.values())
    saved_ratio = (
        saved_replay_count / replayed_count
        if replayed_count
        else sum(remaining_counts.values()) / max(1, conversation_count)
    )
    return StopSummary(
        reason=progress.stop.reason,
        replays_saved=saved_replay_count,
        evaluations_saved=sum(
            (plans[role].conversations - side.failed - side.erased) * evaluator_count - side.evaluations
            for role, side in sides.items()
        ),
        cost_saved=progress.spend.usd * saved_ratio or None,
    )


def _build_side_view(
    progress: ExperimentProgress, role: Role, errors: dict[str, bytes], waiting_for: str | None
) -> SideView:
    plan, side, status = progress.plan.sides[role], progress.sides[role], progress.get_side_status(role)
    if status is Status.FAILED:
        reason: str | None = side.stopped or ("Every replay failed" if side.failed or not side.erased else _ALL_ERASED)
    else:
        reason = None if side.stopped == STOPPED_EARLY else side.stopped
    detail = errors.get(side.first_error, content.ERASED_TEXT).decode() if side.first_error else None
    reused_count = side.reused if status.is_terminal else max(side.reused, plan.reused)
    has_turn_counts = progress.plan.recorded_turns and side.recorded_turns
    return SideView(
        status=status,
        pipeline=plan.pipeline.name if plan.pipeline else None,
        version=plan.pipeline.version if plan.pipeline else None,
        description=plan.pipeline.description if plan.pipeline else "Recorded conversations",
        conversations=plan.conversations,
        reused=reused_count,
        to_replay=max(0, plan.conversations - max(side.reused, plan.reused) - side.erased),
        evaluations_due=(plan.conversations - side.failed - side.erased)
        * len(progress.plan.get_evaluators_by_version()),
        **{name: getattr(side, name) for name in _COPIED_PROGRESS_FIELDS},
        played_share=side.played_turns / side.recorded_turns if has_turn_counts else None,
        error=": ".join(filter(None, (reason, detail))) or None,
        waiting_for=waiting_for,
        changed_files=plan.changed_files,
    )


def _describe_wait_reason(
    progress: ExperimentProgress, role: Role, unavailable_services: list[str], wait_reasons: dict[str, str]
) -> str | None:
    status, pipeline = progress.get_side_status(role), progress.plan.sides[role].pipeline
    if status.is_terminal:
        return None
    is_replaying = status is Status.REPLAYING
    is_scoring = progress.sides[role].evaluations < progress.count_expected_evaluations(role)
    if role == "baseline" and not (is_replaying or is_scoring):  # It is ahead, and waits for the Candidate.
        return _describe_wait_reason(progress, "candidate", unavailable_services, wait_reasons)
    is_required = {
        "replay": is_replaying,
        "guide": is_replaying and progress.plan.guide is not None,
        "scoring": is_scoring,
    }
    for name in unavailable_services:
        if is_required.get(name, True):
            return "Kafka, which is down" if name == _KAFKA else f"the {name} service, which is down"
    if is_replaying and pipeline and pipeline.lane in wait_reasons:
        return f"{wait_reasons[pipeline.lane]} (pipeline)"
    if is_replaying and (guide := progress.plan.guide) and guide.lane in wait_reasons:
        return f"{wait_reasons[guide.lane]} (guide)"
    for evaluator in progress.plan.evaluators if is_scoring else ():
        if evaluator.lane in wait_reasons:
            return f"{wait_reasons[evaluator.lane]} (judge {evaluator.name})"
    return None
