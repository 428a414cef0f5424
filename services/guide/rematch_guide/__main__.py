from rematch_contracts.envelope import Topic
from rematch_guide.worker import GuideWorker
from rematch_providers.endpoint_client import EndpointClient
from rematch_providers.settings import CallSettings
from rematch_runtime.jobs.queue import JobQueue
from rematch_runtime.secrets.maintenance import open_secret_store
from rematch_runtime.service import Service, run_service


async def configure_service(service: Service, settings: CallSettings) -> None:
    client = EndpointClient.from_settings(settings)
    worker = GuideWorker(client, await open_secret_store(service))
    await JobQueue(service, worker, Topic.GUIDE_EVENTS).attach(Topic.GUIDE_REQUESTS)
    client.attach_to_service(service)


if __name__ == "__main__":
    run_service("guide", "guide", CallSettings, configure_service)
