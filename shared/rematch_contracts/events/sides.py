"""Events of one side of an Experiment, and of work that no side references any more."""

from typing import Annotated

from pydantic import Field

from rematch_contracts.base import AliasedModel, Hash, Model
from rematch_contracts.events.base import Event
from rematch_contracts.events.experiments import ExperimentEvent
from rematch_contracts.models.experiments import Role, SidePlan
from rematch_contracts.work import ReplayResult, Score, ScoreResult


class SideEvent(ExperimentEvent):
    role: Role


class ConversationsClaimed(SideEvent, AliasedModel):
    """The side references these conversations, whether they are complete, being replayed or not yet started."""

    conversations: dict[int, str]
    """Conversation ids by result index."""
    with_scripts: list[str] = Field(default_factory=list)
    """The conversations whose test case has a script."""
    next_rank: int
    """The execution index of the next test case to dispatch."""
    from_queue: int = 0
    """The number of items consumed from the side's retry queue."""
    is_throttled: Annotated[bool, Field(alias="held")] = False
    """True if the side is throttled: the next test case needs a paid call, which must wait for the gates or the
    budget."""


class RecordedConversation(Model):
    slot: int
    """The result index."""
    reused: bool = False
    result: ReplayResult
    charged_cost: float | None = None
    """The part of the cost that was charged earlier: after a cancel, or to the other side."""


class ConversationsRecorded(SideEvent):
    """Replays of the side succeeded or failed, or existing conversations were reused."""

    conversations: list[RecordedConversation]


class PendingScores(Model):
    conversations: list[str]
    attempt: int
    evaluators: list[Hash]


class ScoresAwaited(SideEvent):
    """The side waits for these evaluations."""

    awaited: list[PendingScores]
    """In order of attempt."""


class RecordedScores(Model):
    slot: int
    """The result index."""
    conversation: str
    attempt: int | None = None
    """None if the scores are reused."""
    scores: dict[Hash, Score]
    charged_cost: float | None = None
    """The part of the cost that was charged earlier: after a cancel, or to the other side."""


class ScoresRecorded(SideEvent):
    """Values and errors were recorded for the side's conversations."""

    results: list[RecordedScores]


class ScoresRedacted(SideEvent):
    """An erasure removed text from these conversations' scores. Their earlier events were rewritten to match."""

    conversations: dict[int, str]
    """Conversation ids by result index."""
    declared_labels: dict[Hash, list[str]]
    """By Evaluator version. These labels are retained, and any other becomes `(erased)`."""
    metric_keys: list[Hash]
    """Hashes of the removed Metric keys, which only erased conversations had."""


class SideStopped(SideEvent):
    """The side releases its references to these conversations, and dispatches no more."""

    reason: str
    detail: Hash | None = None
    conversations: list[str]


class SideChanged(SideEvent):
    """The side restarts with this plan."""

    plan: SidePlan


class SideReopened(SideEvent):
    """Part of the side's work will be rerun. The counts cover the results that remain valid."""

    failed: int
    evaluations: int
    failed_evaluations: int
    failed_in_code: int
    replays_again: bool = False


class QueuedReplay(AliasedModel):
    rank: int
    """The test case's execution index."""
    slots: list[int]
    """The result indexes to replay."""
    excluded_conversations: Annotated[list[str], Field(alias="taken")]
    """The conversations that the test case's other repetitions reference."""
    cancelled_conversations: dict[int, str] | None = None
    """The conversations to resume, by result index."""


class QueuedEvaluation(Model):
    slot: int
    """The result index."""
    conversation: str
    evaluators: list[Hash]


class WorkQueued(SideEvent):
    """Each entry was added to the side's retry queue, and is dispatched when the side has capacity."""

    replays: list[QueuedReplay] = Field(default_factory=list)
    scores: list[QueuedEvaluation] = Field(default_factory=list)
    fresh: bool = False


class Charge(Model):
    conversation: str
    attempt: int
    """The score attempt, or 0 for the replay."""
    cost: float


class CancelledWorkCharged(ExperimentEvent):
    """Work that the Experiment was the last to release made paid calls, whose cost is added to what it has spent."""

    charges: list[Charge]


class UnclaimedWorkRecorded(Event):
    """Calls finished after their last reference was released. They were paid for, so they are stored for reuse."""

    replays: list[ReplayResult]
    scores: list[ScoreResult]
