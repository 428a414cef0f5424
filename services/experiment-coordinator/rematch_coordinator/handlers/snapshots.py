"""Decides which code snapshot a version name refers to."""

from rematch_contracts.commands import RegisterPipelineVersion
from rematch_contracts.models.catalogue import PipelineVersion
from rematch_contracts.models.snapshots import CodeSnapshot
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.storage.unit_of_work import UnitOfWork


async def choose_snapshot(
    uow: UnitOfWork, command: RegisterPipelineVersion, registered: PipelineVersion | None
) -> CodeSnapshot | None:
    """Return the snapshot to register. Reject the command if the version name would refer to different code."""
    old = registered.snapshot if registered else None
    new = command.snapshot
    if old is None or new is None or old == new or (new.commit and new.commit == old.commit):
        return new or old
    label = f"Version {command.version!r} of {command.pipeline!r}"
    if command.replaces_manifest == old.manifest:
        if experiment_id := await _find_running_experiment(uow, old):
            raise CommandRejectedError(
                "version_taken",
                f"{label} is in use by the running Experiment {experiment_id}, and project files have changed since"
                " it started. Wait for it, cancel it, or give the current code a new version name.",
            )
        return new
    if new.digest == old.digest or new.access_log == old.access_log:
        return old
    raise CommandRejectedError(
        "version_taken",
        f"{label} is registered with other code, and its conversations came from that."
        " Give this code a new version name.",
    )


async def _find_running_experiment(uow: UnitOfWork, snapshot: CodeSnapshot) -> str | None:
    for experiment in await uow.experiments.list_active():
        snapshots = [side.pipeline.snapshot for side in experiment.plan.sides.values() if side.pipeline]
        if snapshot in snapshots and not experiment.get_status().is_terminal:
            return experiment.id
    return None
