"""Commands that create a workspace and add to its catalogue."""

from rematch_contracts import commands
from rematch_contracts.base import compute_fingerprint
from rematch_contracts.events import (
    CatalogueEvent,
    CommandResult,
    EvaluatorRegistered,
    MetricGroupSaved,
    PipelineVersionRegistered,
    WorkspaceCreated,
)
from rematch_contracts.models.catalogue import (
    SHARED_PROJECT,
    Evaluator,
    MetricGroup,
    PipelineVersion,
    VersionedReference,
)
from rematch_contracts.models.endpoint_config import EndpointConfig
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_contracts.models.snapshots import CodeSnapshot
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.handlers.catalogue_lookup import require_entry
from rematch_coordinator.handlers.snapshots import choose_snapshot
from rematch_coordinator.storage.unit_of_work import UnitOfWork


async def save_entry(uow: UnitOfWork, event: CatalogueEvent) -> CommandResult:
    """Record `event` unless it would change nothing. An inline definition is only added to `uow.inline_entries`."""
    entry = event.entry
    if uow.inline_entries is not None:
        uow.inline_entries[type(entry), entry.name, entry.version] = entry
        if event.current:
            uow.inline_entries[type(entry), entry.name, None] = entry
    else:
        stored = await uow.catalogue.list_entries(type(entry), entry.name, None if event.current else entry.version)
        if entry not in stored or (event.for_all_projects and stored != [entry]):
            await uow.record_events(event)
    return CommandResult(name=entry.name, version=entry.version)


async def create_workspace(uow: UnitOfWork, command: commands.CreateWorkspace) -> CommandResult:
    if not uow.is_workspace_created:
        await uow.record_events(WorkspaceCreated(description=command.description))
    return CommandResult(name=uow.workspace)


async def _find_previous_version(
    uow: UnitOfWork, command: commands.RegisterPipelineVersion, project: str | None
) -> PipelineVersion | None:
    """Return the entry that `command` registers again or adopts. `project` is the owner of the new entry."""
    entries = await uow.catalogue.list_entries(PipelineVersion, command.pipeline, command.version)
    entries_by_project = {entry.project or SHARED_PROJECT: entry for entry in entries}
    if entry := entries_by_project.get(uow.scope.project or SHARED_PROJECT):
        # Bundles of two projects may use one name. The later one gets the name, but not the earlier conversations.
        if not entry.project and entry.origin and command.snapshot and command.snapshot.access_log != entry.origin:
            return None
        return entry
    if project is None:
        return entries_by_project.get(SHARED_PROJECT)
    return None if command.adopts is None else entries_by_project.get(command.adopts)


async def register_pipeline_version(uow: UnitOfWork, command: commands.RegisterPipelineVersion) -> CommandResult:
    endpoint_config = command.to_base_model(EndpointConfig)
    config_hash = compute_fingerprint(endpoint_config.get_answer_settings())
    # A commit is the same code in every directory.
    is_local_code = bool(command.python) and not (command.snapshot and command.snapshot.commit)
    project = (uow.scope.project or None) if is_local_code else None
    previous = await _find_previous_version(uow, command, project)
    origin = None
    if previous:
        origin = previous.origin
    elif is_local_code and command.snapshot:
        origin = command.snapshot.access_log
    elif project:
        origin = compute_fingerprint(project)
    is_adopted = previous is not None and previous.project != project
    if previous and previous.shape != config_hash:
        raise CommandRejectedError(
            "version_taken",
            f"Version {command.version!r} of {command.pipeline!r} is registered with other settings, and its"
            " conversations came from those. Give these settings a new version name.",
        )
    if is_adopted and command.snapshot:
        snapshot: CodeSnapshot | None = command.snapshot
    else:
        snapshot = await choose_snapshot(uow, command, previous)
    entry = PipelineVersion(
        name=command.pipeline,
        version=command.version,
        description=command.description or (previous.description if previous else ""),
        definition=uow.content.add(endpoint_config.to_canonical_json()),
        shape=config_hash,
        lane=endpoint_config.compute_concurrency_key(),
        secret=endpoint_config.get_secret_reference(),
        prices=endpoint_config.endpoint.resolve_prices(),
        snapshot=snapshot,
        project=project,
        origin=origin,
    )
    return await save_entry(uow, PipelineVersionRegistered(entry=entry, current=command.default))


async def register_evaluator(uow: UnitOfWork, command: commands.RegisterEvaluator) -> CommandResult:
    if command.name == BUILT_IN:
        raise CommandRejectedError("invalid", f"The name {BUILT_IN!r} belongs to the built-in Metrics. Choose another.")
    definition = command.build_definition()
    entry = Evaluator(
        name=command.name,
        version=definition.compute_version(),
        project=uow.scope.project or None,
        description=command.description,
        kind="judge" if definition.judge else "code",
        definition=uow.content.add(definition.to_canonical_json()),
        lane=definition.compute_concurrency_key(),
        per=definition.per,
        score_incomplete=definition.score_incomplete,
        secret=definition.judge.get_secret_reference() if definition.judge else None,
        range=(definition.judge or definition).range,
        labels=(definition.judge or definition).labels,
    )
    return await save_entry(uow, EvaluatorRegistered(entry=entry, for_all_projects=not entry.project))


async def save_metric_group(uow: UnitOfWork, command: commands.SaveMetricGroup) -> CommandResult:
    members = [VersionedReference(**dict(member)) for member in command.evaluators]
    for index, member in enumerate(members):
        evaluator = await require_entry(uow, Evaluator, member.name, member.version, member.project)
        member.project = evaluator.project
        if any(other.name == member.name for other in members[:index]):
            raise CommandRejectedError("invalid", f"The Evaluator {member.name!r} is listed twice. List each once.")
    version = compute_fingerprint([[member.name, member.version] for member in members])
    entry = MetricGroup(name=command.name, version=version, description=command.description, evaluators=members)
    entry.project = uow.scope.project or None
    return await save_entry(uow, MetricGroupSaved(entry=entry, for_all_projects=not entry.project))
