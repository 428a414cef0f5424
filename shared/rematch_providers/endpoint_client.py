"""A service's client for all endpoints: it applies concurrency limits, and retries where that is safe."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Self

import aiohttp
from cachetools import TTLCache
from prometheus_client import Counter, Histogram

from rematch_contracts.models.endpoints import Endpoint
from rematch_contracts.work import RATE_LIMIT
from rematch_providers import http_request
from rematch_providers.endpoint_limiter import EndpointLimiter
from rematch_providers.errors import CallError, CallErrorKind
from rematch_providers.exchange import RawResponse
from rematch_providers.function_servers import FunctionServers
from rematch_providers.http_request import HttpRequest
from rematch_providers.retry_policy import RATE_LIMIT_TIMEOUT_SECONDS, compute_retry_delay, should_retry
from rematch_providers.settings import CallSettings
from rematch_runtime.jobs.job import Job
from rematch_runtime.sandbox.address_policy import AddressPolicy
from rematch_runtime.sandbox.confinement import Sandbox
from rematch_runtime.service import Service

Attempt = Callable[[], Awaitable[RawResponse]]

CACHE_TTL_SECONDS = 5
"""Short, because a pipeline can be redeployed at any time."""
_IDLE_TIMEOUT_SECONDS = 5
_WAIT_REASONS = {CallErrorKind.RATE_LIMITED: RATE_LIMIT, CallErrorKind.UNREACHABLE: "an endpoint that is down"}
_CALL_SECONDS = Histogram(
    "rematch_call_seconds", "Answered calls to pipelines and models.", buckets=(0.1, 0.3, 1, 3, 10, 30, 100, 300)
)
_FAILED_CALLS = Counter("rematch_failed_calls", "Attempts that got no usable answer.", ["fault"])


class EndpointClient:
    def __init__(self, policy: AddressPolicy, sandbox: Sandbox, shares_endpoints: bool = False) -> None:
        self.shares_endpoints = shares_endpoints
        self.sandbox = sandbox
        self.function_servers = FunctionServers(sandbox)
        self._policy = policy
        self._http_session = http_request.create_http_session(policy)
        self._limiters: dict[str, EndpointLimiter] = {}
        self._cached_requests = TTLCache[tuple[str, str | None], asyncio.Task[RawResponse]](1024, CACHE_TTL_SECONDS)

    @classmethod
    def from_settings(cls, settings: CallSettings) -> Self:
        policy = settings.build_address_policy()
        return cls(policy, Sandbox(settings.user_code, policy), settings.share_endpoints)

    def attach_to_service(self, service: Service) -> None:
        service.schedule_periodic("remove idle limiters", self._remove_idle_limiters, _IDLE_TIMEOUT_SECONDS)
        service.schedule_periodic("stop idle functions", self.function_servers.stop_idle, _IDLE_TIMEOUT_SECONDS)
        service.on_stop.append(self.close)

    async def close(self) -> None:
        await self.function_servers.close()
        await self._http_session.close()

    def get_capacity(self, concurrency_key: str) -> int:
        """Return the number of jobs to lease: enough to fill the concurrency limit, and as many prefetched."""
        limiter = self._limiters.get(concurrency_key) or EndpointLimiter()
        return 2 * limiter.limit.get_concurrency(limiter.configured_limit) + 4

    async def send_request(self, request: HttpRequest, timeout: float, socket_path: str | None = None) -> RawResponse:
        """Make one attempt, outside any concurrency limit. If `socket_path` is set, connect to that Unix socket."""
        if socket_path:
            async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(socket_path)) as http_session:
                return await http_request.send_request(http_session, self._policy, request, timeout)
        return await http_request.send_request(self._http_session, self._policy, request, timeout)

    async def send_cached_request(self, request: HttpRequest, timeout: float) -> RawResponse:
        """Like `send_request`, but all callers within `CACHE_TTL_SECONDS` share one GET unless it fails."""
        cache_key = request.url, request.secret

        def evict_failure(task: asyncio.Task[RawResponse]) -> None:
            if task.cancelled() or task.exception():
                self._cached_requests.pop(cache_key, None)

        task = self._cached_requests.get(cache_key)
        if task is None:
            task = self._cached_requests[cache_key] = asyncio.create_task(self.send_request(request, timeout))
            task.add_done_callback(evict_failure)
        return await asyncio.shield(task)

    async def call_with_retries(
        self, job: Job, endpoint: Endpoint, attempt: Attempt, *, is_repeatable: bool
    ) -> RawResponse:
        """Run `attempt` within the job's concurrency limit. Raise its last `CallError` when no retry is allowed."""
        limiter = self._limiters.get(job.concurrency_key)
        if limiter is None:
            limiter = self._limiters[job.concurrency_key] = EndpointLimiter()
        started_at = time.monotonic()
        error_kinds: list[CallErrorKind] = []
        limiter.caller_count += 1
        try:
            while True:
                try:
                    return await _run_attempt(limiter, job, endpoint, attempt, is_repeatable, len(error_kinds))
                except CallError as error:
                    error_kinds.append(error.kind)
                    delay = compute_retry_delay(error, len(error_kinds))
                    if not should_retry(error_kinds, delay, started_at, limiter, is_repeatable=is_repeatable):
                        has_never_succeeded = limiter.last_success_at < 0
                        if has_never_succeeded and error.kind in (CallErrorKind.RATE_LIMITED, CallErrorKind.TIMED_OUT):
                            error.kind = CallErrorKind.MISCONFIGURED
                        raise
                    job.raise_if_stopped()
                    job.on_throttled(job, _WAIT_REASONS.get(error.kind, "retries of failed calls"), delay)
                    await asyncio.sleep(delay)
        finally:
            limiter.caller_count -= 1

    async def _remove_idle_limiters(self) -> None:
        """A learned limit is stale by the next Experiment."""
        cutoff = time.monotonic() - _IDLE_TIMEOUT_SECONDS
        self._limiters = {
            concurrency_key: limiter
            for concurrency_key, limiter in self._limiters.items()
            if limiter.caller_count or max(limiter.last_used_at, limiter.limit.paused_until) > cutoff
        }


async def _run_attempt(
    limiter: EndpointLimiter, job: Job, endpoint: Endpoint, attempt: Attempt, is_repeatable: bool, failure_count: int
) -> RawResponse:
    """Run `attempt` with a permit, and record its outcome in `limiter`."""
    job.raise_if_stopped()
    permit = await limiter.acquire_permit(endpoint.concurrency, is_retry=failure_count > 0)
    try:
        if time.monotonic() > job.leased_until:
            await job.wait_for_lease()
        with job.cancellation_shield:
            if job.before_call and not is_repeatable:
                await job.before_call()
            response = await attempt()
        _CALL_SECONDS.observe(response.seconds)
        limiter.last_success_at = time.monotonic()
        limiter.rate_limited_since = None
        limiter.limit.record_success(permit, response.seconds, limiter.last_success_at)
        return response
    except CallError as error:
        _FAILED_CALLS.labels(error.kind.value).inc()
        now = time.monotonic()
        if error.kind is CallErrorKind.RATE_LIMITED:
            limiter.rate_limited_since = limiter.rate_limited_since or now
            delay = compute_retry_delay(error, failure_count + 1)
            limiter.limit.record_rate_limit(permit, delay if delay <= RATE_LIMIT_TIMEOUT_SECONDS else 0, now)
        elif error.kind is CallErrorKind.TIMED_OUT:
            limiter.limit.record_timeout(permit, now)
        raise
    finally:
        limiter.release_permit()
