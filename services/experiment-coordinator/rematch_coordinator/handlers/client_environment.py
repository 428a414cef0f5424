"""What a command on an Experiment needs from its client: secrets, code and a local environment."""

from collections.abc import Iterable

from rematch_contracts import commands
from rematch_contracts.events import CallerChanged, ClientRequirements, CredentialsChanged
from rematch_contracts.models.evaluators import LocalEnvironment
from rematch_contracts.models.experiments import Plan, Role
from rematch_coordinator.domain.experiment_state import ExperimentState
from rematch_coordinator.handlers.credentials import resolve_credentials
from rematch_coordinator.storage.unit_of_work import UnitOfWork


async def build_client_requirements(uow: UnitOfWork, plan: Plan, replayed_roles: Iterable[Role]) -> ClientRequirements:
    pipelines = {role: pipeline for role in replayed_roles if (pipeline := plan.sides[role].pipeline)}
    secrets = [pipeline.secret for pipeline in pipelines.values()] + [evaluator.secret for evaluator in plan.evaluators]
    requirements = ClientRequirements(
        secrets=[secret for secret in secrets if secret],
        snapshots={role: pipeline.snapshot for role, pipeline in pipelines.items() if pipeline.snapshot},
    )
    for body in (await uow.content.load([plan.local])).values():
        local = LocalEnvironment.model_validate_json(body)
        requirements.project, requirements.file = local.project, local.file
        requirements.variables = bool(local.environment)
    return requirements


async def resolve_local_environment(
    uow: UnitOfWork, experiment: ExperimentState, command: commands.ExecutionCommand
) -> LocalEnvironment | None:
    """Return the environment in which the command's work will run: its own, or else the Experiment's."""
    if command.local or not experiment.plan.local:
        return command.local
    return LocalEnvironment.model_validate_json(await uow.content.load_body(experiment.plan.local))


async def record_client_environment(
    uow: UnitOfWork, experiment: ExperimentState, plan: Plan, command: commands.ExecutionCommand
) -> None:
    """Make the Experiment use the credentials and the local environment of `command` from now on."""
    credentials = await resolve_credentials(uow, plan, command)
    if credentials != experiment.plan.credentials:
        await uow.record_events(CredentialsChanged(experiment=experiment.id, credentials=credentials))
    if command.local:
        local_hash = uow.content.add(command.local.to_canonical_json())
        await uow.record_events(CallerChanged(experiment=experiment.id, local=local_hash))
