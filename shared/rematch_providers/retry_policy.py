"""Decides whether a failed call is retried, and after what delay."""

import random
import time

from rematch_providers.endpoint_limiter import EndpointLimiter
from rematch_providers.errors import CallError, CallErrorKind

RATE_LIMIT_TIMEOUT_SECONDS = 300
"""How long a call is retried while the endpoint rate-limits every request. Also the maximum delay of any retry."""
_MAX_RATE_LIMIT_RETRIES = 50
_MAX_CONNECT_RETRIES = 2
_MAX_RECONNECT_RETRIES = 8
_MAX_REPEATS = {CallErrorKind.SERVER_ERROR: 2, CallErrorKind.TIMED_OUT: 1}
"""Retries of a request that may have reached the endpoint."""


def compute_retry_delay(error: CallError, failure_count: int) -> float:
    """Return the seconds that the endpoint requested, or else an exponential backoff with jitter."""
    if error.retry_after is not None:
        return max(error.retry_after, 0.05)
    return min(0.25 * 2.0 ** min(failure_count, 10), 10) * random.uniform(0.5, 1)


def should_retry(
    error_kinds: list[CallErrorKind], delay: float, started_at: float, limiter: EndpointLimiter, *, is_repeatable: bool
) -> bool:
    """`error_kinds` has one item for each failed attempt since `started_at`. Each kind has a separate retry limit."""
    if delay > RATE_LIMIT_TIMEOUT_SECONDS:
        return False
    kind = error_kinds[-1]
    failure_count = error_kinds.count(kind)
    if kind is CallErrorKind.RATE_LIMITED:
        rate_limited_seconds = time.monotonic() - (limiter.rate_limited_since or started_at)
        return failure_count <= _MAX_RATE_LIMIT_RETRIES and rate_limited_seconds < RATE_LIMIT_TIMEOUT_SECONDS
    if kind is CallErrorKind.UNREACHABLE:
        # An endpoint that has just responded is probably restarting. Any other probably has a wrong URL.
        is_restarting = limiter.last_success_at > started_at - 0.2
        return failure_count <= (_MAX_RECONNECT_RETRIES if is_restarting else _MAX_CONNECT_RETRIES)
    return is_repeatable and failure_count <= _MAX_REPEATS.get(kind, 0)
