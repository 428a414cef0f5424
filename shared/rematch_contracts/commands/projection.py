"""Messages that the results projection sends to the coordinator."""

from pydantic import Field

from rematch_contracts.base import Hash, Model
from rematch_contracts.commands.experiments import ExperimentCommand


class SupplySummaryBrief(ExperimentCommand):
    """Supplies the summary input for `SummaryRequested`. Sent by the projection, since only it has the results."""

    summary: int
    brief: Hash
    """The content hash of the summary input."""


class ReportLook(ExperimentCommand):
    """Reports an interim analysis: whether the first `test_cases` test cases decide every gate. Sent by the projection,
    since only it has the results."""

    round: int
    """The analysis epoch. It increases when results are invalidated."""
    test_cases: int
    settled: bool


class CatchUp(Model):
    """The projection's request to republish the events that it is missing. It changes no state, so it has no
    outcome."""

    positions: dict[str, int]
    """The last applied event number, by workspace. A missing workspace is at 0."""
    up_to_date: list[str] = Field(default_factory=list)
    """Workspaces whose events are already arriving, and need no republishing."""
