"""Requests to the guide service, and their results."""

from typing import Literal

from rematch_contracts.base import Hash, Model
from rematch_contracts.work.base import WorkRequest


class Guide(Model):
    workspace: str
    pipeline: str
    version: str
    definition: Hash
    lane: Hash
    """The concurrency key of the guide's endpoint."""
    timeout: float
    max_follow_ups: int
    secret_version: str | None = None
    """Set only in a request."""


class GuideRequest(WorkRequest):
    guide: Guide
    question: Hash
    """A `GuideQuestion`, in the content store of the replay's workspace."""
    replay_cost: float = 0
    """The replay's cost in USD before this request."""


class GuideQuestion(Model):
    conversation: list[dict[str, str]]
    source_user_messages: list[str]


class GuideAnswer(Model):
    id: str
    decision: Literal["APPROVE", "END"] | None = None
    """None if the guide failed."""
    text: Hash
    """The approval's message, the reason for the end, or the error."""
    misconfigured: bool | None = None
    cost: float | None = None
    replay_cost: float = 0
    """The request's `replay_cost`, from which the total of a replay that was cancelled meanwhile follows."""


class AskGuide(Model):
    requests: list[GuideRequest]


class GuideAnswered(Model):
    results: list[GuideAnswer]
