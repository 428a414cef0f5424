"""Advances and stops Experiments: loads what the scheduling rules need, and records their decisions."""

from datetime import timedelta

from rematch_contracts.events import ConversationsRecorded, QueuedEvaluation, QueuedReplay
from rematch_contracts.models.experiments import Role
from rematch_coordinator.domain import experiment_rules, scheduler, stopping, work_requests
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_coordinator.domain.decision import Decision
from rematch_coordinator.domain.experiment_state import ExperimentState
from rematch_coordinator.storage.unit_of_work import UnitOfWork


def record_and_request_scores(aggregate: WorkspaceAggregate, decision: Decision) -> None:
    """Record `decision`, and follow each of its `ConversationsRecorded` events with the scoring that it triggers.

    Each side's scoring is recorded before the next side's is decided, so that sides share score requests.
    """
    aggregate.record(Decision(requests=decision.requests))
    for event in decision.events:
        aggregate.record(Decision([event]))
        if isinstance(event, ConversationsRecorded):
            aggregate.record(scheduler.decide_scoring(aggregate, event))


def record_status_changes(aggregate: WorkspaceAggregate) -> None:
    aggregate.record(experiment_rules.decide_status_changes(aggregate))


async def advance_experiments(uow: UnitOfWork) -> None:
    """Run one bounded scheduling step for each loaded Experiment."""
    for experiment in list(uow.aggregate.experiments.values()):
        for stop in stopping.plan_misconfiguration_stops(experiment):
            await stop_sides(uow, experiment, stop)
        await _enforce_budget(uow, experiment)
        # All limits are computed first, since dispatching for one side changes the other side's limit.
        capacities = experiment.get_capacity_by_side()
        limits = {role: experiment.get_dispatch_limit(role) for role in capacities}
        for role, case_count in capacities.items():
            if experiment.cursors[role].queued_count:
                await _dispatch_queued_items(uow, experiment, role, case_count)
            else:
                start_index = experiment.cursors[role].next_execution_index
                cases = await uow.dataset_cases.list_range(experiment.plan.ordered_dataset, start_index, case_count)
                await _dispatch_cases(uow, experiment, role, cases, limits[role])
        await _enforce_budget(uow, experiment)
    record_status_changes(uow.aggregate)


async def stop_sides(uow: UnitOfWork, experiment: ExperimentState, stop: stopping.StopPlan) -> None:
    if stop.roles:
        await uow.add_conversations(await uow.conversations.list_referenced())
    for role in stop.roles:
        uow.aggregate.record(stopping.decide_side_stop(uow.aggregate, experiment, role, stop))
    if stop.final_event:
        await uow.record_events(stop.final_event)


async def _enforce_budget(uow: UnitOfWork, experiment: ExperimentState) -> None:
    if stop := stopping.plan_budget_stop(experiment):
        await stop_sides(uow, experiment, stop)


async def _dispatch_queued_items(uow: UnitOfWork, experiment: ExperimentState, role: Role, item_count: int) -> None:
    """Dispatch the next replays of the retry queue, or its next evaluations once no replay is left."""
    plan, aggregate = experiment.plan, uow.aggregate
    items = await uow.experiments.list_queue_items(experiment, role, item_count)
    if isinstance(items[0], QueuedReplay) and experiment.needs_replay_sample(role):
        del items[1:]
    if replays := {item.rank: item for item in items if isinstance(item, QueuedReplay)}:
        await uow.load_conversations(
            id for item in replays.values() for id in (item.cancelled_conversations or {}).values()
        )
        cases = await uow.dataset_cases.list_by_index(plan.ordered_dataset, replays)
        await _dispatch_cases(uow, experiment, role, cases, plan.dataset.test_cases, replays)
    else:
        evaluations = [item for item in items if isinstance(item, QueuedEvaluation)]
        await uow.load_conversations(item.conversation for item in evaluations)
        aggregate.record(scheduler.decide_queued_references(experiment, role, evaluations))
        aggregate.record(scheduler.decide_queued_scoring(aggregate, experiment, role, evaluations))


async def _dispatch_cases(
    uow: UnitOfWork,
    experiment: ExperimentState,
    role: Role,
    cases: list[scheduler.ScheduledCase],
    dispatch_limit: int,
    queued_replays: dict[int, QueuedReplay] | None = None,
) -> None:
    side = experiment.plan.sides[role]
    reuse_keys = scheduler.list_reuse_keys(side, cases)
    await uow.add_conversations(await uow.conversations.list_by_reuse_key(reuse_keys, side.repetitions))
    decision = scheduler.decide_conversations(uow.aggregate, experiment, role, cases, dispatch_limit, queued_replays)
    record_and_request_scores(uow.aggregate, decision)


async def resend_overdue_requests(uow: UnitOfWork, timeout: timedelta) -> None:
    """The broker may have lost a request or its result. Workers answer a repeated request from storage."""
    overdue = await uow.add_conversations(await uow.conversations.renew_overdue(timeout))
    await uow.load_experiments(await uow.experiments.list_active_ids())
    uow.aggregate.record(work_requests.decide_resend(uow.aggregate, overdue))
