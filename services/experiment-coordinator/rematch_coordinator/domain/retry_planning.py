"""Plans the work of a retry, a continuation, a rerun or a rescore, from the history of each side's results."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial

from rematch_contracts.base import Hash
from rematch_contracts.events import (
    ConversationsClaimed,
    ConversationsRecorded,
    Event,
    QueuedEvaluation,
    QueuedReplay,
    ScoresRecorded,
    SideChanged,
    SideEvent,
    SideReopened,
    WorkQueued,
)
from rematch_contracts.experiment_progress import CANCELLED
from rematch_contracts.models.catalogue import Evaluator
from rematch_contracts.models.experiments import Role
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.domain.experiment_state import ExperimentState
from rematch_coordinator.domain.stopping import OTHER_SIDE_FAILED

_ITEMS_PER_EVENT = 1024


@dataclass
class SideHistory:
    """The outcome at each result index of a side. No table stores it: it is computed from the events when needed."""

    missing_indexes: set[int] = field(default_factory=set)
    """The result indexes whose replay was dispatched, and then failed or was cancelled."""
    conversation_ids: dict[int, str] = field(default_factory=dict)
    unanswered_ids: dict[int, str] = field(default_factory=dict)
    """The conversations whose replay result the side has not recorded, by result index."""
    diverged_indexes: set[int] = field(default_factory=set)
    scored_indexes: defaultdict[Hash, set[int]] = field(default_factory=lambda: defaultdict(set))
    """By Evaluator version."""
    failures: defaultdict[Hash, dict[int, bool]] = field(default_factory=lambda: defaultdict(dict))
    """By Evaluator version and result index: True if the Evaluator's code caused the failure."""

    def apply(self, event: SideEvent) -> "SideHistory":
        """Return the history after `event`: this object, or an empty history if the side was replaced."""
        match event:
            case SideChanged():
                return SideHistory()
            case ConversationsClaimed():
                for result_index in event.conversations.keys() - self.conversation_ids.keys():
                    self.missing_indexes.add(result_index)
                    self.unanswered_ids[result_index] = event.conversations[result_index]
            case ConversationsRecorded():
                for recorded in event.conversations:
                    self.unanswered_ids.pop(recorded.slot, None)
                self.missing_indexes.difference_update(item.slot for item in event.conversations if item.result.erased)
                for recorded in (item for item in event.conversations if not item.result.error):
                    self.missing_indexes.discard(recorded.slot)
                    self.conversation_ids[recorded.slot] = recorded.result.id
                    if recorded.result.ending == "diverged":
                        self.diverged_indexes.add(recorded.slot)
            case ScoresRecorded():
                for item in event.results:
                    for version, score in item.scores.items():
                        if score.failed:
                            self.failures[version][item.slot] = score.error != "temporary"
                        else:
                            self.scored_indexes[version].add(item.slot)
            case WorkQueued():
                for queued in event.scores:
                    for version in queued.evaluators:
                        self.scored_indexes[version].discard(queued.slot)
                        self.failures[version].pop(queued.slot, None)
        return self

    def list_missing_replays(self, repetitions: int) -> list[QueuedReplay]:
        indexes_by_case: defaultdict[int, list[int]] = defaultdict(list)
        for result_index in sorted(self.missing_indexes):
            indexes_by_case[result_index // repetitions].append(result_index)
        return [
            QueuedReplay(
                rank=index,
                slots=result_indexes,
                excluded_conversations=self._list_case_conversations(index, repetitions),
                cancelled_conversations={
                    slot: self.unanswered_ids[slot] for slot in result_indexes if slot in self.unanswered_ids
                }
                or None,
            )
            for index, result_indexes in indexes_by_case.items()
        ]

    def _list_case_conversations(self, execution_index: int, repetitions: int) -> list[str]:
        result_indexes = range(execution_index * repetitions, (execution_index + 1) * repetitions)
        return [self.conversation_ids[index] for index in result_indexes if index in self.conversation_ids]

    def list_due_evaluations(
        self, versions: Collection[Hash], rescored_versions: Collection[Hash] = (), *, include_failed: bool = False
    ) -> list[QueuedEvaluation]:
        """Return the evaluations by `versions` that have no result, and all those by `rescored_versions`."""

        def is_due(version: Hash, result_index: int) -> bool:
            if version in rescored_versions:
                return True
            if result_index in self.scored_indexes[version]:
                return False
            return include_failed or result_index not in self.failures[version]

        return [
            QueuedEvaluation(slot=result_index, conversation=conversation_id, evaluators=due_versions)
            for result_index, conversation_id in sorted(self.conversation_ids.items())
            if (due_versions := [version for version in versions if is_due(version, result_index)])
        ]


SideHistories = dict[Role, SideHistory]


@dataclass(frozen=True)
class RetryPlan:
    """The work that a command queues for one side."""

    role: Role
    history: SideHistory
    replays: list[QueuedReplay] = field(default_factory=list)
    evaluations: list[QueuedEvaluation] = field(default_factory=list)
    is_resuming: bool = False
    """The side also continues with the test cases that it has not started."""

    def count_evaluations(self, evaluators: dict[Hash, Evaluator]) -> int:
        """Return the number of evaluations that will run, without those that are skipped for a diverged replay."""
        return sum(
            1
            for item in self.evaluations
            for version in item.evaluators
            if item.slot not in self.history.diverged_indexes or evaluators[version].score_incomplete
        )


def _plan_resumption(experiment: ExperimentState, role: Role, history: SideHistory) -> RetryPlan:
    replays = history.list_missing_replays(experiment.plan.sides[role].repetitions)
    evaluations = history.list_due_evaluations(experiment.plan.get_evaluators_by_version())
    return RetryPlan(role, history, replays, evaluations, is_resuming=True)


def plan_retry(experiment: ExperimentState, histories: SideHistories) -> list[RetryPlan]:
    """Resume the sides with failed replays, including those stopped by their canaries, but no cancelled side."""
    retry_plans = [
        _plan_resumption(experiment, role, histories[role])
        for role, side in experiment.sides.items()
        if (side.failed and side.stopped != CANCELLED) or side.stopped == OTHER_SIDE_FAILED
    ]
    if not retry_plans:
        reason = "There is no failed replay to retry."
        if any(side.stopped == CANCELLED for side in experiment.sides.values()):
            reason += " To resume after a cancellation, continue the Experiment."
        raise CommandRejectedError("nothing_to_do", reason)
    return retry_plans


def plan_continuation(experiment: ExperimentState, histories: SideHistories) -> list[RetryPlan]:
    """Resume the sides that were stopped or have failed replays."""
    return [
        _plan_resumption(experiment, role, histories[role])
        for role, side in experiment.sides.items()
        if side.stopped or side.failed
    ]


def plan_rerun(experiment: ExperimentState, histories: SideHistories) -> list[RetryPlan]:
    """Queue the failed evaluations. Raise `CommandRejectedError` if there is none."""
    versions = experiment.plan.get_evaluators_by_version()
    retry_plans = [
        RetryPlan(role, history, evaluations=history.list_due_evaluations(versions, include_failed=True))
        for role, history in histories.items()
        if experiment.sides[role].failed_evaluations
    ]
    if not retry_plans:
        raise CommandRejectedError("nothing_to_do", "There is no failed evaluation to rerun.")
    return retry_plans


def plan_rescore(
    histories: SideHistories, versions: Collection[Hash], rescored_versions: list[Hash]
) -> list[RetryPlan]:
    return [
        RetryPlan(role, history, evaluations=history.list_due_evaluations(versions, rescored_versions))
        for role, history in histories.items()
    ]


def add_rescores(
    retry_plans: list[RetryPlan], histories: SideHistories, versions: Collection[Hash], rescored_versions: list[Hash]
) -> list[RetryPlan]:
    """Return `retry_plans` plus all evaluations by `rescored_versions` on each side, minus those outside `versions`."""
    plans_by_role = {role: RetryPlan(role, history) for role, history in histories.items()}
    plans_by_role |= {retry_plan.role: retry_plan for retry_plan in retry_plans}
    extended_plans = []
    for retry_plan in plans_by_role.values():
        due_versions = {
            item.slot: [version for version in item.evaluators if version in versions]
            for item in retry_plan.evaluations
        }
        evaluations = [
            QueuedEvaluation(
                slot=index, conversation=conversation_id, evaluators=[*due_versions.get(index, ()), *rescored_versions]
            )
            for index, conversation_id in sorted(retry_plan.history.conversation_ids.items())
        ]
        extended_plans.append(replace(retry_plan, evaluations=evaluations))
    # The last `SideReopened` decides whether the budget and early stopping apply, and they must if a side replays.
    return sorted(extended_plans, key=lambda retry_plan: retry_plan.is_resuming)


def decide_reopening(experiment: ExperimentState, retry_plan: RetryPlan, *, fresh: bool) -> list[Event]:
    """Return the events that reopen a side and fill its retry queue. With `fresh`, queued scores are not reused."""
    role, history = retry_plan.role, retry_plan.history
    versions = experiment.plan.get_evaluators_by_version()
    queued_pairs = {(item.slot, version) for item in retry_plan.evaluations for version in item.evaluators}
    remaining_failures = [
        is_code_error
        for version in versions
        for result_index, is_code_error in history.failures[version].items()
        if (result_index, version) not in queued_pairs
    ]
    events: list[Event] = [
        SideReopened(
            experiment=experiment.id,
            role=role,
            failed=0 if retry_plan.is_resuming else experiment.sides[role].failed,
            evaluations=len(history.conversation_ids) * len(versions) - len(queued_pairs),
            failed_evaluations=len(remaining_failures),
            failed_in_code=remaining_failures.count(True),
            replays_again=retry_plan.is_resuming,
        )
    ]
    build_event = partial(WorkQueued, experiment=experiment.id, role=role, fresh=fresh)
    for start in range(0, len(retry_plan.replays), _ITEMS_PER_EVENT):
        events.append(build_event(replays=retry_plan.replays[start : start + _ITEMS_PER_EVENT]))
    for start in range(0, len(retry_plan.evaluations), _ITEMS_PER_EVENT):
        events.append(build_event(scores=retry_plan.evaluations[start : start + _ITEMS_PER_EVENT]))
    return events
