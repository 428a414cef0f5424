"""Calls an endpoint of any provider for one job. Replays, judges, the guide and AI Summaries all use it."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic_core import to_json

from rematch_contracts.models.endpoint_config import EndpointConfig
from rematch_contracts.models.endpoints import Endpoint
from rematch_contracts.models.evaluators import LocalEnvironment
from rematch_contracts.models.snapshots import CodeSnapshot
from rematch_providers.adapters.registry import ADAPTERS
from rematch_providers.endpoint_client import EndpointClient
from rematch_providers.errors import CallError, CallErrorKind
from rematch_providers.exchange import (
    BodyDecoder,
    PipelineRequest,
    PipelineResponse,
    RawResponse,
    build_bearer_header,
)
from rematch_providers.http_request import HttpRequest
from rematch_providers.pricing import apply_price
from rematch_providers.secret_redaction import redact_response_body
from rematch_runtime.jobs.job import Job
from rematch_runtime.sandbox.process import ProcessExitedError
from rematch_runtime.sandbox.rematch_redaction import Redactor
from rematch_runtime.secrets.environment_files import load_redactor
from rematch_runtime.secrets.store import NO_SECRET, ResolvedSecret


@dataclass(slots=True)
class JobTransport:
    """Implements the adapters' `Transport` with one job's secret and environment."""

    client: EndpointClient
    job: Job
    secret: ResolvedSecret = NO_SECRET
    local_environment: LocalEnvironment | None = None
    is_repeatable: bool = True
    """False if the job forbids retrying a request that may have reached the endpoint."""
    is_replay: bool = False
    snapshot: CodeSnapshot | None = None
    api_key: str | None = field(init=False)
    stall_seconds: float = field(init=False, default=0)
    """The sum of `RawResponse.stall_seconds` over the latest `call_endpoint`."""
    _script_redactor: Redactor | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.api_key = self.secret.value

    @property
    def redactor(self) -> Redactor:
        """Redacts the caller's credentials, which an endpoint can echo if a setup script put one into `inputs`."""
        environment_file = self.local_environment.environment if self.local_environment else None
        return self._script_redactor or load_redactor(environment_file)

    def add_credentials(self, environments: list[dict[str, str]]) -> None:
        """Also redact the credentials in `environments`, which a setup script obtained."""
        self._script_redactor = self.redactor.extend(environments)

    async def call_endpoint(self, endpoint_config: EndpointConfig, request: PipelineRequest) -> PipelineResponse:
        """Return the parsed response with its reasoning separated and its usage priced. Errors are redacted."""
        endpoint = endpoint_config.endpoint
        if self.secret.error:
            raise CallError(self.secret.error, CallErrorKind.MISCONFIGURED)
        self.stall_seconds = 0
        try:
            response = await ADAPTERS[endpoint_config.provider](endpoint, self, request)
        except CallError as error:
            error.args = (self.redactor.redact_error(str(error)),)
            raise
        response.extract_answer()
        response.llm_calls = [apply_price(usage, endpoint) if usage else None for usage in response.llm_calls]
        return response

    async def post_json(
        self,
        endpoint: Endpoint,
        request: PipelineRequest,
        url: str,
        body: Any,
        headers: dict[str, str],
        decode_body: BodyDecoder | None = None,
        *,
        is_repeatable: bool = True,
    ) -> RawResponse:
        http_request = HttpRequest(url, to_json(body), self._build_replay_headers(request) | headers, self.api_key)

        async def send_once() -> RawResponse:
            response = await self.client.send_request(http_request, endpoint.timeout)
            try:
                payload = decode_body(response) if decode_body else None
            except CallError as error:
                if error.kind is CallErrorKind.RATE_LIMITED and not is_repeatable:
                    error.kind = CallErrorKind.SERVER_ERROR  # With status 200, the request may have had its effect.
                raise
            self.stall_seconds += response.stall_seconds
            if payload is None:
                return RawResponse(self.redactor.redact_body(response.body), response.seconds)
            # A secret can be split across events, so it is only recognizable after decoding.
            decoded_body = redact_response_body(to_json(payload), self.api_key)
            return RawResponse(self.redactor.redact_body(decoded_body), response.seconds, is_decoded=True)

        is_repeatable = is_repeatable and self.can_repeat_requests(endpoint)
        return await self.client.call_with_retries(self.job, endpoint, send_once, is_repeatable=is_repeatable)

    async def get_cached(self, endpoint: Endpoint, url: str, headers: dict[str, str]) -> RawResponse:
        http_request = HttpRequest(url, None, headers, self.api_key)
        send_once = partial(self.client.send_cached_request, http_request, endpoint.timeout)
        try:
            return await send_once()
        except CallError:  # Only retries use the limiter: the latency of cached responses would distort its limit.
            return await self.client.call_with_retries(self.job, endpoint, send_once, is_repeatable=True)

    async def call_function(self, endpoint: Endpoint, function: str, body: Any) -> RawResponse:
        encoded_body = to_json(body)
        has_crashed = False

        async def send_once() -> RawResponse:
            nonlocal has_crashed
            try:
                # After a crash, each call is retried in isolation, so that the call that caused it fails no other.
                async with self.client.function_servers.acquire_server(
                    self.job.workspace, function, self.local_environment, self.snapshot, is_isolated=has_crashed
                ) as server:
                    headers = build_bearer_header(server.api_key)
                    request = HttpRequest(server.url, encoded_body, headers, server.api_key, display_name=function)
                    response = await self.client.send_request(request, endpoint.timeout, server.socket_path)
                    self.stall_seconds += response.stall_seconds
                    return response
            except CallError as error:
                if error.kind is CallErrorKind.SERVER_ERROR:
                    has_crashed = True
                raise
            except ProcessExitedError as error:
                raise CallError(error.outcome["error"], CallErrorKind.MISCONFIGURED) from None

        is_repeatable = self.can_repeat_requests(endpoint)
        response = await self.client.call_with_retries(self.job, endpoint, send_once, is_repeatable=is_repeatable)
        if self._script_redactor:  # The function's process redacts only its own variables.
            return RawResponse(self._script_redactor.redact_body(response.body), response.seconds)
        return response

    def _build_replay_headers(self, request: PipelineRequest) -> dict[str, str]:
        if not self.is_replay:
            return {}
        idempotency_key = f"{request.pipeline_session_id}-{len(request.messages)}"
        if request.continuation_count:
            idempotency_key += f"-{request.continuation_count}"
        return {
            "X-Rematch-Replay": "true",
            "X-Rematch-Session-Id": request.pipeline_session_id,
            "Idempotency-Key": idempotency_key,
        }

    def can_repeat_requests(self, endpoint: Endpoint) -> bool:
        return self.is_repeatable and not (endpoint.side_effects or endpoint.has_server_side_history())
