"""The duration of a lease, and when a worker may take over an expired one."""

import time
from datetime import timedelta

LEASE_DURATION = timedelta(seconds=6)
_MAX_HEARTBEAT_GAP_SECONDS = 4
"""No lease expires during a shorter gap."""
_GRACE_PERIOD_SECONDS = 3


def compute_lease_deadline() -> float:
    """Return the monotonic expiry time of a lease requested now, less one second for a call to start."""
    return time.monotonic() + LEASE_DURATION.total_seconds() - 1


class DatabaseHeartbeat:
    """Tracks how long this process has reached the database without interruption.

    An outage or a stalled machine also expires the leases of live workers. So after a gap in its heartbeats, a
    worker gives the others a grace period to renew.
    """

    def __init__(self) -> None:
        self._connected_since = self._last_heartbeat = float("-inf")

    def record(self, now: float) -> None:
        if now - self._last_heartbeat > _MAX_HEARTBEAT_GAP_SECONDS:
            self._connected_since = now
        self._last_heartbeat = now

    def can_take_over(self, now: float) -> bool:
        return self._connected_since + _GRACE_PERIOD_SECONDS <= now <= self._last_heartbeat + _MAX_HEARTBEAT_GAP_SECONDS
