"""Events of model and pipeline endpoints."""

from datetime import datetime

from rematch_contracts.base import Hash
from rematch_contracts.events.base import Event


class EndpointWaiting(Event):
    """Calls to an endpoint are throttled, for example by a rate limit."""

    lane: Hash
    """The concurrency key."""
    reason: str
    until: datetime
