from rematch_coordinator.handlers.dispatcher import Coordinator
from rematch_coordinator.settings import CoordinatorSettings
from rematch_runtime.service import Service, run_service


async def configure_service(service: Service, settings: CoordinatorSettings) -> None:
    await Coordinator(service, settings).start()


if __name__ == "__main__":
    run_service("experiment-coordinator", "coordinator", CoordinatorSettings, configure_service)
