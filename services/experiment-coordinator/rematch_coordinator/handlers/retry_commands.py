"""Commands that run part of an Experiment again: change a side, retry, continue, rerun and rescore."""

from rematch_contracts import commands
from rematch_contracts.base import Hash
from rematch_contracts.events import CommandResult, EvaluatorsReplaced, SideChanged, SideEvent
from rematch_contracts.models.experiments import Plan
from rematch_coordinator.domain import experiment_rules, plan_validation, retry_planning, stopping
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.domain.experiment_state import ExperimentState
from rematch_coordinator.domain.plan_validation import SizeLimits
from rematch_coordinator.domain.retry_planning import RetryPlan, SideHistories, SideHistory
from rematch_coordinator.handlers import scheduling, start_commands
from rematch_coordinator.handlers.catalogue_lookup import resolve_metric_group, resolve_pipeline_version
from rematch_coordinator.handlers.client_environment import (
    build_client_requirements,
    record_client_environment,
    resolve_local_environment,
)
from rematch_coordinator.handlers.current_metrics import find_current_evaluator, find_current_group
from rematch_coordinator.handlers.scoring_versions import assign_scoring_versions
from rematch_coordinator.storage.unit_of_work import UnitOfWork


async def change_side(
    uow: UnitOfWork, experiment: ExperimentState, command: commands.ChangeSide, limits: SizeLimits
) -> CommandResult:
    experiment_rules.check_not_stopped_early(experiment)
    plan, role = experiment.plan.model_copy(deep=True, update={"fresh": False}), command.role
    pipeline = await resolve_pipeline_version(uow, command.to)
    if role not in plan.sides or (pipeline is None and role == "candidate"):
        raise CommandRejectedError(
            "invalid",
            f"The {role.title()} of this run cannot be changed to that. Name a pipeline version for the Candidate.",
        )
    pipelines = {side_role: side.pipeline for side_role, side in plan.sides.items()} | {role: pipeline}
    plan_validation.check_inputs(plan, *pipelines.values())
    has_ended = experiment.get_status().is_terminal
    if has_ended:
        local = await resolve_local_environment(uow, experiment, command)
        plan.evaluators = await assign_scoring_versions(uow, plan.dataset, plan.evaluators, local)
    side = await start_commands.plan_side(uow, plan, pipeline, plan.sides["candidate"].repetitions)
    side.changed_files = [] if isinstance(command.to, str) else command.to.changed_files
    plan.sides[role] = side
    plan_validation.check_size(plan, limits)
    result = CommandResult(plan=plan, replays=side.to_replay, evaluations=side.evaluations - side.evaluations_reused)
    result.needs = await build_client_requirements(uow, plan, [role])
    if command.preview:
        return result
    if side.to_replay and not command.confirm:
        raise CommandRejectedError(
            "needs_confirmation", f"That version needs {side.to_replay:,} replays. Confirm to run them."
        )
    await scheduling.stop_sides(uow, experiment, stopping.plan_cancellation(experiment, [role]))
    if has_ended:  # Also rescores the other side if an Evaluator's files have changed.
        plan_with_old_evaluators = plan.model_copy(update={"evaluators": experiment.plan.evaluators})
        await _reopen_sides(uow, experiment, command, [], plan_with_old_evaluators, fresh=False)
    else:
        await record_client_environment(uow, experiment, plan, command)
    await uow.record_events(SideChanged(experiment=experiment.id, role=role, plan=side))
    return result


async def retry_failed_replays(
    uow: UnitOfWork, experiment: ExperimentState, command: commands.RetryFailedReplays
) -> CommandResult:
    experiment_rules.check_not_stopped_early(experiment)
    experiment_rules.check_has_ended(experiment)
    retry_plans = retry_planning.plan_retry(experiment, await _load_histories(uow, experiment))
    return await _reopen_sides(uow, experiment, command, retry_plans, experiment.plan, fresh=False)


async def continue_experiment(
    uow: UnitOfWork, experiment: ExperimentState, command: commands.ContinueExperiment
) -> CommandResult:
    plan, sides = experiment.plan, experiment.sides
    event = experiment_rules.decide_continuation(experiment, command.max_cost)
    retry_plans = retry_planning.plan_continuation(experiment, await _load_histories(uow, experiment))
    missing_counts = {
        role: side.conversations - sides[role].conversations - sides[role].erased for role, side in plan.sides.items()
    }
    if not command.preview:
        await uow.record_events(event)
    result = await _reopen_sides(uow, experiment, command, retry_plans, plan, fresh=False)
    result.replays = sum(count for role, count in missing_counts.items() if plan.sides[role].pipeline)
    evaluator_count = len(plan.get_evaluators_by_version())
    result.evaluations = (result.evaluations or 0) + sum(missing_counts.values()) * evaluator_count
    return result


async def rerun_failed_evaluations(
    uow: UnitOfWork, experiment: ExperimentState, command: commands.RerunFailedEvaluations
) -> CommandResult:
    experiment_rules.check_has_ended(experiment)
    histories = await _load_histories(uow, experiment)
    retry_plans = retry_planning.plan_rerun(experiment, histories)
    failed_evaluators = [
        evaluator
        for evaluator in experiment.plan.evaluators
        if any(history.failures[evaluator.version] for history in histories.values())
    ]
    result = await _reopen_sides(uow, experiment, command, retry_plans, experiment.plan, fresh=True)
    result.evaluators = [evaluator.name for evaluator in failed_evaluators]
    result.fixed_evaluators = []
    if experiment.plan.metric_group:  # A trial has none, and its Evaluator may be an inline definition.
        for evaluator in failed_evaluators:
            current = await find_current_evaluator(uow, experiment.plan, commands.EntrySelector(name=evaluator.name))
            if current.definition != evaluator.definition:
                result.fixed_evaluators.append(evaluator.name)
    return result


async def rescore_experiment(
    uow: UnitOfWork, experiment: ExperimentState, command: commands.Rescore, limits: SizeLimits
) -> CommandResult:
    plan = experiment.plan.model_copy(deep=True)
    if plan.metric_group is None:
        raise CommandRejectedError(
            "invalid", "This run has no Metric Group. Start an Experiment: it will reuse these conversations."
        )
    local = await resolve_local_environment(uow, experiment, command)
    if command.evaluators:
        evaluators = [await find_current_evaluator(uow, plan, selector) for selector in command.evaluators]
        evaluators = await assign_scoring_versions(uow, plan.dataset, evaluators, local)
        plan.evaluators = list({evaluator.name: evaluator for evaluator in (*plan.evaluators, *evaluators)}.values())
    else:
        group_selector = await find_current_group(uow, plan.metric_group)
        plan.metric_group, evaluators = await resolve_metric_group(uow, group_selector)
        plan.evaluators = evaluators = await assign_scoring_versions(uow, plan.dataset, evaluators, local)
    versions = plan.get_evaluators_by_version()
    rescored_versions = [evaluator.version for evaluator in evaluators]
    for side in plan.sides.values():
        side.evaluations = side.conversations * len(versions)
    plan_validation.check_gates(plan)
    plan_validation.check_size(plan, limits)
    experiment_rules.check_has_ended(experiment)
    retry_plans = retry_planning.plan_rescore(await _load_histories(uow, experiment), versions, rescored_versions)
    if not command.preview:
        await _replace_evaluators(uow, experiment, plan, rescored_versions)
    result = await _reopen_sides(uow, experiment, command, retry_plans, plan, fresh=True)
    result.evaluators = [evaluator.name for evaluator in evaluators]
    return result


async def _load_histories(uow: UnitOfWork, experiment: ExperimentState) -> SideHistories:
    histories = {role: SideHistory() for role in experiment.sides}
    async for event in uow.iter_experiment_events(experiment.id):
        if isinstance(event, SideEvent):
            histories[event.role] = histories[event.role].apply(event)
    return histories


async def _replace_evaluators(
    uow: UnitOfWork, experiment: ExperimentState, plan: Plan, rescored_versions: list[Hash]
) -> None:
    event = EvaluatorsReplaced(
        experiment=experiment.id, metric_group=plan.metric_group, evaluators=plan.evaluators, rescored=rescored_versions
    )
    await uow.record_events(event)


async def _reopen_sides(
    uow: UnitOfWork,
    experiment: ExperimentState,
    command: commands.ExecutionCommand,
    retry_plans: list[RetryPlan],
    plan: Plan,
    *,
    fresh: bool,
) -> CommandResult:
    """Queue `retry_plans`, or only count them for a preview. An Evaluator whose files changed rescores both sides."""
    local = await resolve_local_environment(uow, experiment, command)
    evaluators = await assign_scoring_versions(uow, plan.dataset, plan.evaluators, local)
    changed_versions = sorted({evaluator.version for evaluator in evaluators} - plan.get_evaluators_by_version().keys())
    if changed_versions:
        plan = plan.model_copy(update={"evaluators": evaluators})
        histories = await _load_histories(uow, experiment)
        retry_plans = retry_planning.add_rescores(
            retry_plans, histories, plan.get_evaluators_by_version(), changed_versions
        )
        if not command.preview:
            await _replace_evaluators(uow, experiment, plan, changed_versions)
    replayed_roles = [retry_plan.role for retry_plan in retry_plans if retry_plan.is_resuming]
    result = CommandResult(
        needs=await build_client_requirements(uow, plan, replayed_roles),
        replays=sum(len(replay.slots) for retry_plan in retry_plans for replay in retry_plan.replays),
        evaluations=sum(retry_plan.count_evaluations(plan.get_evaluators_by_version()) for retry_plan in retry_plans),
    )
    if not command.preview:
        await record_client_environment(uow, experiment, plan, command)
        for retry_plan in retry_plans:
            await uow.record_events(*retry_planning.decide_reopening(experiment, retry_plan, fresh=fresh))
    return result
