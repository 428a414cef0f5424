"""The value that a scheduling rule returns."""

from dataclasses import dataclass, field

from rematch_contracts.events import Event
from rematch_contracts.work import WorkRequest

ExperimentRequest = tuple[str, WorkRequest]
"""The id of an Experiment, and a request that is sent on its behalf."""


@dataclass(slots=True)
class Decision:
    """Events to append to the log, and the messages to send to workers in the same transaction."""

    events: list[Event] = field(default_factory=list)
    requests: list[ExperimentRequest] = field(default_factory=list)
    cancelled_replay_ids: list[str] = field(default_factory=list)
    cancelled_score_ids: list[str] = field(default_factory=list)

    def extend(self, other: "Decision") -> None:
        """Append `other`, and drop the unsent requests that it cancels."""
        self.events += other.events
        self.requests += other.requests
        self.cancelled_replay_ids += other.cancelled_replay_ids
        self.cancelled_score_ids += other.cancelled_score_ids
        if cancelled_ids := {*other.cancelled_replay_ids, *other.cancelled_score_ids}:
            self.requests = [entry for entry in self.requests if entry[1].id not in cancelled_ids]
