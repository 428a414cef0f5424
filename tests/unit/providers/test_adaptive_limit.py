"""The adaptive limit, against simulated endpoints on a simulated clock."""

import heapq
import itertools
import random
from typing import NamedTuple

import pytest

from rematch_providers.adaptive_limit import INITIAL_CONCURRENCY, MAX_CONCURRENCY, AdaptiveLimit


class Simulation(NamedTuple):
    finished_at: float
    rate_limited_count: int
    limit: AdaptiveLimit


def simulate_calls(call_count, get_latency, capacity=10**6, configured_limit=None, limit=None, now=0.0):
    """`get_latency(in_flight_count)` returns a call's duration. The endpoint rate-limits calls beyond `capacity`."""
    limit = limit or AdaptiveLimit()
    ready_count, accepted_count, rate_limited_count = call_count, 0, 0
    events, sequence = [], itertools.count()
    while ready_count or events:
        while (
            ready_count
            and now >= limit.paused_until
            and limit.in_flight_count < limit.get_concurrency(configured_limit)
        ):
            ready_count -= 1
            seconds = None
            if accepted_count < capacity:
                accepted_count += 1
                seconds = get_latency(accepted_count)
            heapq.heappush(events, (now + (seconds or 0.001), next(sequence), limit.start_call(now), seconds))
        if not events:
            now = limit.paused_until
            continue
        now, _, permit, seconds = heapq.heappop(events)
        if permit is None:  # A retry delay has elapsed.
            ready_count += 1
            continue
        if seconds is None:
            rate_limited_count += 1
            limit.record_rate_limit(permit, 1, now)
            heapq.heappush(events, (now + 1, next(sequence), None, None))
        else:
            accepted_count -= 1
            limit.record_success(permit, seconds, now)
        limit.finish_call()
    return Simulation(now, rate_limited_count, limit)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("capacity", [1, 4, 16, 100])
def test_the_limit_converges_to_the_capacity_with_a_low_rate_of_429s(capacity, seed):
    rng, call_count = random.Random(seed), 100 * capacity

    simulation = simulate_calls(call_count, lambda _: rng.uniform(0.25, 0.75), capacity)

    assert simulation.finished_at < 1.3 * call_count / capacity * 0.5
    assert simulation.rate_limited_count < INITIAL_CONCURRENCY + call_count / 10


@pytest.mark.parametrize("seed", range(5))
def test_the_limit_grows_despite_noisy_latency(seed):
    rng = random.Random(seed)

    assert simulate_calls(5000, lambda _: rng.lognormvariate(0, 0.5)).limit.value > MAX_CONCURRENCY / 2


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("configured_limit", [None, 8, 64])
def test_consecutive_runs_do_not_decrease_the_limit(configured_limit, seed):
    rng, limit, now = random.Random(seed), AdaptiveLimit(), 0

    for _ in range(7):
        now = simulate_calls(
            300, lambda _: 0.5 * rng.lognormvariate(0, 0.5), configured_limit=configured_limit, limit=limit, now=now + 1
        ).finished_at
        assert limit.get_concurrency(configured_limit) >= (configured_limit or 2 * INITIAL_CONCURRENCY)


def test_the_limit_stops_growing_when_latency_rises_with_concurrency():
    assert simulate_calls(3000, lambda in_flight_count: max(1, in_flight_count / 8)).limit.value < MAX_CONCURRENCY / 2


def test_the_limit_recovers_after_a_load_independent_latency_increase():
    call_counter = itertools.count()

    assert simulate_calls(12_000, lambda _: 1 if next(call_counter) < 500 else 5).limit.value > MAX_CONCURRENCY / 2


def test_a_configured_limit_is_both_the_initial_value_and_the_maximum():
    assert (
        simulate_calls(
            640, lambda in_flight_count: 1 if in_flight_count <= 64 else 1000, configured_limit=64
        ).finished_at
        == 10
    )


def test_concurrent_timeouts_halve_the_limit_once_and_a_429_on_the_only_call_pauses_it():
    limit = AdaptiveLimit()
    permits = [limit.start_call(0) for _ in range(INITIAL_CONCURRENCY)]
    limit.record_timeout(permits[0], 0)
    assert limit.value == INITIAL_CONCURRENCY
    limit.finish_call()
    limit.record_success(permits[1], 1, 0)
    for permit in permits[1:]:
        limit.record_timeout(permit, 0)
        limit.finish_call()
    assert limit.value == INITIAL_CONCURRENCY / 2

    limit.record_rate_limit(limit.start_call(0), 30, now=100)
    assert limit.paused_until == 130
