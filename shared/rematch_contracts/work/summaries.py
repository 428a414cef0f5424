"""Requests for AI Summaries, and their results."""

from rematch_contracts.base import Hash, Model
from rematch_contracts.work.base import WorkRequest

SUMMARY_PREFIX = "summary-"
"""The prefix of a summary request's id."""


class SummaryRequest(WorkRequest):
    experiment: str
    summary: int
    model: Hash
    brief: Hash
    """The content hash of a `SummaryInput`."""


class SummaryInput(Model):
    """The complete input of the AI Summary's model."""

    figures: str
    excerpts: str
    links: dict[str, str]
    """The API path of each test case in the text, by its id."""


class WriteSummaries(Model):
    requests: list[SummaryRequest]


class SummaryDone(Model):
    experiment: str
    summary: int
    text: Hash
    """The content hash of the summary, or of the error message if `failed`."""
    failed: bool = False
    cost: float | None = None
