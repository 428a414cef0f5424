"""An erased test case is a missing result in later work, and never a failure."""

import json

from tests.support.erasure import erase_conversation, get_case_key
from tests.support.models import build_error_response
from tests.support.project import ReplayCounts, build_case, get_metric, get_replay_counts
from tests.support.system import wait_until


def test_a_continuation_skips_an_erased_test_case_and_early_stopping_does_not_wait_for_it(project, system, models):
    project.write_cases(build_case(index, "yes") for index in range(120))
    model = models.add("yes")
    system.stop("replay")
    gates = [{"metric": "correct", "max_drop": 0.001}, {"metric": "replay_failed", "never": True}]
    experiment_id = project.start(model.build_side(), "recorded", gates=gates, stop_early=True)
    messages = wait_until(lambda: system.consume("replay.requests", project.workspace))
    project.post(f"experiments/{experiment_id}/cancel").raise_for_status()
    erase_conversation(project, json.loads(messages[0])["data"]["requests"][0]["test_case"])
    system.start()

    results = project.run_action(experiment_id, "continue")

    candidate = results["candidate"]
    assert (candidate["status"], candidate["failed"], candidate["error"]) == ("Finished", 0, None)
    assert (
        candidate["reused"] + candidate["replayed"] == candidate["evaluations"] == candidate["evaluations_due"] == 119
    )
    assert get_metric(results, "replay_failed")["candidate"]["mean"] == 0
    assert results["gates"][1]["reason"] == "The Candidate lacks a result in 1 test case."


def test_a_retry_and_a_rescore_report_no_failure_for_erased_test_cases(project, models):
    project.write_cases(build_case(index, "yes") for index in range(4))
    model = models.add(lambda call: build_error_response(400) if call.question == "0" else "yes")
    experiment_id = project.compare(model.build_side(), "recorded")["id"]
    for case_id in ("q0", "q1"):
        erase_conversation(project, get_case_key(project, experiment_id, case_id))

    retried = project.run_action(experiment_id, "retry-failed-replays")
    rescored = project.run_action(experiment_id, "rescore")

    assert get_replay_counts(retried["candidate"]) == ReplayCounts(replayed=3)
    assert project.post(f"experiments/{experiment_id}/retry-failed-replays").json()["code"] == "nothing_to_do"
    assert (rescored["candidate"]["status"], rescored["candidate"]["failed_evaluations"]) == ("Finished", 0)
    correct = get_metric(rescored, "correct")["candidate"]
    assert (correct["scored"], correct["errored"], correct["not_scored"]) == (2, 0, 2)
