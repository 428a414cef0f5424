"""Measures stalls: time in which this process had work to do, but no CPU. It may run in the user's own interpreter.

A thread's run-queue delay would miss most of it, since the other threads wait for the GIL or the event loop meanwhile.
Standard library only.
"""

import threading
import time
from typing import NamedTuple

PROBE_SECONDS = 0.01
_MAX_SAMPLE_AGE_SECONDS = 2 * PROBE_SECONDS
"""Readings reuse a sample up to this age, since reading the CPU clock is a system call."""
_MIN_WORK_SECONDS = 0.0002
"""With less CPU time than this in the other threads, the process was idle and only the probe was delayed."""


class _Sample(NamedTuple):
    timestamp: float
    cpu_seconds: float
    stall_seconds: float


class StallMeter:
    """A context manager, which any number of threads and tasks may be inside at once. It measures while one is.

    A probe thread sleeps repeatedly. A stall is the part of its lateness that the process's CPU time does not explain.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_probing = False
        self._probe_requested = threading.Semaphore(0)
        self._thread: threading.Thread | None = None
        self._caller_count = 0
        self._sample = self._reading = _Sample(0, 0, 0)

    def __enter__(self) -> None:
        with self._lock:
            self._caller_count += 1
            if not self._is_probing:
                self._is_probing = True
                self._sample = _Sample(time.perf_counter(), time.process_time(), self._sample.stall_seconds)
                self._start_probe()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._caller_count -= 1

    def read_seconds(self) -> float:
        """Return the cumulative stall time. Only a difference between two readings in one `with` block is valid."""
        sample = max(self._sample, self._reading)
        if time.perf_counter() - sample.timestamp > _MAX_SAMPLE_AGE_SECONDS:
            sample = self._reading = self._take_sample()
        return sample.stall_seconds

    def _take_sample(self) -> _Sample:
        previous = self._sample
        timestamp, cpu_seconds = time.perf_counter(), time.process_time()
        expected_seconds = max(PROBE_SECONDS, cpu_seconds - previous.cpu_seconds)
        stall_seconds = max(0.0, timestamp - previous.timestamp - expected_seconds)
        return _Sample(timestamp, cpu_seconds, previous.stall_seconds + stall_seconds)

    def _start_probe(self) -> None:
        self._probe_requested.release()
        if self._thread is None:
            self._thread = threading.Thread(target=self._run_probe, name="stall meter", daemon=True)
            self._thread.start()

    def _run_probe(self) -> None:
        while True:
            self._probe_requested.acquire()
            while self._probe_once():
                pass

    def _probe_once(self) -> bool:
        initial_cpu_seconds = time.thread_time()
        time.sleep(PROBE_SECONDS)
        return self._record_interval(time.thread_time() - initial_cpu_seconds)

    def _record_interval(self, probe_cpu_seconds: float) -> bool:
        """Return False if no caller is left."""
        previous, sample = self._sample, self._take_sample()
        work_seconds = sample.cpu_seconds - previous.cpu_seconds - probe_cpu_seconds
        if work_seconds < _MIN_WORK_SECONDS:
            sample = sample._replace(stall_seconds=previous.stall_seconds)
        self._sample = sample
        with self._lock:
            self._is_probing = self._caller_count > 0
            return self._is_probing


stall_meter = StallMeter()
