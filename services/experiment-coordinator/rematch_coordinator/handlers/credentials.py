"""Pins the secret versions that a run calls with, so that saving another value does not change a run in progress."""

from rematch_contracts import commands
from rematch_contracts.models.catalogue import PipelineVersion
from rematch_contracts.models.credentials import RunCredentials, format_secret_key
from rematch_contracts.models.endpoints import SecretReference
from rematch_contracts.models.experiments import Plan
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.storage.unit_of_work import UnitOfWork
from rematch_runtime.secrets.store import SecretVersion


def _choose_version(versions: list[SecretVersion], supplied_ids: list[str], pinned_id: str | None) -> str | None:
    """Return the version of one secret to use: the last of `supplied_ids`, else `pinned_id`, else the newest.

    A pinned version is replaced by a value that was saved for the whole workspace since, such as a corrected key,
    but never by a value that was saved for another run.
    """
    versions_by_id = {entry.version: entry for entry in versions}
    if supplied_versions := [version for version in supplied_ids if version in versions_by_id]:
        return supplied_versions[-1]
    if pinned_id not in versions_by_id:
        return max(versions, key=lambda entry: entry.saved_at).version if versions else None
    pinned_at = versions_by_id[pinned_id].saved_at
    newer_versions = [
        (entry.assigned_at, entry.version) for entry in versions if entry.assigned_at and entry.assigned_at > pinned_at
    ]
    return max(newer_versions)[1] if newer_versions else pinned_id


def _filter_versions(versions: list[SecretVersion], secret: SecretReference) -> list[SecretVersion]:
    return [entry for entry in versions if (entry.name, entry.origin) == (secret.name, secret.url)]


async def resolve_credentials(uow: UnitOfWork, plan: Plan, command: commands.ExecutionCommand) -> RunCredentials | None:
    """Return the credentials that `plan` has after `command`, or None if it has none."""
    previous, supplied_ids = plan.credentials or RunCredentials(), command.secret_versions
    entries = [*(side.pipeline for side in plan.sides.values()), *plan.evaluators]
    secrets_by_key = {format_secret_key(entry.secret): entry.secret for entry in entries if entry and entry.secret}
    names = [secret.name for secret in secrets_by_key.values()]
    versions = await uow.secrets.list_versions(names, supplied_ids) if names or supplied_ids else []
    if unknown_versions := set(supplied_ids) - {entry.version for entry in versions}:
        raise CommandRejectedError(
            "unknown_name", f"secret_versions: this workspace has no secret version {min(unknown_versions)!r}."
        )
    pinned_versions = {}
    for secret_key, secret in secrets_by_key.items():
        if version := _choose_version(
            _filter_versions(versions, secret), supplied_ids, previous.secrets.get(secret_key)
        ):
            pinned_versions[secret_key] = version
    credentials = RunCredentials(
        secrets=pinned_versions,
        guide=await _choose_guide_version(uow, plan, supplied_ids, previous.guide),
        environment=command.local.credentials_digest if command.local else previous.environment,
    )
    return None if credentials == RunCredentials() else credentials


async def _choose_guide_version(
    uow: UnitOfWork, plan: Plan, supplied_ids: list[str], pinned_id: str | None
) -> str | None:
    if (guide := plan.guide) is None:
        return None
    pipelines = await uow.catalogue.list_entries(
        PipelineVersion, guide.pipeline, guide.version, workspace=guide.workspace
    )
    secret = pipelines[0].secret if pipelines else None
    if secret is None:
        return None
    versions = await uow.secrets.list_versions([secret.name], [], workspace=guide.workspace)
    return _choose_version(_filter_versions(versions, secret), supplied_ids, pinned_id)
