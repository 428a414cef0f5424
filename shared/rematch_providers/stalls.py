"""Measures the stalls of a service's event loop."""

import asyncio

from rematch_runtime.sandbox.rematch_stalls import PROBE_SECONDS, StallMeter


class EventLoopStallMeter(StallMeter):
    """Probes with a timer. A thread would take the GIL from a busy loop a hundred times a second."""

    def _start_probe(self) -> None:
        asyncio.get_running_loop().call_later(PROBE_SECONDS, self._handle_timer)

    def _handle_timer(self) -> None:
        if self._record_interval(probe_cpu_seconds=0):
            self._start_probe()


stall_meter = EventLoopStallMeter()
