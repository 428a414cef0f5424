"""Removes the copies of erased text that Kafka and PostgreSQL keep, in the background."""

from datetime import timedelta
from functools import partial

from rematch_coordinator.storage.maintenance import MaintenanceRepository
from rematch_coordinator.storage.repositories.purges import PurgeTarget
from rematch_runtime.loops import retry_on_outage
from rematch_runtime.messaging import topic_purge
from rematch_runtime.service import Service

_POSTGRES_DELAY = timedelta(seconds=10)
"""The workers and the projection delete their own copies in this time, and a series of erasures shares one rewrite."""


async def purge_kafka(service: Service, maintenance: MaintenanceRepository) -> None:
    if erasure_times := await maintenance.claim_purges(PurgeTarget.KAFKA, timedelta()):
        purge = partial(topic_purge.purge_topics, service.settings, service.name, erasure_times)
        await retry_on_outage("delete erased text from Kafka", purge)
        await maintenance.complete_purges(PurgeTarget.KAFKA, erasure_times)


async def purge_postgres(maintenance: MaintenanceRepository) -> None:
    """Wait until no Experiment runs, since a table is locked while it is rewritten."""
    if await maintenance.count_active_experiments():
        return
    if erasure_times := await maintenance.claim_purges(PurgeTarget.POSTGRES, _POSTGRES_DELAY):
        await maintenance.purge_database_files()
        await maintenance.complete_purges(PurgeTarget.POSTGRES, erasure_times)
