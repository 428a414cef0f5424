from types import SimpleNamespace

import asyncpg
import pytest

from rematch_runtime import loops


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, delays=[])

    async def advance_clock(seconds):
        clock.now += seconds
        clock.delays.append(seconds)

    monkeypatch.setattr(loops, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(loops, "asyncio", SimpleNamespace(sleep=advance_clock))
    return clock


async def retry_until(clock, outage_seconds):
    async def connect_to_server():
        if clock.now < outage_seconds:
            raise ConnectionRefusedError
        return "done"

    return await loops.retry_on_outage("write", connect_to_server)


async def test_an_outage_is_logged_after_five_seconds_and_then_every_minute(clock, monkeypatch):
    warning_times = []
    monkeypatch.setattr(loops.log, "warning", lambda *_: warning_times.append(clock.now))

    assert await retry_until(clock, outage_seconds=150) == "done"
    assert warning_times == pytest.approx([5, 65, 125], abs=3.2)


async def test_retry_delays_have_jitter(clock):
    await retry_until(clock, outage_seconds=4)

    assert len(set(clock.delays)) > 1
    assert all(0.05 <= delay <= 0.151 for delay in clock.delays)


@pytest.mark.parametrize(("error_type", "expected_attempt_count"), [(asyncpg.QueryCanceledError, 3), (ValueError, 1)])
async def test_an_error_that_is_not_an_outage_is_raised(clock, error_type, expected_attempt_count):
    async def raise_error():
        raise error_type("failed")

    with pytest.raises(error_type):
        await loops.retry_on_outage("write", raise_error)
    assert len(clock.delays) + 1 == expected_attempt_count
