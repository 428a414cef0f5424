"""Release 0.1 stored local entries without a project. The Experiments that used one identify its directory."""

from rematch_contracts.models.catalogue import Evaluator, MetricGroup, VersionedReference
from rematch_contracts.models.evaluators import LocalEnvironment
from rematch_contracts.models.experiments import Plan
from rematch_coordinator.storage.unit_of_work import UnitOfWork


async def _find_source_directories(uow: UnitOfWork, entry: MetricGroup | Evaluator) -> set[str]:
    """Return the project directories of the local runs of release 0.1 that used `entry`."""
    plans = (experiment.plan for experiment in await uow.experiments.list_all())
    local_hashes = [plan.local for plan in plans if plan.local and not plan.project and _contains_entry(plan, entry)]
    bodies = await uow.content.load(local_hashes)
    return {LocalEnvironment.model_validate_json(body).project for body in bodies.values()}


async def is_from_another_project(uow: UnitOfWork, entry: MetricGroup | Evaluator) -> bool:
    if entry.project or not uow.scope.project:
        return False
    directories = await _find_source_directories(uow, entry)
    return bool(directories) and uow.scope.project not in directories


def _contains_entry(plan: Plan, entry: MetricGroup | Evaluator) -> bool:
    if isinstance(entry, Evaluator):
        return any(
            (evaluator.name, evaluator.definition) == (entry.name, entry.definition) for evaluator in plan.evaluators
        )
    return plan.metric_group == VersionedReference(name=entry.name, version=entry.version)
