"""Pins an Experiment's clusters in its plan, so that a later erasure changes none of its results."""

from pydantic_core import to_json

from rematch_contracts.models.clusters import Clustering
from rematch_contracts.models.experiments import Plan
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.storage.unit_of_work import UnitOfWork


async def plan_clusters(uow: UnitOfWork, plan: Plan, cluster_by: str | None, *, preview: bool) -> Clustering:
    """`cluster_by` overrides the Dataset's setting. With `preview`, the cluster ids are not stored."""
    dataset = plan.dataset
    effective_cluster_by = cluster_by or dataset.cluster_by
    clusters = await uow.content.assign_clusters(dataset, plan.mode, cluster_by)
    if cluster_by and dataset.test_cases and not clusters.has_key:
        raise CommandRejectedError("unknown_name", f"cluster_by names {cluster_by!r}, which no test case has.")
    clustering = Clustering(cluster_by=effective_cluster_by if clusters.has_key else None, count=clusters.cluster_count)
    if clustering.count < dataset.test_cases and not preview:
        clustering.ids = uow.content.add(to_json(clusters.ids.tolist()))
        await uow.content.flush()
    return clustering
