"""Waiting for, reading and cancelling a started Experiment."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from rematch.client import Client
from rematch.output import progress
from rematch.result import Result
from rematch_contracts.commands import CancelExperiment
from rematch_contracts.http.views import ExperimentView
from rematch_contracts.models.experiments import Plan


@dataclass(frozen=True)
class Run:
    """A handle of a started Experiment, which continues after this process exits."""

    client: Client = field(repr=False)
    id: str
    plan: Plan | None = field(default=None, repr=False)
    """None if `start` re-attached to an unfinished Experiment."""

    def watch(self, *, quiet: bool = False) -> Iterator[ExperimentView]:
        """Yield progress until the end, and show it on standard error. `quiet` omits periodic counts from a log."""
        return progress.watch_progress(self.client, self.id, is_quiet=quiet)

    def wait(self, *, quiet: bool = False) -> ExperimentView:
        """Block until the Experiment ends, and return its final state."""
        return deque(self.watch(quiet=quiet), maxlen=1)[0]

    def result(self) -> Result:
        """Return the results so far."""
        return Result.of(self.id, self.client)

    def cancel(self) -> None:
        """Stop new calls. Completed replays and scores are kept."""
        self.client.send(CancelExperiment(experiment=self.id))
