"""Gates and budgets when replays fail and are retried."""

import asyncio
from collections import Counter

import pytest

from rematch.errors import Refused
from tests.support.models import ONE_CENT_PER_CALL, build_error_response
from tests.support.project import CORRECT_METRIC, build_case


def test_missing_repetitions_count_as_worst_case(project, models):
    project.write_cases(map(build_case, range(60)))
    call_counts = Counter()

    def generate_reply(call):
        call_counts[call.question] += 1
        return "yes" if call_counts[call.question] == 1 else build_error_response(400)

    gates = [{"metric": "correct", "max_drop": margin} for margin in (0.2, 0.8)]
    results = project.compare(
        models.add(generate_reply).build_side(), models.add("yes").build_side(), repetitions=2, gates=gates
    )

    assert [gate["outcome"] for gate in results["gates"]] == ["inconclusive", "pass"]
    assert "the missing results of 60 test cases" in results["gates"][0]["reason"]


def test_never_gate_is_rejected_on_per_turn_metric(project, models):
    side, gates = models.add().build_side(), [{"metric": "correct", "never": False}]
    with pytest.raises(Refused, match="per: conversation"):
        project.start(side, side, metrics=[CORRECT_METRIC | {"per": "turn"}], gates=gates)


def test_retry_respects_budget(project, models):
    project.write_cases(build_case(index, "yes") for index in range(100))
    is_down = True

    async def generate_reply(call):
        if is_down:
            return build_error_response(400)
        await asyncio.sleep(0.1)
        return "yes"

    model = models.add(generate_reply)
    failed = project.compare(model.build_side(**ONE_CENT_PER_CALL), "recorded", max_cost=0.1)
    assert failed["candidate"]["failed"] == 100

    is_down = False
    model.calls.clear()
    results = project.run_action(failed["id"], "retry-failed-replays")
    assert results["stopped"]["reason"] == "budget"
    assert len(model.calls) == 10

    continued = project.run_action(failed["id"], "continue", {"max_cost": 2})
    assert continued["stopped"] is None
    assert continued["candidate"]["replayed"] == 100
    assert len(model.calls) == 100


def test_failed_side_stops_other_side_before_end_of_dataset(project, models):
    project.write_cases(map(build_case, range(400)))
    has_api_key = False
    candidate = models.add(lambda call: "no" if has_api_key else build_error_response(401))
    baseline = models.add("yes")
    gates = [{"metric": "correct", "max_drop": 0.02}]

    failed = project.compare(candidate.build_side(), baseline.build_side(), gates=gates, stop_early=True)
    assert failed["status"] == "Failed"
    assert len(baseline.calls) < 200

    has_api_key = True
    results = project.run_action(failed["id"], "retry-failed-replays")
    assert results["verdict"] == "fail"
    assert results["stopped"]["reason"] == "gates"


@pytest.mark.parametrize("sequential", [False, True])
def test_budget_is_enforced_across_cancel_and_shared_repetitions(project, models, sequential):
    project.write_cases(map(build_case, range(30)))
    model, gates = models.add("yes"), [{"metric": "correct", "max_drop": 0.01}]
    sides = [model.build_side(version, **ONE_CENT_PER_CALL) for version in ("v1", "v2")]
    fields = {"repetitions": 3, "gates": gates, "stop_early": True, "sequential": sequential}
    model.can_respond.clear()
    first_id, second_id = (project.start(*sides, max_cost=budget, **fields) for budget in (0.6, 0.3))
    project.run_action(first_id, "cancel")
    model.can_respond.set()
    assert project.wait_for_results(second_id)["compared"] in (4, 5)
    assert len(model.calls) <= 30

    results = project.run_action(first_id, "continue")
    assert results["stopped"]["reason"] == "budget"
    assert results["compared"] >= 13
    assert len(model.calls) <= 90
