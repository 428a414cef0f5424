"""A budget holds in whatever order the workers respond, also while one of them stalls."""

import random

import pytest

from rematch_contracts.work import ReplayRequest, Score, ScoreResult
from rematch_coordinator.domain import result_recording
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_coordinator.handlers.scheduling import record_and_request_scores
from tests.unit.coordinator.domain.test_scheduler import advance_experiments, start_experiment
from tests.unit.coordinator.support import EVALUATORS, build_replay_result

REPLAY_COST, JUDGE_COST = 0.008, 0.002
CASE_COST = 2 * (REPLAY_COST + JUDGE_COST)


def get_worker(request):
    """Return the side and the service that `request` waits for."""
    return request.id[0], type(request)


def complete_paid_request(aggregate, request, cost_factor):
    if isinstance(request, ReplayRequest):
        result = build_replay_result(request.id, cost=REPLAY_COST * cost_factor)
        record_and_request_scores(aggregate, result_recording.decide_replay_results(aggregate, [result]))
    else:
        score = Score(values={"value": 1}, cost=JUDGE_COST * cost_factor)
        scores = dict.fromkeys(request.evaluators, score)
        result = ScoreResult(conversation=request.conversation, attempt=request.attempt, scores=scores)
        aggregate.record(result_recording.decide_score_results(aggregate, [result]))


def run_until_blocked(seed, budget, get_cost_factor=lambda call_count: 1):
    """Complete every dispatched request, with one worker stalled at a time. Return the Experiment."""
    rng, aggregate = random.Random(seed), WorkspaceAggregate("w")
    experiment = start_experiment(aggregate, "e", "xy", EVALUATORS[2:], case_count=200, max_cost=budget)
    pending, stalled_worker, call_count = aggregate.uncommitted.requests, None, 0
    while pending:
        ready = [item for item in pending if get_worker(item[1]) != stalled_worker]
        item = rng.choice(ready or pending)
        pending.remove(item)
        if not ready or rng.random() < 0.02:
            stalled_worker = rng.choice("xy"), rng.choice([ReplayRequest, type(item[1])])
        call_count += 1
        complete_paid_request(aggregate, item[1], get_cost_factor(call_count))
        advance_experiments(aggregate)
    return experiment


@pytest.mark.parametrize("seed", range(60))
def test_constant_costs_use_the_budget_and_never_exceed_it(seed):
    experiment = run_until_blocked(seed, budget=0.45)

    assert experiment.is_out_of_budget
    assert 0.45 - CASE_COST <= experiment.spend.usd <= 0.45 + 1e-9


@pytest.mark.parametrize("seed", range(30))
def test_a_fivefold_rise_in_cost_exceeds_the_budget_by_at_most_a_tenth(seed):
    rise_after_call_count = random.Random(seed).randrange(10, 200)

    experiment = run_until_blocked(seed, 1, lambda call_count: 5 if call_count > rise_after_call_count else 1)

    assert experiment.is_out_of_budget
    assert experiment.spend.usd <= 1.1 + 1e-9
