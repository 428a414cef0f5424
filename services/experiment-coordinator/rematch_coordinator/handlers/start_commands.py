"""Commands that start an Experiment. Suites, single replays, trials and session runs are Experiments with one side."""

from collections import Counter

from rematch_contracts import commands
from rematch_contracts.base import compute_fingerprint
from rematch_contracts.envelope import Envelope
from rematch_contracts.events import CommandResult, ExperimentStarted
from rematch_contracts.models.catalogue import Dataset, Evaluator, ManifestEntry, PipelineVersion
from rematch_contracts.models.conversations import ReplayMode, TestCase
from rematch_contracts.models.experiments import ROLES, Plan, SidePlan
from rematch_contracts.work import Guide
from rematch_coordinator.domain import plan_validation, planning
from rematch_coordinator.domain.conversation_state import compute_replay_config_hash
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.domain.experiment_state import ExperimentState
from rematch_coordinator.handlers import code_policy, datasets, manifests, scheduling, sessions
from rematch_coordinator.handlers.catalogue_lookup import (
    resolve_metric_group,
    resolve_pipeline_version,
    resolve_selector,
)
from rematch_coordinator.handlers.clusters import plan_clusters
from rematch_coordinator.handlers.credentials import resolve_credentials
from rematch_coordinator.handlers.scoring_versions import assign_scoring_versions
from rematch_coordinator.settings import CoordinatorSettings
from rematch_coordinator.storage.unit_of_work import UnitOfWork

AnyStartCommand = commands.StartCommand | commands.StartRun


async def handle_start_command(
    uow: UnitOfWork, command: AnyStartCommand, envelope: Envelope, settings: CoordinatorSettings
) -> CommandResult:
    attach_key = command.attach_key if isinstance(command, commands.DatasetStartCommand) else None
    if attach_key and not command.preview:
        for experiment in await uow.experiments.list_active_by_attach_key(attach_key):
            if _can_attach(command, experiment):
                return CommandResult(experiment=experiment.id, attached=True)
    plan = await _build_plan(uow, command, settings)
    if command.preview:
        return CommandResult(plan=plan)
    plan.local = uow.content.add(command.local.to_canonical_json()) if command.local else None
    plan.credentials = await resolve_credentials(uow, plan, command)
    experiment_id = compute_fingerprint(uow.workspace, envelope.id)[:16]
    await uow.record_events(
        ExperimentStarted(experiment=experiment_id, plan=plan, attach_key=attach_key, traceparent=envelope.traceparent)
    )
    scheduling.record_status_changes(uow.aggregate)
    await scheduling.advance_experiments(uow)
    return CommandResult(experiment=experiment_id, plan=plan)


def _can_attach(command: AnyStartCommand, experiment: ExperimentState) -> bool:
    # The attach key is the same whether the default mode is explicit or not, but only an explicit mode lets gates pass.
    if experiment.plan.gates and experiment.plan.requires_explicit_mode and _get_explicit_mode(command):
        return False
    return not experiment.get_status().is_terminal


def _get_explicit_mode(command: AnyStartCommand) -> ReplayMode | None:
    return command.mode if isinstance(command, commands.StartCommand) else ReplayMode.ALL_USER_MESSAGES


async def _build_plan(uow: UnitOfWork, command: AnyStartCommand, settings: CoordinatorSettings) -> Plan:
    """Return the validated plan, without its local environment and credentials."""
    plan, selectors = await _build_base_plan(uow, command)
    plan.project = uow.scope.project or None
    plan.evaluators = await assign_scoring_versions(uow, plan.dataset, plan.evaluators, command.local)
    if plan.mode is ReplayMode.FIRST_USER_MESSAGE_AUTO_APPROVE:
        plan.guide = await _resolve_guide(uow, settings)
    pipelines = [await resolve_pipeline_version(uow, selector) for selector in selectors]
    plan_validation.check_inputs(plan, *pipelines)
    await uow.dataset_cases.ensure_indexed(plan.dataset)
    plan.recorded_turns, plan.multi_turn_cases = await uow.dataset_cases.count_turns(plan.dataset)
    plan.mode_is_default = _get_explicit_mode(command) is None
    if any(pipelines):
        await code_policy.check_scripts(uow, plan.dataset, settings.user_code)
    repetitions = command.repetitions if isinstance(command, commands.DatasetStartCommand) else 1
    for role, pipeline, selector in zip(ROLES, pipelines, selectors, strict=False):
        plan.sides[role] = await plan_side(uow, plan, pipeline, repetitions)
        plan.sides[role].changed_files = [] if isinstance(selector, str) else selector.changed_files
    if isinstance(command, commands.StartExperiment) and not command.allow_identical:
        plan_validation.check_sides_differ(plan)
    plan.revision = command.revision if isinstance(command, commands.StartCommand) else None
    plan_validation.check_size(plan, settings.size_limits)
    if isinstance(command, commands.StartExperiment):
        plan.clustering = await plan_clusters(uow, plan, command.cluster_by, preview=command.preview)
    return plan


async def _build_base_plan(uow: UnitOfWork, command: AnyStartCommand) -> tuple[Plan, list[commands.BaselineSelector]]:
    """Return the plan without its sides, and a selector for each side."""
    if isinstance(command, commands.StartRun):
        return await _build_session_plan(uow, command), ["recorded"]
    mode = command.mode or ReplayMode.FIRST_USER_MESSAGE
    if isinstance(command, commands.StartReplay):
        return await _build_replay_plan(uow, command, mode), [command.pipeline]
    if isinstance(command, commands.TryEvaluator):
        return await _build_trial_plan(uow, command, mode), [command.conversations]
    assert isinstance(command, commands.DatasetStartCommand)
    dataset = await resolve_selector(uow, Dataset, command.dataset)
    plan = Plan(name=command.name, dataset=dataset, mode=mode, fresh=command.fresh, max_cost=command.max_cost)
    if isinstance(command, commands.StartReplaySuite):
        return plan.model_copy(update={"kind": "suite"}), [command.pipeline]
    assert isinstance(command, commands.StartExperiment)
    plan.metric_group, plan.evaluators = await resolve_metric_group(uow, command.metric_group)
    plan.gates, plan.stop_early = command.gates, command.stop_early
    plan_validation.check_gates(plan)
    plan.multi_turn_tags = await _find_multi_turn_tags(uow, plan)
    return plan, [command.candidate, command.baseline]


async def _find_multi_turn_tags(uow: UnitOfWork, plan: Plan) -> list[str]:
    """Return the gated tags whose test cases are mostly multi-turn. Reject a gated tag that no test case has."""
    tags = {gate.tag for gate in plan.gates if gate.tag}
    if not tags:
        return []
    case_counts: Counter[str] = Counter()
    multi_turn_counts: Counter[str] = Counter()
    async for entries in uow.content.iter_manifests(plan.dataset):
        for entry in entries:
            for tag in tags.intersection(entry.tags):
                case_counts[tag] += 1
                multi_turn_counts[tag] += entry.turns > 1
    if missing_tags := tags - case_counts.keys():
        raise CommandRejectedError(
            "unknown_name", f"A gate names the tag {min(missing_tags)!r}, which no test case has."
        )
    return sorted(tag for tag in tags if 2 * multi_turn_counts[tag] > case_counts[tag])


async def _build_session_plan(uow: UnitOfWork, command: commands.StartRun) -> Plan:
    group, evaluators = await resolve_metric_group(uow, command.metric_group)
    entries = await sessions.select_sessions(uow, command.sessions)
    # If no session has a reply, none is dropped, so that `plan_recorded_side` reports the cause.
    entries = [entry for entry in entries if entry.first_reply is not None] or entries
    source_labels = {" ".join(filter(None, (entry.source.pipeline, entry.source.version))) for entry in entries}
    return Plan(
        kind="run",
        name=command.name,
        dataset=await manifests.build_dataset(uow, "sessions", entries),
        metric_group=group,
        evaluators=evaluators,
        mode=ReplayMode.ALL_USER_MESSAGES,
        judged=sorted(source_labels - {""})[:100],
        questions=compute_fingerprint(sorted({entry.question for entry in entries})),
        fresh=command.fresh,
        max_cost=command.max_cost,
    )


async def _build_replay_plan(uow: UnitOfWork, command: commands.StartReplay, mode: ReplayMode) -> Plan:
    source_dataset = await resolve_selector(uow, Dataset, command.dataset) if command.dataset else None
    if isinstance(command.test_case, TestCase):
        entry = manifests.store_test_case(uow, command.test_case)
    elif source_dataset:
        entry = await datasets.require_test_case(uow, source_dataset, command.test_case)
    else:
        raise CommandRejectedError("invalid", "dataset: missing. A test case's id needs the Dataset that holds it.")
    dataset = await manifests.build_dataset(uow, source_dataset.name if source_dataset else entry.id, [entry])
    if source_dataset:
        dataset.sequential = source_dataset.sequential
    return Plan(kind="replay", name=entry.id, dataset=dataset, mode=mode, fresh=True)


async def _build_trial_plan(uow: UnitOfWork, command: commands.TryEvaluator, mode: ReplayMode) -> Plan:
    source_dataset = await resolve_selector(uow, Dataset, command.dataset)
    evaluator = await resolve_selector(uow, Evaluator, command.evaluator)
    entries = await _select_trial_cases(uow, source_dataset, command)
    dataset = await manifests.build_dataset(uow, source_dataset.name, entries)
    dataset.sequential = source_dataset.sequential
    return Plan(kind="trial", name=evaluator.name, dataset=dataset, evaluators=[evaluator], mode=mode)


async def _select_trial_cases(uow: UnitOfWork, dataset: Dataset, command: commands.TryEvaluator) -> list[ManifestEntry]:
    """Return the first test cases. For a trial on recordings, skip those without a recorded reply.

    If no test case has one, return them anyway, so that `plan_recorded_side` reports the cause.
    """
    selected: list[ManifestEntry] = []
    entries: list[ManifestEntry] = []
    async for entries in uow.content.iter_manifests(dataset):
        selected += (entry for entry in entries if command.conversations != "recorded" or entry.first_reply is not None)
        if len(selected) >= command.test_cases:
            break
    return (selected or entries)[: command.test_cases]


async def _resolve_guide(uow: UnitOfWork, settings: CoordinatorSettings) -> Guide:
    workspace, name = settings.guide_workspace, settings.guide_pipeline
    versions = await uow.catalogue.list_entries(PipelineVersion, name, None, workspace=workspace) if workspace else []
    if not workspace or not versions:
        cause = f"the workspace {workspace!r} has no default version of {name!r}" if workspace else "none is configured"
        hint = "Run `rematch guide install`, and set SESSION_REPLAY_GUIDE_WORKSPACE_ID; or choose another mode."
        raise CommandRejectedError("no_guide", f"Auto-approve needs a guide, and {cause}. {hint}")
    pipeline = versions[0]
    return Guide(
        workspace=workspace,
        pipeline=name,
        version=pipeline.version,
        definition=pipeline.definition,
        lane=pipeline.lane,
        timeout=settings.guide_timeout,
        max_follow_ups=settings.max_follow_ups,
    )


async def plan_side(uow: UnitOfWork, plan: Plan, pipeline: PipelineVersion | None, repetitions: int) -> SidePlan:
    """Plan a side that replays `pipeline`, or that uses the recordings if `pipeline` is None."""
    replay_config_hash = compute_replay_config_hash(uow.workspace, pipeline, plan.mode, plan.guide)
    reusable = []
    if not plan.fresh:
        reusable = await uow.conversations.list_reusable_groups(
            plan.dataset, replay_config_hash, repetitions, is_recorded=pipeline is None
        )
    cost_subjects = list(plan.get_evaluators_by_version())
    if pipeline:
        cost_subjects.append(planning.format_cost_subject(pipeline, plan.mode))
    mean_costs = await uow.conversations.load_mean_costs(cost_subjects)
    if pipeline:
        side = planning.plan_replayed_side(plan, pipeline, repetitions, reusable, mean_costs)
    else:
        recordings = await uow.dataset_cases.list_recording_groups(plan.dataset)
        side = planning.plan_recorded_side(plan, recordings, reusable, mean_costs)
    side.source = replay_config_hash
    return side
