"""Routes each message to its handler, with one transaction for each workspace in a batch."""

from datetime import timedelta
from functools import partial

from pydantic import ValidationError

from rematch_contracts import commands
from rematch_contracts.envelope import (
    DEFAULT_WORKSPACE,
    DeadLetter,
    Envelope,
    EnvelopeHeader,
    Topic,
    group_by_workspace,
)
from rematch_contracts.events import CommandRejected, CommandResult
from rematch_coordinator import monitoring
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.handlers import (
    bundles,
    catalogue,
    code_policy,
    datasets,
    erasure,
    erasure_purge,
    erasure_recovery,
    experiment_commands,
    inline_definitions,
    orphan_cleanup,
    scheduling,
    sessions,
    spans,
    start_commands,
    worker_results,
)
from rematch_coordinator.settings import CoordinatorSettings
from rematch_coordinator.storage import event_store
from rematch_coordinator.storage.maintenance import MaintenanceRepository
from rematch_coordinator.storage.unit_of_work import UnitOfWork
from rematch_coordinator.storage.unit_of_work_factory import UnitOfWorkFactory
from rematch_runtime.catalogue.project_scope import ProjectScope
from rematch_runtime.loops import retry_on_outage
from rematch_runtime.service import Service


class Coordinator:
    def __init__(self, service: Service, settings: CoordinatorSettings) -> None:
        self._service = service
        self._settings = settings
        self._uow_factory = UnitOfWorkFactory(service)
        self._maintenance = MaintenanceRepository(service)

    async def start(self) -> None:
        """Migrate and recover the stored state, and register the subscribers and periodic tasks."""
        service, settings = self._service, self._settings
        await service.migrate("rematch_coordinator")
        await service.migrate("rematch_runtime", "migrations/sessions")
        await retry_on_outage("rebuild the tables", self._rebuild_missing_state)
        await retry_on_outage(
            "complete erasures", partial(erasure_recovery.complete_erasures, self._uow_factory, self._maintenance)
        )
        await retry_on_outage("create the default workspace", self._create_default_workspace)
        service.probes.collectors.append(self._update_gauges)
        service.subscribe(Topic.COMMANDS, self._on_commands, self._on_invalid_command)
        service.subscribe(Topic.REPLAY_EVENTS, self._on_results)
        service.subscribe(Topic.SCORING_EVENTS, self._on_results)
        service.schedule_periodic(
            "advance Experiments", self._advance_experiments, 2, self._uow_factory.capacity_available
        )
        service.schedule_periodic("send overdue requests", self._resend_overdue_requests, settings.overdue_seconds / 3)
        service.schedule_periodic("delete orphans", self._delete_orphans, settings.leftover_seconds / 24)
        if settings.purge_kafka:
            service.schedule_periodic("purge Kafka", partial(erasure_purge.purge_kafka, service, self._maintenance), 5)
        if settings.purge_postgres:
            service.schedule_periodic(
                "purge PostgreSQL's files", partial(erasure_purge.purge_postgres, self._maintenance), 5
            )

    async def _rebuild_missing_state(self) -> None:
        """An operator requests a rebuild by emptying the state tables."""
        for workspace in await self._maintenance.list_workspaces_without_state():
            await self._uow_factory.rebuild_state(workspace)

    async def _create_default_workspace(self) -> None:
        async with self._uow_factory.open(DEFAULT_WORKSPACE) as uow:
            await catalogue.create_workspace(uow, commands.CreateWorkspace())

    async def _update_gauges(self) -> None:
        monitoring.RUNNING_EXPERIMENTS.set(await self._maintenance.count_active_experiments())

    async def _on_commands(self, envelopes: list[Envelope]) -> None:
        command_envelopes = [envelope for envelope in envelopes if isinstance(envelope.data, commands.Command)]
        for workspace, batch in group_by_workspace(command_envelopes).items():
            async with self._uow_factory.open(workspace) as uow:
                for envelope in batch:
                    handler = partial(self._handle_command, uow, envelope)
                    await uow.execute_command(envelope.id, envelope.traceparent, handler)
        republish_requests = [envelope.data for envelope in envelopes if isinstance(envelope.data, commands.CatchUp)]
        if republish_requests:
            await event_store.republish_events(self._service, republish_requests[-1])

    async def _handle_command(self, uow: UnitOfWork, envelope: Envelope) -> CommandResult:
        command = envelope.data
        code_policy.check_code_policy(command, self._settings.user_code)
        if not (uow.is_workspace_created or isinstance(command, commands.CreateWorkspace)):
            raise CommandRejectedError("not_found", f"There is no workspace named {uow.workspace!r}. Create it first.")
        uow.scope = ProjectScope(command.project if isinstance(command, commands.ProjectCommand) else None)
        if isinstance(command, commands.ExecutionCommand) and command.unsaved:
            await inline_definitions.register_inline_definitions(uow, command, command.unsaved)
        match command:
            case commands.CreateWorkspace():
                return await catalogue.create_workspace(uow, command)
            case commands.RegisterPipelineVersion():
                return await catalogue.register_pipeline_version(uow, command)
            case commands.RegisterEvaluator():
                return await catalogue.register_evaluator(uow, command)
            case commands.SaveMetricGroup():
                return await catalogue.save_metric_group(uow, command)
            case commands.UploadTestCases():
                return await datasets.upload_test_cases(uow, command, envelope.id)
            case commands.SaveDataset():
                return await datasets.save_dataset(uow, command)
            case commands.EditTestCase():
                return await datasets.edit_test_case(uow, command)
            case commands.RemoveTestCases():
                return await datasets.remove_test_cases(uow, command)
            case commands.ImportTestCases():
                return await sessions.import_test_cases(uow, command)
            case commands.AddSessions():
                return await sessions.add_sessions(uow, command)
            case commands.RecordSpans():
                return await spans.record_spans(uow, command)
            case commands.EraseConversation():
                return await erasure.erase_conversation(uow, command)
            case commands.ImportConversations():
                return await bundles.import_conversations(uow, command)
            case commands.StartCommand() | commands.StartRun():
                return await start_commands.handle_start_command(uow, command, envelope, self._settings)
            case commands.ExperimentCommand():
                return await experiment_commands.handle_experiment_command(uow, command, self._settings.size_limits)
        raise NotImplementedError(envelope.type)

    async def _on_invalid_command(self, dead_letter: DeadLetter, message: bytes) -> None:
        """Dead-letter `message`. If its header is readable, also reject it, so that its sender gets an outcome."""
        try:
            header = EnvelopeHeader.model_validate_json(message)
        except ValidationError:
            await self._service.publish_dead_letter(dead_letter, message)
            return
        async with self._uow_factory.open(header.workspace) as uow:
            await uow.add_dead_letter(dead_letter)
            if not await uow.outcomes.has_outcome(header.id):
                await uow.record_events(CommandRejected(command=header.id, code="invalid", reason=dead_letter.reason))

    async def _on_results(self, envelopes: list[Envelope]) -> None:
        for workspace, batch in group_by_workspace(envelopes).items():
            async with self._uow_factory.open_for_results(workspace) as uow:
                await worker_results.handle_worker_results(uow, batch)

    async def _advance_experiments(self) -> None:
        """Reused work produces no worker result, so nothing else would advance its Experiment."""
        for workspace, experiment_id in await self._maintenance.list_experiments_with_capacity():
            async with self._uow_factory.open(workspace) as uow:
                await uow.load_experiments([experiment_id])
                await scheduling.advance_experiments(uow)

    async def _delete_orphans(self) -> bool:
        min_age = timedelta(seconds=self._settings.leftover_seconds)
        return await orphan_cleanup.delete_orphans(self._uow_factory, self._maintenance, min_age)

    async def _resend_overdue_requests(self) -> None:
        for workspace in await self._maintenance.list_active_workspaces():
            async with self._uow_factory.open(workspace) as uow:
                await scheduling.resend_overdue_requests(uow, timedelta(seconds=self._settings.overdue_seconds))
