"""An Experiment's progress, folded from its events. The coordinator and the projection derive every status here."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import Field

from rematch_contracts.base import AliasedModel, Hash, Model
from rematch_contracts.events import (
    CallerChanged,
    CancelledWorkCharged,
    ConversationsRecorded,
    CredentialsChanged,
    EvaluatorsReplaced,
    ExperimentContinued,
    ExperimentEvent,
    ExperimentRenamed,
    ExperimentStarted,
    ExperimentStopped,
    GatesUnsettled,
    ScoresRecorded,
    ScoresRedacted,
    SideChanged,
    SideEvent,
    SideReopened,
    SideStopped,
    Status,
    SummaryBriefed,
    SummaryRecorded,
    SummaryRequested,
)
from rematch_contracts.models.catalogue import PipelineVersion
from rematch_contracts.models.erasure import hash_metric_key
from rematch_contracts.models.experiments import Plan, Role
from rematch_contracts.work import ReplayResult, SummaryDone, sum_replay_costs

# Values of `SideStopped.reason`. They are stored in the event log and compared on every rebuild: do not reword them.
CANCELLED = "Cancelled"
STOPPED_EARLY = "Stopped early"
"""The only stop reason that leaves a side Finished."""


class SideProgress(Model):
    reused: int = 0
    replayed: int = 0
    failed: int = 0
    erased: int = 0
    """Replays that did not run because their test case was erased."""
    first_error: Hash | None = None
    first_finished_at: datetime | None = None
    last_finished_at: datetime | None = None
    began_again: bool = False
    """True if the side was changed, or retried with no conversations, so it did not start with the other side."""
    evaluations: int = 0
    failed_evaluations: int = 0
    failed_in_code: int = 0
    judge_cost: float | None = None
    guide_cost: float | None = None
    turns: int = 0
    recorded_turns: int = 0
    played_turns: int = 0
    approvals: int = 0
    capped: int = 0
    diverged: int = 0
    cut_off: int = 0
    failed_cleanups: int = 0
    keys: dict[Hash, list[str]] = Field(default_factory=dict)
    """The Metric keys of `ExperimentProgress.keys` that this side's scores have."""
    stopped: str | None = None
    """The stop reason: `CANCELLED`, `STOPPED_EARLY` or an error message."""
    scoring_again: bool = False
    """True while the existing conversations of a stopped side are being scored."""

    @property
    def conversations(self) -> int:
        return self.reused + self.replayed

    @property
    def completed_count(self) -> int:
        """The number of result indexes that have a conversation, a failed replay or an erased test case."""
        return self.conversations + self.failed + self.erased

    def accumulate_result(self, result: ReplayResult, is_reused: bool) -> None:
        """Add one conversation's turns, ending and guide cost to the totals."""
        if not result.error:
            self.turns += result.turns
            self.recorded_turns += result.recorded_turns or 1
            self.played_turns += result.played_turns
            self.approvals += result.approvals or 0
            if result.cut_off:
                self.cut_off += 1
        if result.ending == "capped":
            self.capped += 1
        elif result.ending == "diverged":
            self.diverged += 1
        if not is_reused:
            if result.cleanup_failed:
                self.failed_cleanups += 1
            if result.guide_cost is not None:
                self.guide_cost = (self.guide_cost or 0) + result.guide_cost


class Spend(AliasedModel):
    """The cost of an Experiment's calls, including those whose results were discarded."""

    usd: float = 0
    max_cost_by_subject: Annotated[dict[str, float], Field(alias="dearest")] = Field(default_factory=dict)
    """The highest cost of one conversation, by role for replays and by Evaluator version for judges."""
    unpriced: str | None = None
    """The description of a side, guide or judge whose calls have no price."""

    def add(self, subject: str, cost: float, charged_cost: float | None) -> None:
        """Add one conversation's `cost`, except for the `charged_cost` that was charged earlier."""
        self.usd += max(0, cost - (charged_cost or 0))
        self.max_cost_by_subject[subject] = max(cost, self.max_cost_by_subject.get(subject, 0))


class Summary(Model):
    """The state of an AI Summary."""

    number: int
    model: PipelineVersion
    revision: int
    brief: Hash | None = None
    """The content hash of the summary input."""
    result: SummaryDone | None = None


class ExperimentProgress(Model):
    id: str
    plan: Plan
    sides: dict[Role, SideProgress]
    keys: dict[Hash, list[str]] = Field(default_factory=dict)
    """The Metric keys of each Evaluator version, in order of first appearance."""
    revision: int = 0
    """Incremented whenever the results change."""
    summary: Summary | None = None
    spend: Spend = Field(default_factory=Spend)
    stop: ExperimentStopped | None = None
    looked: int = 0
    """The number of test cases in the last interim analysis."""
    round: int = 0
    """The analysis epoch. Incremented when results are invalidated, which voids an interim analysis of them."""
    scores_only: bool = False
    """True if only a rescore or a rerun is in progress. Its work was previewed, so no dispatch limit applies."""

    @classmethod
    def from_event(cls, event: ExperimentStarted) -> Self:
        plan = event.plan.model_copy(deep=True)
        return cls(id=event.experiment, plan=plan, sides={role: SideProgress() for role in plan.sides})

    def apply(self, event: ExperimentEvent) -> None:
        match event:
            case ConversationsRecorded():
                self._count_conversations(event)
            case ScoresRecorded():
                self._count_scores(event)
            case CancelledWorkCharged():
                self.spend.usd += sum(charge.cost for charge in event.charges)
            case ScoresRedacted():
                self._remove_redacted_metric_keys(event)
            case SideStopped():
                self.sides[event.role].stopped = event.reason
                self.sides[event.role].first_error = event.detail
                self.sides[event.role].scoring_again = False
            case SideChanged():
                self.plan.sides[event.role] = event.plan
                self.sides[event.role] = SideProgress(began_again=True)
                self._remove_unused_metric_keys()
                self.looked, self.scores_only = 0, False
            case GatesUnsettled():
                self.looked = event.test_cases
            case ExperimentStopped():
                self.stop = event
            case ExperimentContinued():
                if self.stop and self.stop.reason == "gates":
                    self.plan.stop_early = False
                self.plan.max_cost = event.max_cost
                self.stop = None
                self.spend.unpriced = None
            case SideReopened():
                self._reopen_side(event)
            case EvaluatorsReplaced():
                self.plan.metric_group, self.plan.evaluators = event.metric_group, event.evaluators
                for keys_by_version in (self.keys, *(side.keys for side in self.sides.values())):
                    for version in event.rescored:
                        keys_by_version.pop(version, None)
            case ExperimentRenamed():
                self.plan.name = event.name
            case CallerChanged():
                self.plan.local = event.local
            case CredentialsChanged():
                self.plan.credentials = event.credentials
            case SummaryRequested():
                self.summary = Summary(number=event.summary, model=event.model, revision=self.revision)
            case SummaryBriefed() if self.summary:
                self.summary.brief = event.brief
            case SummaryRecorded() if self.summary:
                self.summary.result = event.result
        if isinstance(event, SideEvent):
            self.revision += 1
        if isinstance(event, SideChanged | SideReopened):
            self.round += 1

    def _remove_redacted_metric_keys(self, event: ScoresRedacted) -> None:
        for keys_by_version in (self.keys, self.sides[event.role].keys):
            for version, metric_keys in keys_by_version.items():
                metric_keys[:] = [key for key in metric_keys if hash_metric_key(version, key) not in event.metric_keys]

    def _remove_unused_metric_keys(self) -> None:
        """Remove the Metric keys that only a replaced side had."""
        for version, metric_keys in self.keys.items():
            used_keys = {key for side in self.sides.values() for key in side.keys.get(version, ())}
            metric_keys[:] = [key for key in metric_keys if key in used_keys]

    def _reopen_side(self, event: SideReopened) -> None:
        side = self.sides[event.role]
        side.failed, side.evaluations = event.failed, event.evaluations
        side.failed_evaluations, side.failed_in_code = event.failed_evaluations, event.failed_in_code
        if event.replays_again:
            side.stopped = side.first_error = None
            if not side.conversations:
                side.began_again = True
        elif side.conversations and side.completed_count == self.plan.sides[event.role].conversations:
            side.stopped = None  # Only its scoring was cancelled.
        side.scoring_again = bool(side.stopped)
        self.scores_only = not event.replays_again

    @property
    def is_incomplete(self) -> bool:
        return bool(self.stop) or any(side.stopped for side in self.sides.values())

    @property
    def can_stop_early(self) -> bool:
        return self.plan.stop_early and not self.scores_only and not self.is_incomplete

    def count_expected_evaluations(self, role: Role) -> int:
        return self.sides[role].conversations * len(self.plan.get_evaluators_by_version())

    def get_side_status(self, role: Role) -> Status:
        side, plan = self.sides[role], self.plan.sides[role]
        if side.stopped:
            if side.scoring_again and side.evaluations < self.count_expected_evaluations(role):
                return Status.SCORING
            has_results = side.stopped == STOPPED_EARLY and side.conversations > 0
            return Status.FINISHED if has_results else Status.FAILED
        if side.completed_count < plan.conversations:
            return Status.REPLAYING if plan.to_replay else Status.SCORING
        if not side.conversations:
            return Status.FAILED
        return Status.SCORING if side.evaluations < self.count_expected_evaluations(role) else Status.FINISHED

    def get_running_sides(self) -> list[Role]:
        return [role for role in self.sides if not self.get_side_status(role).is_terminal]

    def get_status(self) -> Status:
        statuses = {self.get_side_status(role) for role in self.sides}
        precedence = (Status.REPLAYING, Status.SCORING, Status.FAILED, Status.FINISHED)
        return next(status for status in precedence if status in statuses)

    @property
    def is_idle(self) -> bool:
        """True if the status is terminal and no AI Summary is pending."""
        is_summary_pending = self.summary is not None and self.summary.result is None
        return self.get_status().is_terminal and not is_summary_pending

    def _count_conversations(self, event: ConversationsRecorded) -> None:
        side = self.sides[event.role]
        unsuccessful = [conversation.result for conversation in event.conversations if conversation.result.error]
        errors = [result.error for result in unsuccessful if not result.erased]
        reused_count = sum(conversation.reused for conversation in event.conversations)
        side.reused += reused_count
        side.replayed += len(event.conversations) - reused_count - len(unsuccessful)
        side.failed += len(errors)
        side.erased += len(unsuccessful) - len(errors)
        if errors and not side.first_error:
            side.first_error = errors[0]
        finish_times = [time for time in (side.first_finished_at, side.last_finished_at) if time]
        for conversation in event.conversations:
            result = conversation.result
            side.accumulate_result(result, conversation.reused)
            if not conversation.reused:
                self._add_replay_cost(event.role, result, conversation.charged_cost)
            if result.finished_at and not result.error:
                finish_times.append(result.finished_at)
        if finish_times:
            side.first_finished_at, side.last_finished_at = min(finish_times), max(finish_times)

    def _add_replay_cost(self, role: Role, result: ReplayResult, charged_cost: float | None) -> None:
        self.spend.add(role, sum_replay_costs(result), charged_cost)
        if result.error:
            return
        if result.cost is None:
            self.spend.unpriced = f"the {role.title()}"
        elif self.plan.guide and result.guide_cost is None and not result.ending:
            self.spend.unpriced = "the guide"

    def _count_scores(self, event: ScoresRecorded) -> None:
        side = self.sides[event.role]
        side.evaluations += sum(len(result.scores) for result in event.results)
        judge_names = {
            evaluator.version: evaluator.name for evaluator in self.plan.evaluators if evaluator.kind == "judge"
        }
        for result in event.results:
            for version, score in result.scores.items():
                experiment_keys, side_keys = self.keys.setdefault(version, []), side.keys.setdefault(version, [])
                for metric_key in (*score.values, *(score.invalid or ())):
                    if metric_key not in side_keys:
                        side_keys.append(metric_key)
                        if metric_key not in experiment_keys:
                            experiment_keys.append(metric_key)
                if score.failed:
                    side.failed_evaluations += 1
                    if score.error != "temporary":
                        side.failed_in_code += 1
                if result.attempt is None or version not in judge_names:
                    continue
                if score.cost is not None:
                    side.judge_cost = (side.judge_cost or 0) + score.cost
                    self.spend.add(version, score.cost, result.charged_cost)
                elif score.values:
                    self.spend.unpriced = f"the judge {judge_names[version]}"
