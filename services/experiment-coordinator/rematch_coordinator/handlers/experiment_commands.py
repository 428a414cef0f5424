"""Commands on an existing Experiment."""

from rematch_contracts import commands
from rematch_contracts.events import CommandResult, ExperimentDeleted, ExperimentRenamed, ExperimentStopped
from rematch_contracts.models.catalogue import PipelineVersion
from rematch_coordinator.domain import experiment_rules, stopping
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.domain.experiment_state import ExperimentState
from rematch_coordinator.domain.plan_validation import SizeLimits
from rematch_coordinator.handlers import erasure, retry_commands, scheduling
from rematch_coordinator.handlers.catalogue_lookup import find_entry
from rematch_coordinator.handlers.client_environment import resolve_local_environment
from rematch_coordinator.storage.unit_of_work import UnitOfWork
from rematch_runtime.catalogue.project_scope import ProjectScope


async def handle_experiment_command(
    uow: UnitOfWork, command: commands.ExperimentCommand, limits: SizeLimits
) -> CommandResult:
    await uow.load_experiments([command.experiment])
    if (experiment := uow.aggregate.experiments.get(command.experiment)) is None:
        raise CommandRejectedError("not_found", f"There is no Experiment {command.experiment!r}.")
    if isinstance(command, commands.ExecutionCommand):
        local = await resolve_local_environment(uow, experiment, command)
        default_project = local.project if local else experiment.plan.project
        uow.scope = ProjectScope(uow.scope.project or default_project, is_strict=True)
    result = CommandResult()
    match command:
        case commands.RenameExperiment():
            await uow.record_events(ExperimentRenamed(experiment=experiment.id, name=command.name))
        case commands.CancelExperiment():
            await _cancel_experiment(uow, experiment)
        case commands.DeleteExperiment():
            await _cancel_experiment(uow, experiment)
            await erasure.delete_summaries(uow, [experiment])  # A later erasure could not find them.
            await uow.record_events(ExperimentDeleted(experiment=experiment.id))
        case commands.ChangeSide():
            result = await retry_commands.change_side(uow, experiment, command, limits)
        case commands.RetryFailedReplays():
            result = await retry_commands.retry_failed_replays(uow, experiment, command)
        case commands.ContinueExperiment():
            result = await retry_commands.continue_experiment(uow, experiment, command)
        case commands.RerunFailedEvaluations():
            result = await retry_commands.rerun_failed_evaluations(uow, experiment, command)
        case commands.Rescore():
            result = await retry_commands.rescore_experiment(uow, experiment, command, limits)
        case commands.ReportLook():
            await _record_interim_analysis(uow, experiment, command)
        case commands.RequestSummary():
            experiment_rules.check_can_summarize(experiment)
            model = await find_entry(uow, PipelineVersion, command.model.pipeline, command.model.version)
            await uow.record_events(experiment_rules.decide_summary_request(experiment, command, model))
        case commands.SupplySummaryBrief():
            uow.aggregate.record(experiment_rules.decide_summary_input(experiment, command))
    scheduling.record_status_changes(uow.aggregate)
    await scheduling.advance_experiments(uow)
    return result.model_copy(update={"experiment": experiment.id})


async def _cancel_experiment(uow: UnitOfWork, experiment: ExperimentState) -> None:
    await scheduling.stop_sides(uow, experiment, stopping.plan_cancellation(experiment, experiment.sides))


async def _record_interim_analysis(uow: UnitOfWork, experiment: ExperimentState, command: commands.ReportLook) -> None:
    event = experiment_rules.decide_interim_analysis(experiment, command)
    if isinstance(event, ExperimentStopped):
        await scheduling.stop_sides(uow, experiment, stopping.plan_early_stop(experiment, event))
    elif event:
        await uow.record_events(event)
