"""Rules for when sides stop, and for the work that a stop cancels."""

from collections.abc import Collection
from typing import NamedTuple

from rematch_contracts.events import ExperimentStopped, SideStopped
from rematch_contracts.experiment_progress import CANCELLED, STOPPED_EARLY
from rematch_contracts.models.experiments import Role
from rematch_coordinator.domain import dispatch_limits
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_coordinator.domain.decision import Decision
from rematch_coordinator.domain.experiment_state import MAX_CANARY_COUNT, ExperimentState
from rematch_coordinator.domain.work_requests import format_score_request_id

# Stop reasons are stored in the log and compared later, so their text must not change.
CANARIES_FAILED = "The first replays all failed"
OTHER_SIDE_FAILED = "Stopped, since the other side cannot run"


class StopPlan(NamedTuple):
    """Which sides stop, and why. It needs no conversations, so they are loaded only if there is a stop."""

    reason: str
    roles: list[Role]
    preserves_error: bool = False
    """Each side continues to show its first error."""
    final_event: ExperimentStopped | None = None
    """Recorded after the sides have stopped."""


def plan_cancellation(experiment: ExperimentState, roles: Collection[Role]) -> StopPlan:
    return StopPlan(CANCELLED, [role for role in experiment.get_running_sides() if role in roles])


def plan_early_stop(experiment: ExperimentState, event: ExperimentStopped) -> StopPlan:
    return StopPlan(STOPPED_EARLY, experiment.get_running_sides(), preserves_error=True, final_event=event)


def plan_misconfiguration_stops(experiment: ExperimentState) -> list[StopPlan]:
    roles = [role for role in experiment.cursors if _is_misconfigured(experiment, role)]
    if not roles:
        return []
    stops = [StopPlan(CANARIES_FAILED, roles, preserves_error=True)]
    if experiment.plan.stop_early:  # No interim analysis could stop the other side, which would run in full.
        other_roles = [role for role in experiment.get_running_sides() if role not in roles]
        stops.append(StopPlan(OTHER_SIDE_FAILED, other_roles))
    return stops


def _is_misconfigured(experiment: ExperimentState, role: Role) -> bool:
    """Return True if all canary replays of the side failed with an error that the next replays would have too.

    Canaries are the first replays by execution index and not by arrival, since errors return sooner than responses.
    A side that reuses nearly everything is exempt: its remaining test cases are those that have failed before.
    """
    cursor, side, side_plan = experiment.cursors[role], experiment.sides[role], experiment.plan.sides[role]
    required_count = max(1, min(MAX_CANARY_COUNT, side_plan.to_replay))
    if cursor.pending_canary_ids or cursor.canary_count < required_count:
        return False
    return not (side.stopped or side.replayed) and 4 * side_plan.to_replay > side_plan.reused


def plan_budget_stop(experiment: ExperimentState) -> StopPlan | None:
    """Return a stop if the budget is spent, or cannot be enforced because some calls have no price."""
    if dispatch_limits.get_budget(experiment) and experiment.spend.unpriced and experiment.get_running_sides():
        reason = (
            f"The budget cannot be kept, since the calls of {experiment.spend.unpriced} have no price or report no"
            " usage. Give its model `prices` (0 for a free one), or run without a budget"
        )
        return StopPlan(reason, experiment.get_running_sides())
    if experiment.is_out_of_budget:
        return plan_early_stop(experiment, ExperimentStopped(experiment=experiment.id, reason="budget"))
    return None


def decide_side_stop(
    aggregate: WorkspaceAggregate, experiment: ExperimentState, role: Role, stop: StopPlan
) -> Decision:
    """Release the side's references, and cancel the work that no other side waits for.

    Every conversation that the side references must be loaded.
    """
    decision = Decision()
    released_ids = []
    for conversation in aggregate.conversations.values():
        for reference in conversation.references:
            if reference.experiment == experiment.id and reference.role == role:
                break
        else:
            continue
        released_ids.append(conversation.id)
        other_references = [other for other in conversation.references if other is not reference]
        if conversation.result is None and not other_references:
            decision.cancelled_replay_ids.append(conversation.id)
        shared_attempts = {attempt for other in other_references for attempt in other.pending_scores.values()}
        for attempt in set(reference.pending_scores.values()) - shared_attempts:
            decision.cancelled_score_ids.append(format_score_request_id(conversation.id, attempt))
    detail = experiment.sides[role].first_error if stop.preserves_error else None
    decision.events.append(
        SideStopped(experiment=experiment.id, role=role, reason=stop.reason, detail=detail, conversations=released_ids)
    )
    return decision
