"""The response models of the HTTP API."""

from datetime import datetime
from typing import Generic, Literal, TypeVar

from pydantic import ConfigDict, Field

from rematch_contracts.base import Model
from rematch_contracts.events import Status
from rematch_contracts.models.catalogue import VersionedReference
from rematch_contracts.models.conversations import Conversation, RecordingSource, ReplayMode, TestCase
from rematch_contracts.models.experiments import ExperimentKind, Role, StopReason
from rematch_contracts.models.gates import Gate, Verdict
from rematch_contracts.models.snapshots import CodeSnapshot, GitRevision
from rematch_contracts.work import ReplayResult, ScoreDetails

T = TypeVar("T")


class View(Model):
    model_config = ConfigDict(extra="ignore")  # An older client must accept fields that the server adds.


class Page(View, Generic[T]):
    items: list[T]
    next_cursor: int | None = None
    """Pass it as `cursor` to get the next page. None on the last page."""
    total: int | None = None


class Problem(View):
    """An error response, as in RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str


class WorkspaceView(View):
    name: str
    description: str
    created_at: datetime


class EntryView(View):
    name: str
    version: str
    description: str
    current: bool
    created_at: datetime
    test_cases: int | None = None
    kind: str | None = None
    evaluators: list[VersionedReference] | None = None
    snapshot: CodeSnapshot | None = None
    shape: str | None = None
    """A pipeline version's config hash: equal for equal settings."""
    origin: str | None = None
    """For a Python version: equal for the entries that share their conversations."""
    project: str | None = None
    """The project directory that it belongs to. Absent if the whole workspace shares it."""


class SideView(View):
    status: Status
    pipeline: str | None
    """None for the recorded conversations."""
    version: str | None
    description: str
    conversations: int
    """The planned number of conversations."""
    reused: int
    to_replay: int
    replayed: int
    failed: int
    evaluations_due: int
    evaluations: int
    failed_evaluations: int
    failed_in_code: int
    """The failed evaluations that were caused by a fault in the Evaluator."""
    judge_cost: float | None
    guide_cost: float | None
    turns: int
    recorded_turns: int = 0
    """User turns in the test cases of its conversations, once for each repetition. Failed replays are left out."""
    played_turns: int = 0
    """How many of `recorded_turns` were replayed completely."""
    played_share: float | None = None
    """`played_turns` over `recorded_turns`. None without conversations, or if version 0.1 started the run."""
    approvals: int
    capped: int
    diverged: int
    cut_off: int
    """Conversations with a reply that the provider truncated, at a token limit or by a content filter."""
    failed_cleanups: int
    error: str | None
    """The reason that the side Failed, or else the error of its first failed replay."""
    waiting_for: str | None
    changed_files: list[str] = Field(default_factory=list)
    """The side ran from an older snapshot, and these files differed on disk."""


class StopSummary(View):
    """Why a Finished Experiment did not run every test case, and what that saved."""

    reason: StopReason
    replays_saved: int
    evaluations_saved: int
    cost_saved: float | None
    """An estimate based on the cost of the completed work."""


class ExperimentView(View):
    id: str
    kind: ExperimentKind
    name: str
    status: Status
    has_failures: bool
    """True if any replay or evaluation failed, regardless of the status."""
    dataset: str
    metric_group: str | None
    project: str | None = None
    """On the embedded stack, the project directory that started it."""
    mode: ReplayMode
    repetitions: int
    judged: list[str]
    test_cases: int
    created_at: datetime
    updated_at: datetime
    spent: float | None
    """USD for the priced calls of replays, judges and the guide, excluding reused results. None if calls were made and
    none had a price. Calls in flight at a stop or a cancel are added as they end."""
    max_cost: float | None
    stopped: StopSummary | None
    can_continue: bool
    """True if it was stopped, cancelled or failed before all of its test cases had run."""
    revision: GitRevision | None = None
    candidate: SideView
    baseline: SideView | None

    def get_sides(self) -> dict[Role, SideView]:
        if self.baseline is None:
            return {"candidate": self.candidate}
        return {"candidate": self.candidate, "baseline": self.baseline}


class ScoreCounts(View):
    """Aggregated values, and the number of results in each state."""

    mean: float | None = None
    labels: dict[str, int | float] | None = None
    scored: int = 0
    not_applicable: int = 0
    errored: int = 0
    not_scored: int = 0
    diverged: int = 0
    """Of `not_scored`, the conversations that diverged."""


class SideResult(ScoreCounts):
    shares: dict[str, float] | None = None
    test_cases: int = 0
    """The test cases that `mean` or `labels` cover: the paired ones, or while there are none, all of the side's."""
    errored_in_code: int = 0
    first_error: str | None = None
    run_to_run_spread: float | None = None
    """For labels, in the share of the most frequent one, from 0 to 1."""


MEASURED_APART = "measured_apart"


class SignificanceResult(View):
    standard_error: float | None = None
    interval: tuple[float, float] | None = None
    p_value: float | None = None
    """Before correction for the number of Metrics."""
    clear: bool = False
    """True if the change is significant after correction for the number of Metrics."""
    up: int = 0
    down: int = 0
    equal: int = 0
    method: str | None = None
    """`exact`, `saddlepoint` or `sequential`. `measured_apart` if Duration has no test, since drift may explain it."""
    too_few_cases: bool = False
    detectable: float | None = None
    missing_bounds: tuple[float, float] | None = None
    """The lowest and highest change that the missing results allow, within the known or else the observed range."""


class LabelChange(SignificanceResult):
    """The change in one label. Its significance fields are in share points."""

    label: str
    count: int | float
    percent: float | None
    share_points: float


class Change(SignificanceResult):
    absolute: float | None = None
    percent: float | None = None
    labels: list[LabelChange] | None = None
    """The labels that changed. With them, `detectable` is in share points of the most frequent label."""
    missing_bounds_by_label: dict[str, tuple[float, float]] | None = None
    """Like `missing_bounds`, in share points, including labels that did not change."""


class MetricResult(View):
    evaluator: str
    key: str
    name: str
    type: Literal["number", "label"] | None
    """None until there is a value."""
    paired: int
    candidate: SideResult
    baseline: SideResult
    change: Change | None
    lost: dict[Role, int] = Field(default_factory=dict)
    """Test cases that are missing on this side only, because of failed replays or evaluations."""
    other_labels: int = 0
    """Labels too rare to be listed."""
    clusters: int = 0
    """The clusters that the paired test cases belong to."""


class GateResult(View):
    gate: Gate
    name: str
    """A description of the gate."""
    metric: str | None = None
    """The full name of the Metric that it matched."""
    outcome: Verdict = "inconclusive"
    reason: str = ""
    paired: int = 0
    applicable: int = 0
    change: float | None = None
    """For a label, a share from 0 to 1, as are `interval` and `limit`."""
    interval: tuple[float, float] | None = None
    limit: float | None = None
    """The change that the gate still allows."""
    more_test_cases: int | None = None
    """The estimated number of additional test cases that would decide it, if the change stays the same."""


class Results(ExperimentView):
    verdict: Verdict | None
    """The worst of the gates' outcomes. None without gates."""
    gates: list[GateResult]
    compared: int
    """The test cases that `metrics` cover: all, or after a stop, the first ones in execution order."""
    metrics: list[MetricResult]
    measured_apart: bool
    """True if the sides were measured at different times, so that Duration has no interval or p-value."""
    clusters: int | None = None
    """The clusters that the compared test cases belong to. They are the unit of intervals, gates and stopping."""
    cluster_by: str | None = None
    """The metadata key that names the clusters. None where they are test cases with the same requests and inputs."""


class CaseMetric(View):
    evaluator: str
    key: str
    name: str
    candidate: ScoreCounts
    baseline: ScoreCounts
    change: float | None


class CaseRow(View):
    id: str
    tags: list[str]
    metrics: list[CaseMetric]


class ScoreView(ScoreDetails, View):
    evaluator: str
    values: dict[str, float | str]


class ConversationView(View):
    id: str
    reused: bool
    transcript: Conversation | None
    error: str | None
    scores: list[ScoreView]


class CaseDetail(CaseRow):
    session: str
    test_case: TestCase | None
    """None if it was erased."""
    conversations: dict[Role, list[ConversationView]]


class ReplayRow(View):
    id: str
    pipeline: str
    version: str
    mode: ReplayMode
    test_case: str
    facts: ReplayResult
    error: str | None


class ReplayDetail(ReplayRow):
    transcript: Conversation | None
    """Includes the scripts' logs. For a failed replay, the turns before the failure."""


class GridRow(View):
    evaluator: str
    key: str
    name: str
    result: SideResult
    """Over all of the side's test cases, paired or not."""


class ScoringGrid(View):
    side: SideView
    metrics: list[GridRow]
    replays: Page[ReplayDetail]
    source_pipelines: list[str] = Field(default_factory=list)
    """For recorded conversations: the pipelines that produced them. Select one's grid with `?pipeline=`."""


class SummaryView(View):
    state: Literal["writing", "written", "failed"]
    text: str | None
    """The summary in Markdown, or the error message."""
    stale: bool
    """True if the results have changed since it was requested."""
    model: str
    cost: float | None


class SessionRow(View):
    key: str
    id: str
    at: datetime
    """Its start time, or else its import time."""
    source: RecordingSource
    tags: list[str]
    turns: int
    question: str
    """The start of its first request."""


class SessionDetail(SessionRow):
    test_case: TestCase
    """Includes its spans. A turn's `trace_id` identifies the spans of that turn."""
    transcript: Conversation


class HistogramBin(View):
    name: str
    sessions: int


class Finding(View):
    reason: Literal["errors", "gap", "rare label", "outliers"]
    text: str
    sessions: list[str]
    """Example sessions, which can be opened as the run's test cases."""


class Scorecard(GridRow):
    distribution: list[HistogramBin]
    worth_a_look: list[Finding]


class Scorecards(View):
    run: ExperimentView
    metrics: list[Scorecard]


class RunColumn(View):
    run: ExperimentView
    metrics: list[GridRow]


class RunComparison(View):
    runs: list[RunColumn]
    """Newest first."""
    questions_differ: bool
