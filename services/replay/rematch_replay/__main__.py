from rematch_contracts.envelope import Topic
from rematch_providers.endpoint_client import EndpointClient
from rematch_providers.settings import CallSettings
from rematch_replay.user_turns.guide_client import GuideClient
from rematch_replay.worker import ReplayWorker
from rematch_runtime.jobs.queue import JobQueue
from rematch_runtime.secrets.maintenance import open_secret_store
from rematch_runtime.service import Service, run_service


async def configure_service(service: Service, settings: CallSettings) -> None:
    client = EndpointClient.from_settings(settings)
    guide_client = GuideClient(service)
    await guide_client.start()
    worker = ReplayWorker(client, guide_client, await open_secret_store(service))
    await JobQueue(service, worker, Topic.REPLAY_EVENTS).attach(Topic.REPLAY_REQUESTS)
    client.attach_to_service(service)


if __name__ == "__main__":
    run_service("replay", "replay", CallSettings, configure_service)
