"""Cancelled work is charged once, to the Experiment that released it last."""

import pytest

from rematch_contracts.events import ConversationsImported, ImportedConversation
from rematch_contracts.work import CostReport, ReplayRequest
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_coordinator.domain.charging import decide_charges
from rematch_coordinator.domain.decision import Decision
from tests.unit.coordinator.domain.test_budget import JUDGE_COST, REPLAY_COST, complete_paid_request
from tests.unit.coordinator.domain.test_scheduler import (
    advance_experiments,
    cancel_side,
    list_requests,
    start_experiment,
)
from tests.unit.coordinator.support import EVALUATORS, build_replay_result

JUDGES = EVALUATORS[2:]


@pytest.fixture
def aggregate():
    """After the test, asserts that a rebuild from the events gives the same state."""
    aggregate = WorkspaceAggregate("w")
    yield aggregate
    rebuilt = WorkspaceAggregate("w")
    for event in aggregate.uncommitted.events:
        rebuilt.apply(event)
    assert rebuilt.experiments == aggregate.experiments
    assert rebuilt.conversations == aggregate.conversations


def test_duplicate_reports_and_results_charge_the_last_experiment_once(aggregate):
    first, last = start_experiment(aggregate, "first", "x"), start_experiment(aggregate, "last", "x")
    [request] = list_requests(aggregate)
    cancel_side(aggregate, first, "candidate")
    cancel_side(aggregate, last, "candidate")
    reports = [CostReport(conversation=request.id, cost=cost) for cost in (0.002, 0.005, 0.005, 0.002)]

    aggregate.record(decide_charges(aggregate, reports))
    assert last.spend.usd == pytest.approx(0.005)
    for _ in range(2):
        complete_paid_request(aggregate, request, 1)
        aggregate.record(decide_charges(aggregate, reports))

    assert first.spend.usd == 0
    assert last.spend.usd == pytest.approx(REPLAY_COST)
    assert aggregate.uncommitted_cost == pytest.approx(REPLAY_COST)


def test_a_late_judge_result_is_charged(aggregate):
    experiment = start_experiment(aggregate, "e", "x", JUDGES)
    complete_paid_request(aggregate, list_requests(aggregate)[0], 1)
    score_request = list_requests(aggregate)[1]
    cancel_side(aggregate, experiment, "candidate")

    for _ in range(2):
        complete_paid_request(aggregate, score_request, 1)

    assert experiment.spend.usd == pytest.approx(REPLAY_COST + JUDGE_COST)


@pytest.mark.parametrize("versions_by_experiment", [{"e": "xx"}, {"first": "x", "second": "x"}])
def test_a_shared_call_counts_once_in_each_experiment_and_once_in_the_workspace(aggregate, versions_by_experiment):
    experiments = [start_experiment(aggregate, *item, JUDGES) for item in versions_by_experiment.items()]

    for index in range(2):
        complete_paid_request(aggregate, list_requests(aggregate)[index], 1)

    assert len(list_requests(aggregate)) == 2
    assert aggregate.uncommitted_cost == pytest.approx(REPLAY_COST + JUDGE_COST)
    for experiment in experiments:
        assert experiment.spend.usd == pytest.approx(REPLAY_COST + JUDGE_COST)


def test_judging_reused_conversations_starts_only_one_replay_of_unknown_cost(aggregate):
    reused = [ImportedConversation(result=build_replay_result(f"x-case{index}-1"), scores={}) for index in range(60)]
    aggregate.record(Decision([ConversationsImported(source="x", mode="FIRST_USER_MESSAGE", conversations=reused)]))
    experiment = start_experiment(aggregate, "e", "x", JUDGES, case_count=200, max_cost=1)
    pending = aggregate.uncommitted.requests

    while score_items := [item for item in pending if not isinstance(item[1], ReplayRequest)]:
        pending.remove(score_items[0])
        complete_paid_request(aggregate, score_items[0][1], 1)
        advance_experiments(aggregate)

    assert experiment.sides["candidate"].evaluations == 60
    [replay_request] = list_requests(aggregate)
    assert not experiment.has_capacity
    complete_paid_request(aggregate, replay_request, 1)
    advance_experiments(aggregate)
    assert sum(isinstance(request, ReplayRequest) for request in list_requests(aggregate)) > 2
