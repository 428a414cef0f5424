"""`spent` equals the bill, and a call that was paid for is not repeated after a cancel."""

import json
import math
import signal
import threading
from asyncio import sleep

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rematch_contracts.commands import ContinueExperiment
from rematch_contracts.http.views import Results
from rematch_reporting.summaries import format_stop
from tests.support.erasure import erase_conversation, find_tables_with, get_case_key
from tests.support.models import ONE_CENT_PER_CALL, build_error_response
from tests.support.project import CORRECT_METRIC, build_case, get_metric
from tests.support.system import wait_until

CALL_COST = 0.01
VERDICT = json.dumps({"rationale": "Fine.", "label": "pass"})


class CallBarrier:
    """Blocks the responses to all calls after the first `call_count`, until `is_open` is set."""

    def __init__(self, call_count):
        self._remaining_count = call_count
        self.is_open = threading.Event()
        self.blocked_count = 0

    def wrap(self, build_reply):
        async def build_delayed_reply(call):
            self._remaining_count -= 1
            if self._remaining_count < 0:
                self.blocked_count += 1
                while not self.is_open.is_set():
                    await sleep(0.01)
            return build_reply(call)

        return build_delayed_reply


def write_conversations(project, case_count, turn_count):
    project.write_cases(
        build_case(index, *["reply", "more"] * (turn_count - 1), "reply") for index in range(case_count)
    )


def build_judge(model, name="good", **fields):
    endpoint = model.build_endpoint(concurrency=4, **ONE_CENT_PER_CALL)
    return {"name": name, "judge": {"prompt": f"{name}?", "labels": ["pass", "fail"], **endpoint}, **fields}


def count_calls(*models):
    return sum(len(model.calls) for model in models)


def count_jobs(project, service, condition):
    query = f"select count(*) from {service}.jobs where workspace = $1 and {condition}"
    return project.system.execute_sql(query, project.workspace)[0][0]


def wait_for_spent(project, experiment_id, get_bill):
    """Wait until every job has ended and `spent` equals the bill."""
    for service in ("replay", "guide", "scoring"):
        wait_until(lambda service=service: not count_jobs(project, service, "finished_at is null"))
    wait_until(lambda: project.get(f"experiments/{experiment_id}")["spent"] == pytest.approx(get_bill()))


def wait_for_spend_metric(project, expected):
    def get_spend():
        families = text_string_to_metric_families(project.system.get_probe("experiment-coordinator", "metrics").text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == "rematch_spend_usd_total" and sample.labels["workspace"] == project.workspace
        )

    wait_until(lambda: get_spend() == pytest.approx(expected))


def cancel_and_continue(project, experiment_id, service, barrier, models, is_immediate):
    """Cancel while calls of `service` are in flight, continue before or after they end, and return the results."""
    wait_until(lambda: barrier.blocked_count)
    project.run_action(experiment_id, "cancel")
    wait_until(lambda: count_jobs(project, service, "withdrawn"))
    if not is_immediate:
        barrier.is_open.set()
        wait_for_spent(project, experiment_id, lambda: count_calls(*models) * CALL_COST)
    project.post(f"experiments/{experiment_id}/continue").raise_for_status()
    barrier.is_open.set()
    results = project.wait_for_results(experiment_id)
    assert (results["status"], results["has_failures"]) == ("Finished", False)
    wait_for_spent(project, experiment_id, lambda: count_calls(*models) * CALL_COST)
    wait_for_spend_metric(project, count_calls(*models) * CALL_COST)
    return results


@pytest.mark.parametrize("is_immediate", [False, True])
def test_a_cancelled_replay_resumes_from_its_last_turn(project, models, is_immediate):
    write_conversations(project, case_count=10, turn_count=10)
    barrier = CallBarrier(90)
    model = models.add(barrier.wrap(lambda call: "yes"))
    side = model.build_side(concurrency=8, **ONE_CENT_PER_CALL)
    experiment_id = project.start(side, "recorded", fresh=True, replay="ALL_USER_MESSAGES", repetitions=2)

    results = cancel_and_continue(project, experiment_id, "replay", barrier, [model], is_immediate)

    assert len(model.calls) == 200
    assert results["candidate"]["turns"] == 200
    assert get_metric(results, "cost")["candidate"]["mean"] == pytest.approx(10 * CALL_COST)


@pytest.mark.parametrize("is_immediate", [False, True])
def test_a_cancel_repeats_no_guide_call(project, models, guide, is_immediate):
    def build_decision(call):
        decision = "END" if call.question.count("Shall I?") >= 3 else "APPROVE"
        return json.dumps({"decision": decision, "message": "Go on.", "reason": "Done."})

    write_conversations(project, case_count=4, turn_count=1)
    barrier = CallBarrier(5)
    model, guide_model = models.add("Shall I?"), models.add(barrier.wrap(build_decision))
    guide.set_default_version(guide_model.build_endpoint(concurrency=2, **ONE_CENT_PER_CALL))
    side = model.build_side(**ONE_CENT_PER_CALL)
    experiment_id = project.start(side, "recorded", replay="FIRST_USER_MESSAGE_AUTO_APPROVE")

    results = cancel_and_continue(project, experiment_id, "guide", barrier, [model, guide_model], is_immediate)

    assert results["candidate"]["turns"] == len(model.calls) == len(guide_model.calls) == 12


@pytest.mark.parametrize("is_immediate", [False, True])
def test_a_cancelled_per_turn_judge_resumes_from_its_last_turn(project, models, is_immediate):
    write_conversations(project, case_count=4, turn_count=5)
    barrier = CallBarrier(15)
    model, judge = models.add("yes"), models.add(barrier.wrap(lambda call: VERDICT))
    metrics = [build_judge(judge, per="turn")]
    experiment_id = project.start(
        model.build_side(**ONE_CENT_PER_CALL), "recorded", replay="ALL_USER_MESSAGES", metrics=metrics
    )

    cancel_and_continue(project, experiment_id, "scoring", barrier, [model, judge], is_immediate)

    assert (len(model.calls), len(judge.calls)) == (20, 40)


def test_a_cancelled_replay_with_side_effects_restarts_and_keeps_its_cost(project, models):
    write_conversations(project, case_count=1, turn_count=4)
    barrier = CallBarrier(1)
    model = models.add(barrier.wrap(lambda call: "yes"))
    side = model.build_side(side_effects=True, **ONE_CENT_PER_CALL)
    experiment_id = project.start(side, "recorded", replay="ALL_USER_MESSAGES")

    results = cancel_and_continue(project, experiment_id, "replay", barrier, [model], is_immediate=False)

    assert [len(call.body["messages"]) for call in model.calls] == [1, 3, 1, 3, 5, 7]
    assert get_metric(results, "cost")["candidate"]["mean"] == pytest.approx(4 * CALL_COST)


def test_an_erasure_removes_the_checkpoint_of_a_suspended_replay(project, system, models):
    write_conversations(project, case_count=1, turn_count=4)
    marker, barrier = f"private-{project.workspace}", CallBarrier(1)
    model = models.add(barrier.wrap(lambda call: marker))
    experiment_id = project.start(model.build_side(**ONE_CENT_PER_CALL), "recorded", replay="ALL_USER_MESSAGES")
    wait_until(lambda: barrier.blocked_count)
    project.run_action(experiment_id, "cancel")
    wait_until(lambda: count_jobs(project, "replay", "withdrawn"))
    barrier.is_open.set()
    wait_for_spent(project, experiment_id, lambda: 2 * CALL_COST)
    assert find_tables_with(system, marker) == {"replay.jobs"}

    erase_conversation(project, get_case_key(project, experiment_id))

    wait_until(lambda: not find_tables_with(system, marker))


@pytest.mark.parametrize(("cost_factor", "max_bill"), [(5, 1.1), (20, math.inf)])
def test_spent_equals_the_bill_after_a_rise_in_cost(project, models, cost_factor, max_bill):
    token_counts = []

    def build_reply(call):
        token_counts.append(2 if len(token_counts) < 300 else 2 * cost_factor)
        usage = {"prompt_tokens": token_counts[-1], "completion_tokens": 0}
        return models.json({"model": "scripted", "choices": [{"message": {"content": "yes"}}], "usage": usage})

    write_conversations(project, case_count=200, turn_count=2)
    model = models.add(build_reply)
    sides = [model.build_side(version, **ONE_CENT_PER_CALL) for version in ("v1", "v2")]

    results = project.compare(*sides, replay="ALL_USER_MESSAGES", max_cost=1)

    assert results["stopped"]["reason"] == "budget"
    wait_for_spent(project, results["id"], lambda: sum(token_counts) / 1000)
    if results["spent"] > 1.001:
        assert "in flight at the stop are added" in format_stop(Results.model_validate(results))
    assert 0.6 < sum(token_counts) / 1000 <= max_bill + 1e-9


def test_calls_in_flight_at_a_side_change_are_charged(project, models):
    write_conversations(project, case_count=4, turn_count=1)
    old_model, new_model = models.add("yes"), models.add("yes")
    new_side = new_model.build_side("v2", **ONE_CENT_PER_CALL)
    project.post("pipeline-versions", new_side).raise_for_status()
    old_model.can_respond.clear()
    experiment_id = project.start(old_model.build_side("v1", **ONE_CENT_PER_CALL), "recorded")
    wait_until(lambda: old_model.in_flight == 4)

    change = {"role": "candidate", "to": {"pipeline": "support", "version": "v2"}, "confirm": True}
    project.run_action(experiment_id, "change-side", change)
    old_model.can_respond.set()

    wait_for_spent(project, experiment_id, lambda: 8 * CALL_COST)


def test_prometheus_counts_a_shared_call_once(project, models):
    write_conversations(project, case_count=4, turn_count=1)
    model = models.add("yes")
    model.can_respond.clear()
    side = model.build_side("v1", **ONE_CENT_PER_CALL)
    experiment_ids = [project.start(side, other) for other in ("recorded", models.add().build_side("v2"))]
    assert len(set(experiment_ids)) == 2
    model.can_respond.set()

    for experiment_id in experiment_ids:
        assert project.wait_for_results(experiment_id)["candidate"]["replayed"] == 4

    assert len(model.calls) == 4
    wait_for_spend_metric(project, 4 * CALL_COST)


def test_continue_previews_the_evaluations_that_a_rescore_added(project, models):
    model, judge = models.add("yes"), models.add(VERDICT)
    model.can_respond.clear()
    sides = [model.build_side(version) for version in ("v1", "v2")]
    experiment_id = project.start(*sides)
    project.run_action(experiment_id, "cancel")
    project.preview(*sides, metrics=[CORRECT_METRIC, build_judge(judge, "good"), build_judge(judge, "kind")])
    project.run_action(experiment_id, "rescore")

    preview = project.client.send(ContinueExperiment(experiment=experiment_id, preview=True))

    assert (preview.replays, preview.evaluations) == (8, 24)
    model.can_respond.set()
    results = project.run_action(experiment_id, "continue")
    assert results["candidate"]["evaluations"] + results["baseline"]["evaluations"] == 24


def test_a_per_turn_judge_stops_at_its_first_failure(project, models):
    write_conversations(project, case_count=1, turn_count=5)
    judge = models.add(lambda call: VERDICT if call.question.count('"user"') == 1 else build_error_response(403))

    results = project.compare(
        models.add().build_side(**ONE_CENT_PER_CALL),
        "recorded",
        replay="ALL_USER_MESSAGES",
        metrics=[build_judge(judge, per="turn")],
    )

    assert sorted(call.question.count('"user"') for call in judge.calls) == [1, 1, 2, 2]
    assert results["candidate"]["failed_evaluations"] == results["baseline"]["failed_evaluations"] == 1
    assert results["spent"] == pytest.approx(7 * CALL_COST)


@pytest.mark.parametrize("interruption", ["gone", "crash"])
def test_a_restarted_replay_keeps_the_cost_of_its_first_session(project, system, models, interruption):
    async def build_reply(call):
        if len(model.calls) == 3:  # This call is not billed.
            while interruption == "crash" and len(model.calls) == 3:
                await sleep(0.01)
            return build_error_response(410)
        return models.json({"answer": "yes", "usage": {"model": "scripted", "input_tokens": 10, "output_tokens": 0}})

    write_conversations(project, case_count=1, turn_count=4)
    model = models.add(build_reply)
    side = {"pipeline": "p", "http": {"url": model.url, "history": "server", **ONE_CENT_PER_CALL}}
    experiment_id = project.start(side, "recorded", replay="ALL_USER_MESSAGES")
    if interruption == "crash":
        wait_until(lambda: len(model.calls) == 3)
        system.stop("replay", signal_number=signal.SIGKILL)
        system.start("replay")

    results = project.wait_for_results(experiment_id)

    assert len(model.calls) == 7
    assert results["spent"] == pytest.approx(6 * CALL_COST)
    assert get_metric(results, "cost")["candidate"]["mean"] == pytest.approx(4 * CALL_COST)
