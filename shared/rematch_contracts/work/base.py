"""Base classes of requests, and the messages that all workers share."""

from datetime import datetime

from rematch_contracts.base import Hash, Model
from rematch_contracts.models.conversations import ReplayMode

RATE_LIMIT = "a rate limit"
"""The only `LaneWaiting.reason` that throttles a concurrency key in every workspace. The value is stored in the event
log and compared on reading: do not reword it."""


class WorkRequest(Model):
    id: str
    lane: Hash
    """The concurrency key."""
    rank: int = 0
    """The test case's execution index."""
    exclusive: list[Hash] | None = None
    """Mutual exclusion keys: jobs that share one never run concurrently."""


class CaseRequest(WorkRequest):
    test_case: Hash
    mode: ReplayMode
    local: Hash | None = None
    secret_version: str | None = None
    """The version of the pipeline's or the judge's secret."""


class Withdraw(Model):
    """Cancels jobs whose results are no longer needed. A call in flight still finishes and is reported.

    A later request with the same id resumes a job that has no result.
    """

    ids: list[str]


class LaneWaiting(Model):
    """Calls with the concurrency key `lane` are throttled until `until`."""

    lane: Hash
    reason: str
    until: datetime
