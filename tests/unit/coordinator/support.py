"""Plans for the coordinator's unit tests, and a given/when/then harness for its rules."""

from copy import deepcopy
from datetime import UTC, datetime

import pytest

from rematch_contracts.events import ExperimentStarted
from rematch_contracts.models.catalogue import Dataset, Evaluator, PipelineVersion, VersionedReference
from rematch_contracts.models.conversations import ReplayMode
from rematch_contracts.models.experiments import ROLES, Plan
from rematch_contracts.work import ReplayResult
from rematch_coordinator.domain import planning
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_coordinator.domain.errors import CommandRejectedError

EVALUATORS = [
    Evaluator(name=name, version=name, kind=kind, definition=name, lane=kind)
    for name, kind in (("a", "code"), ("b", "code"), ("c", "judge"))
]


def build_pipeline(version):
    return PipelineVersion(name="p", version=version, definition=version, shape=version, lane=version)


def build_start_event(experiment_id="e", versions="xy", evaluators=(), case_count=1, repetitions=1, **plan_fields):
    """Each of `versions` is also its side's replay config hash."""
    plan = Plan(
        name=experiment_id,
        dataset=Dataset(name="d", version="d", chunks=[], test_cases=case_count),
        metric_group=VersionedReference(name="g"),
        evaluators=list(evaluators),
        mode=ReplayMode.FIRST_USER_MESSAGE,
        **plan_fields,
    )
    for role, version in zip(ROLES, versions, strict=False):
        plan.sides[role] = planning.plan_replayed_side(plan, build_pipeline(version), repetitions, [], {})
        plan.sides[role].source = version
    return ExperimentStarted(experiment=experiment_id, plan=plan)


def build_replay_result(conversation_id, **fields):
    finished_at = datetime(2026, 1, 1, tzinfo=UTC)
    return ReplayResult(id=conversation_id, transcript=conversation_id, finished_at=finished_at, **fields)


class Scenario:
    """Each `then` method runs the rule, and also asserts that it left the aggregate unchanged."""

    def __init__(self, events):
        self.aggregate = WorkspaceAggregate("w")
        for event in deepcopy(events):
            self.aggregate.apply(event)

    def when(self, rule):
        """`rule` takes the aggregate and the Experiment `e`."""
        self._rule = rule
        return self

    def then(self, expected):
        assert self._run_rule() == expected

    def then_rejected(self, code, match=None):
        with pytest.raises(CommandRejectedError, match=match) as error:
            self._run_rule()
        assert error.value.code == code

    def _run_rule(self):
        previous_state = deepcopy(self.aggregate)
        try:
            return self._rule(self.aggregate, self.aggregate.experiments.get("e"))
        finally:
            assert self.aggregate == previous_state


def given_events(*events):
    return Scenario(events)
