"""Detects that this process did not run for a while, as under SIGSTOP or a suspend of the machine."""

import threading
import time

_HEARTBEAT_SECONDS = 0.25
_MIN_PAUSE_SECONDS = 1.0


class PauseDetector:
    """Uses the wall clock, since the monotonic clock stops during a suspend."""

    def __init__(self) -> None:
        self._last_heartbeat = time.time()
        self._resumed_at = float("-inf")
        # A thread keeps running while the event loop is merely busy.
        threading.Thread(target=self._send_heartbeats, name="pause detector", daemon=True).start()

    def was_paused_since(self, timestamp: float) -> bool:
        self._record_heartbeat()  # After a pause, the caller may run before the thread does.
        return self._resumed_at > timestamp

    def _send_heartbeats(self) -> None:
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            self._record_heartbeat()

    def _record_heartbeat(self) -> None:
        now = time.time()
        if now - self._last_heartbeat > _HEARTBEAT_SECONDS + _MIN_PAUSE_SECONDS:
            self._resumed_at = now
        self._last_heartbeat = now
