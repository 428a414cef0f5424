import pytest

from rematch_runtime.jobs.leases import DatabaseHeartbeat


@pytest.mark.parametrize(
    ("heartbeat_times", "now", "expected"),
    [
        ([], 0, False),
        (range(10), 9.5, True),
        (range(10), 20, False),  # The process has just resumed.
        ([*range(10), 20, 21], 21.5, False),  # Other workers have not had time to renew.
        ([*range(10), *range(20, 24)], 23.5, True),
        ([*range(10), 12], 12.5, True),  # No live worker's lease expires in so short a gap.
    ],
)
def test_a_worker_takes_over_expired_leases_only_after_the_grace_period(heartbeat_times, now, expected):
    heartbeat = DatabaseHeartbeat()
    for heartbeat_time in heartbeat_times:
        heartbeat.record(heartbeat_time)

    assert heartbeat.can_take_over(now) == expected
