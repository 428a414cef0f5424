"""An AIMD concurrency limit for one endpoint, driven by rate limits, timeouts and latency. Time is a parameter."""

from bisect import insort
from dataclasses import dataclass, field

INITIAL_CONCURRENCY = 32
MAX_CONCURRENCY = 256
_COOLDOWN_SECONDS = 8
"""The time after a decrease during which the limit does not increase."""
_FAST_RESPONSE_SECONDS = 1
_FAST_RESPONSE_GROWTH_FACTOR = 6
"""Until the first decrease, fast responses raise the limit faster: even a backlog of them drains quickly."""
_SAMPLE_SIZE = 32
_LATENCY_FLOOR_SECONDS = 0.25
"""Latency below this reflects the load on this process more than the load on the endpoint."""
_MIN_LATENCY_LIMIT = 4
"""Rising latency alone never lowers the limit below this."""


@dataclass(slots=True)
class LatencySample:
    """The latencies of up to `_SAMPLE_SIZE` consecutively started calls."""

    decrease_count: int
    """The limit's `decrease_count` when the sample began."""
    started_count: int = 0
    last_started_at: float = 0
    in_flight_count: int = 0
    """Calls in flight when the last call of the sample started."""
    latencies: list[float] = field(default_factory=list)
    """In ascending order."""
    is_evaluated: bool = False

    def get_median(self, now: float) -> float | None:
        """Return None until each unfinished call has exceeded the median: the first to finish may not be fastest."""
        if self.started_count < _SAMPLE_SIZE or len(self.latencies) < _SAMPLE_SIZE // 2:
            return None
        median = self.latencies[_SAMPLE_SIZE // 2 - 1]
        is_final = len(self.latencies) == _SAMPLE_SIZE or now >= self.last_started_at + median
        return median if is_final else None


@dataclass(slots=True)
class Permit:
    """One call in flight, with the limit's counters at its start."""

    sample: LatencySample
    decrease_count: int
    success_count: int


class AdaptiveLimit:
    def __init__(self) -> None:
        self.value: float = INITIAL_CONCURRENCY
        self.in_flight_count = 0
        self.paused_until = 0.0
        self._increment: float = INITIAL_CONCURRENCY
        """Added over the next `value` successful calls. It doubles with each such window without a decrease."""
        self._cooldown_until = 0.0
        self._has_grown_since_decrease = True
        self._decrease_count = 0
        self._success_count = 0
        self._normal_latency: float | None = None
        self._latency_before_decrease: float | None = None
        self._sample = LatencySample(decrease_count=0)

    def get_concurrency(self, configured_limit: int | None) -> int:
        """Return the number of calls allowed at once. `configured_limit` is both the initial value and the maximum."""
        if configured_limit and not self._decrease_count:
            self.value = max(self.value, configured_limit)
        return int(min(self.value, configured_limit or MAX_CONCURRENCY))

    def start_call(self, now: float) -> Permit:
        if self._sample.started_count == _SAMPLE_SIZE:
            self._sample = LatencySample(self._decrease_count)
        self.in_flight_count += 1
        self._sample.started_count += 1
        self._sample.in_flight_count = self.in_flight_count
        self._sample.last_started_at = now
        return Permit(self._sample, self._decrease_count, self._success_count)

    def finish_call(self) -> None:
        self.in_flight_count -= 1

    def record_success(self, permit: Permit, seconds: float, now: float) -> None:
        self._success_count += 1
        is_saturated = self.in_flight_count >= int(self.value)
        if is_saturated and self.value < MAX_CONCURRENCY and now >= self._cooldown_until:
            self._increase_limit(seconds)
        sample = permit.sample
        insort(sample.latencies, seconds)
        if not sample.is_evaluated and (median := sample.get_median(now)) is not None:
            sample.is_evaluated = True
            self._evaluate_latency(max(median, _LATENCY_FLOOR_SECONDS), sample, now)

    def record_rate_limit(self, permit: Permit, retry_delay: float, now: float) -> None:
        """Decrease the limit by one, so that a burst of 429s leaves it at the number of calls that were accepted."""
        was_decrease_ineffective = permit.decrease_count == self._decrease_count and not self._has_grown_since_decrease
        if was_decrease_ineffective or self.in_flight_count == 1:
            self.paused_until = max(self.paused_until, now + retry_delay)
        overlapping_count = self.in_flight_count + self._success_count - permit.success_count
        self._decrease_limit(min(int(self.value), overlapping_count) - 1, now + retry_delay)

    def record_timeout(self, permit: Permit, now: float) -> None:
        # Concurrent timeouts count as one signal. One slow call among many fast ones does not indicate overload.
        # Neither does an endpoint that answers no call: with a lower limit, the calls would only take longer to fail.
        successes_since_start = self._success_count - permit.success_count
        if permit.decrease_count == self._decrease_count and 0 < successes_since_start < 2 * self.value:
            self._decrease_limit(self.value / 2, now)

    def _evaluate_latency(self, median: float, sample: LatencySample, now: float) -> None:
        if sample.decrease_count != self._decrease_count:
            return
        normal_latency = self._normal_latency or median
        previous_median, self._latency_before_decrease = self._latency_before_decrease, None
        if previous_median and median > 0.85 * previous_median:
            normal_latency = median  # The decrease did not reduce latency, so the workload itself has changed.
        elif median > 2 * normal_latency and self.value > _MIN_LATENCY_LIMIT:
            self._decrease_limit(max(min(self.value, sample.in_flight_count) * 0.7, _MIN_LATENCY_LIMIT), now)
            self._latency_before_decrease = median
        self._normal_latency = normal_latency + min(0, median - normal_latency) * 0.3

    def _increase_limit(self, latency: float) -> None:
        step = self._increment / self.value
        if latency < _FAST_RESPONSE_SECONDS and not self._decrease_count:
            step *= _FAST_RESPONSE_GROWTH_FACTOR
        if int(self.value + step) > int(self.value):
            self._has_grown_since_decrease = True
        self._increment = min(self._increment * (1 + 1 / self.value), self.value + step)
        self.value += step

    def _decrease_limit(self, value: float, cooldown_start: float) -> None:
        self.value = max(1, value)
        self._decrease_count += 1
        self._increment = 1
        self._has_grown_since_decrease = False
        self._cooldown_until = cooldown_start + _COOLDOWN_SECONDS
