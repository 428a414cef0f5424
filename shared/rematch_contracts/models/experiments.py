"""An Experiment's plan: the catalogue entries that it pins, and the work that it requires."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from rematch_contracts.base import Hash, Model, compute_fingerprint
from rematch_contracts.models.catalogue import Dataset, Evaluator, PipelineVersion, VersionedReference
from rematch_contracts.models.clusters import Clustering
from rematch_contracts.models.conversations import ReplayMode
from rematch_contracts.models.credentials import RunCredentials
from rematch_contracts.models.gates import Gate
from rematch_contracts.models.snapshots import GitRevision
from rematch_contracts.work import Guide

Role = Literal["candidate", "baseline"]
ROLES: tuple[Role, Role] = ("candidate", "baseline")
ExperimentKind = Literal["experiment", "suite", "replay", "trial", "run"]
"""Every kind except `experiment` has only a Candidate."""
StopReason = Literal["gates", "budget"]


class SidePlan(Model):
    """The plan of one side. A conversation's result index is execution index * repetitions + repetition."""

    pipeline: PipelineVersion | None = None
    """None for the recorded conversations."""
    source: str = ""
    """The replay config hash, which is the prefix of its conversations' ids."""
    repetitions: int
    conversations: int
    reused: int
    to_replay: int
    oldest_reused: datetime | None = None
    newest_reused: datetime | None = None
    longer_recordings: int = 0
    """The number of multi-turn recordings of which only the first turn is scored."""
    evaluations: int = 0
    evaluations_reused: int = 0
    estimated_cost: float | None = None
    """In USD, for replays and judges. None if there are no past costs to estimate from."""
    changed_files: list[str] = Field(default_factory=list)
    """Files of the version's snapshot that differed on the caller's disk."""


class Plan(Model):
    kind: ExperimentKind = "experiment"
    name: str
    dataset: Dataset
    metric_group: VersionedReference | None = None
    evaluators: list[Evaluator] = Field(default_factory=list)
    mode: ReplayMode
    mode_is_default: bool = False
    """True if the command that started it specified no mode."""
    recorded_turns: int = 0
    """User turns in the Dataset. 0 in a plan that version 0.1 stored."""
    multi_turn_cases: int = 0
    """Test cases with more than one user turn."""
    multi_turn_tags: list[str] = Field(default_factory=list)
    """The tags named by gates for which most test cases have more than one user turn."""
    guide: Guide | None = None
    judged: list[str] = Field(default_factory=list)
    """For a run: the pipelines that its sessions came from."""
    questions: Hash | None = None
    """For a run: a hash of its sessions' first requests."""
    fresh: bool = False
    gates: list[Gate] = Field(default_factory=list)
    stop_early: bool = False
    max_cost: float | None = None
    local: Hash | None = None
    project: str | None = None
    """The project directory that it was started for."""
    credentials: RunCredentials | None = None
    sides: dict[Role, SidePlan] = Field(default_factory=dict)
    revision: GitRevision | None = None
    clustering: Clustering | None = None
    """None for a run with one side, and in plans that version 0.1 stored."""

    @property
    def requires_explicit_mode(self) -> bool:
        """True if the default mode replays only part of most recordings, in which case no gate may pass."""
        return self.mode_is_default and (
            2 * self.multi_turn_cases > self.dataset.test_cases
            or bool(self.multi_turn_tags)
            or any(2 * side.longer_recordings > side.conversations for side in self.sides.values())
        )

    @property
    def cluster_ids(self) -> Hash | None:
        return self.clustering.ids if self.clustering else None

    @property
    def ordered_dataset(self) -> Dataset:
        """The Dataset with the version that keys this plan's execution order, which differs for each clustering."""
        if self.cluster_ids is None:
            return self.dataset
        return self.dataset.model_copy(update={"version": compute_fingerprint(self.dataset.version, self.cluster_ids)})

    def get_evaluators_by_version(self) -> dict[Hash, Evaluator]:
        """Return one Evaluator per version, since a definition with two names is evaluated once."""
        return {evaluator.version: evaluator for evaluator in self.evaluators}
