"""Plans a side from the results that it can reuse, and estimates its cost."""

from datetime import datetime
from typing import NamedTuple

from rematch_contracts.models.catalogue import PipelineVersion, has_recorded_reply
from rematch_contracts.models.conversations import ReplayMode
from rematch_contracts.models.experiments import Plan, SidePlan
from rematch_coordinator.domain.errors import CommandRejectedError


class ReusableGroup(NamedTuple):
    """Reusable conversations that the same Evaluator versions have scored."""

    scored_versions: str
    """Separated by spaces."""
    conversation_count: int
    first_finished_at: datetime | None
    last_finished_at: datetime | None
    has_diverged: bool = False


class RecordingGroup(NamedTuple):
    """Test cases whose recordings have the same structure."""

    first_reply: int | None
    """The first turn that has a recorded reply."""
    is_multi_turn: bool
    case_count: int


def format_cost_subject(pipeline: PipelineVersion, mode: ReplayMode) -> str:
    """Return the key under which replay costs are averaged. Versions with one config hash cost about the same."""
    return f"{pipeline.shape} {mode}"


def plan_replayed_side(
    plan: Plan, pipeline: PipelineVersion, repetitions: int, reusable: list[ReusableGroup], mean_costs: dict[str, float]
) -> SidePlan:
    conversation_count = plan.dataset.test_cases * repetitions
    reused_count = sum(group.conversation_count for group in reusable)
    side = SidePlan(
        pipeline=pipeline,
        repetitions=repetitions,
        conversations=conversation_count,
        reused=reused_count,
        to_replay=conversation_count - reused_count,
        oldest_reused=min((group.first_finished_at for group in reusable if group.first_finished_at), default=None),
        newest_reused=max((group.last_finished_at for group in reusable if group.last_finished_at), default=None),
    )
    _add_evaluations(plan, side, reusable, mean_costs)
    return side


def plan_recorded_side(
    plan: Plan, recordings: list[RecordingGroup], reusable: list[ReusableGroup], mean_costs: dict[str, float]
) -> SidePlan:
    """Raise `CommandRejectedError` if no test case has a recorded reply for the plan's mode."""
    comparable = [group for group in recordings if has_recorded_reply(group.first_reply, plan.mode)]
    conversation_count = sum(group.case_count for group in comparable)
    if not conversation_count:
        raise CommandRejectedError(
            "nothing_recorded",
            f"No test case of the Dataset {plan.dataset.name!r} has a recorded reply to compare with."
            " Add the assistant's messages to the test cases, or choose a pipeline version as the Baseline.",
        )
    side = SidePlan(repetitions=1, conversations=conversation_count, reused=conversation_count, to_replay=0)
    if plan.mode is ReplayMode.FIRST_USER_MESSAGE:
        side.longer_recordings = sum(group.case_count for group in comparable if group.is_multi_turn)
    _add_evaluations(plan, side, reusable, mean_costs)
    return side


def _add_evaluations(plan: Plan, side: SidePlan, reusable: list[ReusableGroup], mean_costs: dict[str, float]) -> None:
    """Set the evaluation counts of `side`, and its estimated cost if every paid call has an entry in `mean_costs`."""
    call_counts = {format_cost_subject(side.pipeline, plan.mode): side.to_replay} if side.pipeline else {}
    for version, evaluator in plan.get_evaluators_by_version().items():
        # A skipped evaluation makes no call, so it is planned like a reused one.
        reused_count = sum(
            group.conversation_count
            for group in reusable
            if version in group.scored_versions or (group.has_diverged and not evaluator.score_incomplete)
        )
        side.evaluations += side.conversations
        side.evaluations_reused += reused_count
        if evaluator.kind == "judge":
            call_counts[version] = side.conversations - reused_count
    call_counts = {subject: call_count for subject, call_count in call_counts.items() if call_count}
    if call_counts.keys() <= mean_costs.keys():
        side.estimated_cost = sum(mean_costs[subject] * call_count for subject, call_count in call_counts.items())
