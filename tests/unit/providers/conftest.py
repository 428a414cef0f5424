import pytest

from rematch_contracts.models.conversations import Message
from rematch_contracts.models.endpoint_config import EndpointConfig
from rematch_providers import endpoint_client
from rematch_providers.exchange import PipelineRequest
from rematch_providers.transport import JobTransport
from rematch_runtime.jobs.job import Job
from rematch_runtime.sandbox.address_policy import AddressPolicy
from rematch_runtime.sandbox.confinement import Sandbox
from tests.support.models import ModelServer


@pytest.fixture(scope="module")
def model_server():
    server = ModelServer()
    yield server
    server.close()


@pytest.fixture
async def call_endpoint(monkeypatch):
    """Call a loopback endpoint through the real transport, with retries but without backoff."""
    monkeypatch.setattr(endpoint_client, "compute_retry_delay", lambda error, failure_count: 0)
    policy = AddressPolicy([], [], [])
    client = endpoint_client.EndpointClient(policy, Sandbox("refuse", policy))

    async def call_with_config(config, messages=None, *, api_key=None, schema=None):
        job = Job("job", "workspace", "key", b"", 0, on_throttled=lambda *_: None, save_checkpoint=None)
        transport = JobTransport(client, job)
        transport.api_key = api_key
        request = PipelineRequest(messages or [Message(role="user", content="Capital?")], "session", schema=schema)
        return await transport.call_endpoint(EndpointConfig(**config), request)

    yield call_with_config
    await client.close()
