"""Finds the current versions of an Experiment's Metric Group and Evaluators, within the Experiment's project."""

from rematch_contracts.commands import EntrySelector
from rematch_contracts.models.catalogue import SHARED_PROJECT, Evaluator, MetricGroup, VersionedReference
from rematch_contracts.models.experiments import Plan
from rematch_coordinator.handlers.catalogue_lookup import find_entry, require_entry, resolve_selector
from rematch_coordinator.handlers.legacy_entries import is_from_another_project
from rematch_coordinator.storage.unit_of_work import UnitOfWork
from rematch_runtime.catalogue.project_scope import ProjectScope


def _get_scope(uow: UnitOfWork, pinned_project: str | None) -> ProjectScope:
    return ProjectScope(uow.scope.project or pinned_project or SHARED_PROJECT, is_strict=True)


async def find_current_group(uow: UnitOfWork, pinned: VersionedReference) -> EntrySelector:
    group = await find_entry(uow, MetricGroup, pinned.name, None, _get_scope(uow, pinned.project))
    if group is None:  # The Experiment uses a group of another project.
        return EntrySelector(name=pinned.name, project=pinned.project or SHARED_PROJECT)
    version = pinned.version if await is_from_another_project(uow, group) else group.version
    return EntrySelector(name=group.name, version=version, project=group.project or SHARED_PROJECT)


async def find_current_evaluator(uow: UnitOfWork, plan: Plan, selector: EntrySelector) -> Evaluator:
    pinned = next((evaluator for evaluator in plan.evaluators if evaluator.name == selector.name), None)
    if pinned is None or selector.version or selector.project is not None:
        return await resolve_selector(uow, Evaluator, selector)
    current = await find_entry(uow, Evaluator, selector.name, None, _get_scope(uow, pinned.project))
    if current is None:
        return await require_entry(uow, Evaluator, selector.name, None, pinned.project)
    return pinned if await is_from_another_project(uow, current) else current
