"""Resolves the names in a command to catalogue entries."""

from difflib import get_close_matches

from rematch_contracts import commands
from rematch_contracts.models.catalogue import (
    SHARED_PROJECT,
    Evaluator,
    MetricGroup,
    PipelineVersion,
    VersionedReference,
)
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.storage.repositories.catalogue import EntryT
from rematch_coordinator.storage.unit_of_work import UnitOfWork
from rematch_runtime.catalogue.project_scope import AmbiguousNameError, ProjectScope


async def find_entry(
    uow: UnitOfWork,
    entry_type: type[EntryT],
    name: str,
    version: str | None,
    scope: ProjectScope | None = None,
    *,
    for_update: bool = False,
) -> EntryT | None:
    """Return the entry, or None. An inline definition has precedence. Reject the command if `name` is ambiguous."""
    inline_entry = uow.inline_entries.get((entry_type, name, version)) if uow.inline_entries else None
    if isinstance(inline_entry, entry_type):
        return inline_entry
    entries = await uow.catalogue.list_entries(entry_type, name, version)
    try:
        return (scope or uow.scope).select_entry(entries, for_update=for_update)
    except AmbiguousNameError as error:
        raise CommandRejectedError("ambiguous_name", str(error)) from None


async def require_entry(
    uow: UnitOfWork,
    entry_type: type[EntryT],
    name: str,
    version: str | None,
    project: str | None = None,
    *,
    for_update: bool = False,
) -> EntryT:
    """Return the entry, or reject the command. With `project`, search only its entries and the shared ones."""
    scope = uow.scope if project is None else ProjectScope(project, is_strict=True)
    if entry := await find_entry(uow, entry_type, name, version, scope, for_update=for_update):
        return entry
    if out_of_scope := await uow.catalogue.list_entries(entry_type, name, version):
        label = f"{name} {version}" if version else name
        reason = (
            f"The {entry_type.noun} {label!r} belongs to the project directory {out_of_scope[0].project}."
            " Run the command there, or define it in this project."
        )
    elif versions := await uow.catalogue.list_versions(entry_type, name):
        missing = f"version {version!r}" if version else "default version"
        reason = f"The {entry_type.noun} {name!r} has no {missing}. {_format_hint(version or '', versions)}"
    else:
        names = await uow.catalogue.list_names(entry_type)
        reason = f"There is no {entry_type.noun} named {name!r}. {_format_hint(name, names)}"
    raise CommandRejectedError("unknown_name", reason)


def _format_hint(requested: str, options: list[str]) -> str:
    closest = get_close_matches(requested, options, n=5, cutoff=0)
    return f"Add it first, or choose from: {', '.join(map(repr, closest))}." if closest else "Add it first."


async def resolve_selector(uow: UnitOfWork, entry_type: type[EntryT], selector: commands.EntrySelector) -> EntryT:
    return await require_entry(uow, entry_type, selector.name, selector.version, selector.project)


async def resolve_pipeline_version(uow: UnitOfWork, selector: commands.BaselineSelector) -> PipelineVersion | None:
    """Return None if `selector` means the recorded conversations."""
    if isinstance(selector, str):
        return None
    return await require_entry(uow, PipelineVersion, selector.pipeline, selector.version, selector.project)


async def resolve_metric_group(
    uow: UnitOfWork, selector: commands.EntrySelector
) -> tuple[VersionedReference, list[Evaluator]]:
    """Return a reference to the group's version, and its Evaluators. Reject the command if it has none."""
    group = await resolve_selector(uow, MetricGroup, selector)
    if not group.evaluators:
        raise CommandRejectedError(
            "empty_metric_group", f"The Metric Group {group.name!r} is empty. Add at least one Evaluator."
        )
    evaluators = [
        await require_entry(uow, Evaluator, member.name, member.version, member.project or SHARED_PROJECT)
        for member in group.evaluators
    ]
    return VersionedReference(name=group.name, version=group.version, project=group.project), evaluators
