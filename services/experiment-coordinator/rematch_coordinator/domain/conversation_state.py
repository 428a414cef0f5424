"""The state of a conversation, which Experiments share. An alias is a field's name in stored rows."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, TypeAdapter

from rematch_contracts.base import Hash, compute_fingerprint
from rematch_contracts.events import SideEvent
from rematch_contracts.models.catalogue import PipelineVersion
from rematch_contracts.models.conversations import ReplayMode
from rematch_contracts.models.experiments import Role
from rematch_contracts.work import Guide, ReplayResult, Score

NOT_REQUESTED = 0
"""The attempt number of a pending score that no request covers yet."""


def compute_replay_config_hash(
    workspace: str, pipeline: PipelineVersion | None, mode: ReplayMode, guide: Guide | None = None
) -> str:
    """Hash everything that affects a conversation, except its test case."""
    identity = None
    guide_identity: list[str | int] = []
    if pipeline:
        # Includes the config hash, since a trial's inline version does not reserve its name.
        identity = [pipeline.name, pipeline.version, pipeline.shape]
        if pipeline.origin:
            identity.append(pipeline.origin)
        if guide:
            guide_identity = [guide.workspace, guide.pipeline, guide.version, guide.max_follow_ups]
    return compute_fingerprint(workspace, identity, mode, *guide_identity)[:16]


def split_conversation_id(conversation_id: str) -> tuple[str, int]:
    """Return the reuse key, `<replay config hash>-<test case hash>`, and the ordinal. A recording has ordinal 0."""
    reuse_key, _, ordinal = conversation_id.rpartition("-")
    return reuse_key, int(ordinal)


@dataclass(slots=True)
class ConversationReference:
    """A side's reference to a conversation whose replay or scores it waits for."""

    experiment: str
    role: Role
    result_index: Annotated[int, Field(alias="slot")]
    pending_scores: Annotated[dict[Hash, int], Field(alias="awaits")] = field(default_factory=dict)
    """The attempt whose score the side will record, by Evaluator version. Empty until the conversation has a result."""


@dataclass(slots=True)
class CancelledWork:
    """A replay or a judge's score attempt whose last reference was released before it had a result."""

    experiment: str
    """The Experiment that released it last, which pays for its late calls."""
    evaluator: Hash | None = None
    """The judge's version, or None for a replay."""
    charged_cost: float = 0


@dataclass(slots=True)
class ConversationState:
    """A dataclass, since a pydantic model is several times slower to construct and to change."""

    id: str
    has_scripts: bool = False
    result: ReplayResult | None = None
    references: Annotated[list[ConversationReference], Field(alias="claims")] = field(default_factory=list)
    scores: dict[Hash, Score] = field(default_factory=dict)
    """The reusable scores, by Evaluator version."""
    is_erased: Annotated[bool, Field(alias="erased")] = False
    attempt_count: Annotated[int, Field(alias="attempts")] = 0
    """The number of score requests so far."""
    pending_attempts: Annotated[list[int], Field(alias="unanswered")] = field(default_factory=list)
    """The score requests that have no result yet."""
    cancelled_work: dict[int, CancelledWork] | None = None
    """By score attempt, or `REPLAY_ATTEMPT`. An entry is removed when a side records the work's result."""

    @property
    def is_reusable(self) -> bool:
        """True if the replay succeeded and is not erased, or is in flight for some side."""
        if self.result:
            return not (self.result.error or self.is_erased)
        return bool(self.references)

    @property
    def has_diverged(self) -> bool:
        return self.result is not None and self.result.ending == "diverged"

    @property
    def is_resumable(self) -> bool:
        """True if the replay was cancelled and has no result. One with scripts ends with a cleanup instead."""
        return not (self.result or self.references or self.has_scripts or self.is_erased)

    def get_cancelled_work(self, attempt: int) -> CancelledWork | None:
        return self.cancelled_work.get(attempt) if self.cancelled_work else None

    def get_charged_cost(self, attempt: int) -> float:
        work = self.get_cancelled_work(attempt)
        return work.charged_cost if work else 0

    def add_cancelled_work(self, attempt: int, experiment_id: str, evaluator: Hash | None = None) -> None:
        work = CancelledWork(experiment_id, evaluator, self.get_charged_cost(attempt))
        self.cancelled_work = (self.cancelled_work or {}) | {attempt: work}

    def remove_cancelled_work(self, attempt: int) -> None:
        if self.cancelled_work:
            self.cancelled_work.pop(attempt, None)

    def find_resumable_attempts(self, experiment_id: str) -> dict[Hash, int]:
        """Return the score attempts without a result that the Experiment cancelled, by Evaluator version."""
        return {
            work.evaluator: attempt
            for attempt, work in (self.cancelled_work or {}).items()
            if work.evaluator and work.experiment == experiment_id and attempt in self.pending_attempts
        }

    def get_reference(self, event: SideEvent) -> ConversationReference:
        """Return the reference of the side of `event`. Raise `LookupError` if that side has none."""
        for reference in self.references:
            if reference.role == event.role and reference.experiment == event.experiment:
                return reference
        raise LookupError(f"The {event.role} of Experiment {event.experiment} has no reference to {self.id}")

    def complete_attempt(self, attempt: int | None, scores: dict[Hash, Score]) -> bool:
        """If `attempt` is pending, store the successful `scores` for reuse and return True."""
        if attempt not in self.pending_attempts:
            return False
        self.pending_attempts.remove(attempt)
        self.scores.update((version, score) for version, score in scores.items() if not score.failed)
        return True


_ADAPTER = TypeAdapter(ConversationState)
parse_conversation = _ADAPTER.validate_json


def serialize_conversation(conversation: ConversationState) -> bytes:
    return _ADAPTER.dump_json(conversation, exclude_none=True, by_alias=True)
