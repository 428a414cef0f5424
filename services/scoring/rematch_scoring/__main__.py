import os

from pydantic import Field

from rematch_contracts.envelope import Topic
from rematch_providers.endpoint_client import EndpointClient
from rematch_providers.settings import CallSettings
from rematch_runtime.jobs.queue import JobQueue
from rematch_runtime.sandbox.evaluator_pool import EvaluatorPoolRegistry
from rematch_runtime.secrets.maintenance import open_secret_store
from rematch_runtime.service import Service, run_service
from rematch_scoring.evaluators.file_tracking import FileTracker
from rematch_scoring.worker import ScoringWorker


class ScoringSettings(CallSettings):
    code_processes: int = Field(default=max(4, os.cpu_count() or 1), ge=1)
    """The maximum number of processes per set of Evaluator files. By default, one per core, and at least 4."""
    code_memory_mb: int = Field(default=4096, ge=64)
    """The memory limit of each such process, on Linux."""


async def configure_service(service: Service, settings: ScoringSettings) -> None:
    client = EndpointClient.from_settings(settings)
    pools = EvaluatorPoolRegistry(settings.code_processes, settings.code_memory_mb, client.sandbox)
    worker = ScoringWorker(client, pools, await open_secret_store(service), FileTracker(service))
    await JobQueue(service, worker, Topic.SCORING_EVENTS, worker.batcher.batch_requests).attach(Topic.SCORING_REQUESTS)
    client.attach_to_service(service)
    pools.attach(service)


if __name__ == "__main__":
    run_service("scoring", "scoring", ScoringSettings, configure_service)
