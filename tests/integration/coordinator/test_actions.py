"""Actions on an Experiment: retry, cancel, change a side, rerun, rescore, rename and delete."""

import json

import pytest

from tests.support.models import build_error_response
from tests.support.project import CORRECT_METRIC, ReplayCounts, build_case, get_metric, get_replay_counts
from tests.support.system import wait_until

PASS_VERDICT = '{"rationale": "Fine.", "label": "pass"}'


def build_judge_metric(model, prompt="Good?"):
    return {"name": "good", "judge": {"prompt": prompt, "labels": ["pass", "fail"], **model.build_endpoint()}}


def test_retry_replays_only_failures_and_shared_failures_only_once(project, models):
    failing_questions = {"0", "1"}

    def fail_first_call(call):
        if call.question in failing_questions:
            failing_questions.remove(call.question)
            return build_error_response(400)
        return "no"

    candidate, baseline = models.add("yes"), models.add(fail_first_call)
    baseline.can_respond.clear()
    first_id, second_id = (
        project.start(candidate.build_side(), baseline.build_side("v1"), name=name, repetitions=2)
        for name in ("one", "two")
    )
    wait_until(lambda: baseline.in_flight == 8)
    baseline.can_respond.set()
    for experiment_id in (first_id, second_id):
        assert get_replay_counts(project.wait_for_results(experiment_id)["baseline"]) == ReplayCounts(
            replayed=6, failed=2
        )

    retried = project.run_action(first_id, "retry-failed-replays")

    assert get_replay_counts(retried["baseline"]) == ReplayCounts(replayed=8)
    assert retried["has_failures"] is False
    assert len(baseline.calls) == 10
    assert len(candidate.calls) == 16
    assert get_metric(retried, "correct")["baseline"]["scored"] == 8
    assert get_metric(retried, "replay_failed")["baseline"]["mean"] == 0
    assert get_replay_counts(project.wait_for_results(second_id)["baseline"]) == ReplayCounts(replayed=6, failed=2)
    assert get_replay_counts(project.run_action(second_id, "retry-failed-replays")["baseline"]) == ReplayCounts(
        reused=2, replayed=6
    )
    assert len(baseline.calls) == 10
    conversations = project.get(f"experiments/{second_id}/test-cases/q0")["conversations"]["baseline"]
    assert len({conversation["id"] for conversation in conversations}) == 2
    assert project.post(f"experiments/{first_id}/retry-failed-replays").json()["code"] == "nothing_to_do"


def test_retry_resumes_misconfigured_side_after_fix(project, models):
    project.write_cases(build_case(index, "no") for index in range(1200))
    model = models.add(lambda call: build_error_response(401))
    failed = project.compare(model.build_side(), "recorded")
    assert failed["status"] == "Failed"
    model.answer = lambda call: "yes"

    results = project.run_action(failed["id"], "retry-failed-replays")

    assert results["status"] == "Finished"
    assert results["candidate"]["error"] is None
    assert get_metric(results, "correct")["paired"] == 1200


def test_duration_is_flagged_against_recording_and_after_retry_of_whole_side(project, models):
    project.write_cases(build_case(index, "no", turn_facts=[{"duration": 1}]) for index in range(4))
    assert project.compare(models.add().build_side(), "recorded")["measured_apart"]
    model = models.add(lambda call: build_error_response(400))
    failed = project.compare(model.build_side(), models.add().build_side())
    model.answer = lambda call: "yes"

    assert project.run_action(failed["id"], "retry-failed-replays")["measured_apart"]


def test_cancel_keeps_replays_shared_with_another_experiment(project, models):
    baseline = models.add("no")
    baseline.can_respond.clear()
    first_id, second_id = (
        project.start(models.add("yes").build_side(), baseline.build_side("v1", concurrency=1)) for _ in range(2)
    )
    wait_until(lambda: baseline.in_flight)

    project.run_action(first_id, "cancel")
    baseline.can_respond.set()

    assert get_replay_counts(project.wait_for_results(second_id)["baseline"]) == ReplayCounts(replayed=4)
    assert len(baseline.calls) == 4
    assert get_replay_counts(project.wait_for_results(first_id)["baseline"]) == ReplayCounts()


def test_change_side_requires_confirmation_reuses_replays_and_ignores_late_results(project, models):
    blocked_model = models.add("late")
    replacement_model = models.add("yes")
    baseline = models.add("no")
    blocked_model.can_respond.clear()
    experiment_id = project.start(blocked_model.build_side("slow"), baseline.build_side("v1"))
    project.post("pipeline-versions", replacement_model.build_side("quick"))
    wait_until(lambda: blocked_model.in_flight == 4)

    def build_change_request(version, **fields):
        return {"role": "candidate", "to": {"pipeline": "support", "version": version}, **fields}

    rejection = project.post(f"experiments/{experiment_id}/change-side", build_change_request("quick"))
    assert rejection.status_code == 409
    assert rejection.json()["code"] == "needs_confirmation"
    assert replacement_model.calls == []
    assert (
        project.post(f"experiments/{experiment_id}/change-side", build_change_request("v1")).json()["code"]
        == "same_version"
    )
    changed = project.run_action(experiment_id, "change-side", build_change_request("quick", confirm=True))
    blocked_model.can_respond.set()
    wait_until(lambda: len(project.get("replays", version="slow")["items"]) == 4)

    assert project.wait_for_results(experiment_id) == changed
    assert changed["candidate"]["version"] == "quick"
    assert get_metric(changed, "correct")["candidate"]["mean"] == 1
    reverted = project.run_action(experiment_id, "change-side", build_change_request("slow"))
    assert get_replay_counts(reverted["candidate"]) == ReplayCounts(reused=4)
    assert get_metric(reverted, "correct")["candidate"]["mean"] == 0
    assert len(blocked_model.calls) == len(replacement_model.calls) == len(baseline.calls) == 4


def test_change_side_drops_previous_versions_metrics_and_flags_duration(project, models):
    metrics = project.write_metrics(
        "def by_reply(conversation, case): return {conversation.answer: 1, 'any': 1}", "by_reply"
    )
    before = project.compare(models.add("old").build_side("v2"), models.add("base").build_side("v1"), metrics=metrics)
    project.post("pipeline-versions", models.add("new").build_side("v3"))

    change = {"role": "candidate", "to": {"pipeline": "support", "version": "v3"}, "confirm": True}
    after = project.run_action(before["id"], "change-side", change)

    assert {metric["key"] for metric in after["metrics"] if metric["evaluator"] == "by_reply"} == {"any", "base", "new"}
    assert before["measured_apart"] is False
    assert after["measured_apart"] is True


def test_rerun_repeats_only_failed_evaluations(project, models):
    pipeline = models.add("yes")
    judge = models.add(lambda call: build_error_response(403) if '"user": "1"' in call.question else PASS_VERDICT)
    first = project.compare(
        pipeline.build_side(), pipeline.build_side(), metrics=[CORRECT_METRIC, build_judge_metric(judge)]
    )
    assert get_metric(first, "good")["paired"] == 3
    assert first["candidate"]["failed_evaluations"] == 1
    assert first["candidate"]["failed_in_code"] == 0
    judge.answer = lambda call: PASS_VERDICT

    results = project.run_action(first["id"], "rerun-failed-evaluations")

    assert len(judge.calls) == 8 + 2
    assert len(pipeline.calls) == 8
    assert get_metric(results, "good")["paired"] == 4
    assert results["has_failures"] is False
    assert results["candidate"]["evaluations"] == 8
    assert project.get_conversation(results, "q1")["scores"][1]["error"] is None


def test_rescore_previews_and_repeats_every_evaluation_without_replaying(project, models):
    project.write_cases(build_case(index, "no") for index in range(4))
    pipeline, judge = models.add("yes"), models.add(PASS_VERDICT)
    first = project.compare(pipeline.build_side(), "recorded", metrics=[CORRECT_METRIC, build_judge_metric(judge)])
    code = {"file": "m.py", "function": "f", "files": {"m.py": "def f(conversation, case): return 7"}}
    project.post("evaluators", {"name": "added", "code": code})
    project.post("metric-groups", {"name": "test", "evaluators": ["good", "added"]})
    judge.answer = lambda call: '{"label": "fail"}'

    preview = project.post(f"experiments/{first['id']}/rescore", {"preview": True}).json()["result"]
    assert preview["evaluations"] == 16
    assert preview["replays"] == 0
    assert preview["evaluators"] == ["good", "added"]
    assert project.wait_for_results(first["id"]) == first
    results = project.run_action(first["id"], "rescore")

    assert len(judge.calls) == 16
    assert len(pipeline.calls) == 4
    assert results["status"] == "Finished"
    assert [metric["name"] for metric in results["metrics"][:2]] == ["good", "added"]
    assert get_metric(results, "good")["baseline"]["labels"] == {"fail": 4}
    assert get_metric(results, "added")["paired"] == 4
    assert project.get_conversation(results)["scores"][0]["rationales"] == {}


def test_rescore_covers_cancelled_experiment_larger_than_dispatch_window(project, models):
    project.write_cases(build_case(index, "no") for index in range(1500))

    def block_after_200_calls(call):
        if len(model.calls) >= 200:
            model.can_respond.clear()
        return "yes"

    model = models.add(block_after_200_calls)
    experiment_id = project.start(model.build_side(), "recorded")
    wait_until(lambda: project.get(f"experiments/{experiment_id}")["candidate"]["replayed"])
    assert project.post(f"experiments/{experiment_id}/rescore").json()["code"] == "still_running"
    project.run_action(experiment_id, "cancel")
    model.answer = lambda call: "yes"
    model.can_respond.set()

    results = project.run_action(experiment_id, "rescore")

    assert results["status"] == "Failed"
    assert results["candidate"]["error"] == "Cancelled"
    for role in ("candidate", "baseline"):
        assert get_metric(results, "correct")[role]["scored"] == results[role]["replayed"] + results[role]["reused"] > 0


def test_second_experiment_reuses_baseline_replays_and_scores(project, models):
    baseline, judge = models.add("the old answer"), models.add(PASS_VERDICT)
    for _ in range(2):
        results = project.compare(
            models.add().build_side(), baseline.build_side("v1"), metrics=[build_judge_metric(judge)]
        )

    assert len(baseline.calls) == 4
    assert sum("the old answer" in call.question for call in judge.calls) == 4
    assert len(judge.calls) == 12
    assert get_metric(results, "good")["paired"] == 4


def test_rename_and_delete_keep_conversations(project, system, models):
    sides = models.add().build_side("v2"), models.add().build_side("v1")
    path = f"{project.base_path}/experiments/{project.compare(*sides)['id']}"

    system.http.patch(path, json={"name": "better"}).raise_for_status()
    assert system.http.get(path).json()["name"] == "better"
    system.http.delete(path).raise_for_status()

    assert system.http.get(path).status_code == 404
    assert system.http.delete(path).status_code == 404
    assert project.get("experiments")["items"] == []
    assert len(project.get("replays")["items"]) == 8
    assert get_replay_counts(project.compare(*sides)["baseline"]) == ReplayCounts(reused=4)


@pytest.mark.parametrize("mode", ["FIRST_USER_MESSAGE", "ALL_USER_MESSAGES"])
def test_suites_and_single_replays_started_over_broker_are_reused(project, system, models, mode):
    cases = [build_case(index, "no", "more", "no") for index in range(3)]
    project.write_cases(cases)
    model, version = models.add("yes"), {"pipeline": "support", "version": "v1"}
    commands = {
        "RegisterPipelineVersion": model.build_side("v1"),
        "SaveDataset": {"name": "two", "test_cases": cases[:2]},
        "StartReplaySuite": {"name": "suite", "dataset": "two", "pipeline": version, "mode": mode},
        "StartReplay": {"test_case": cases[2], "pipeline": version, "mode": mode},
    }
    system.produce(
        "commands",
        *({"id": kind, "type": kind, "workspace": project.workspace, "data": data} for kind, data in commands.items()),
    )

    for command_id, kind, replayed_count in (("StartReplaySuite", "suite", 2), ("StartReplay", "replay", 1)):
        results = project.wait_for_results(
            project.get(f"commands/{command_id}", wait=30)["data"]["result"]["experiment"]
        )
        assert results["status"] == "Finished"
        assert results["baseline"] is None
        assert get_replay_counts(results["candidate"]) == ReplayCounts(replayed=replayed_count)
        assert [item["id"] for item in project.get("experiments", kind=kind)["items"]] == [results["id"]]
    expected_turn_count = 1 if mode == "FIRST_USER_MESSAGE" else 2
    replays = sorted(project.get("replays")["items"], key=lambda replay: replay["test_case"])
    assert [replay["test_case"] for replay in replays] == ["q0", "q1", "q2"]
    assert {replay["facts"]["turns"] for replay in replays} == {expected_turn_count}
    assert get_replay_counts(project.compare(version, "recorded", replay=mode)["candidate"]) == ReplayCounts(reused=3)


def test_actions_run_from_command_line(rematch, project_directory, models):
    candidate = models.add(
        lambda call: build_error_response(401) if call.headers["Authorization"] == "Bearer stale" else "yes"
    )
    metrics = project_directory.write_metrics("def fragile(conversation, case): return 1 / int(case.id[1])", "fragile")
    experiment_path = project_directory.write_experiment(
        candidate.build_side(api_key_env="KEY"), models.add("no").build_side(), metrics=metrics, name="actions"
    )
    experiment_id = rematch.json("compare", experiment_path, status=3, KEY="stale")["id"]

    assert get_replay_counts(rematch.json("retry", experiment_id, KEY="new")["candidate"]) == ReplayCounts(replayed=4)
    project_directory.write_metrics("def fragile(conversation, case): return 2", "fragile")
    rerun_process = rematch("rerun", experiment_id)
    assert f"rematch rescore {experiment_id} --evaluator fragile" in rerun_process.stderr
    assert "1 errored" in rerun_process.stdout
    assert (
        get_metric(rematch.json("rerun", experiment_id, "--file", experiment_path, "--yes"), "fragile")["paired"] == 4
    )
    assert "8 evaluations (fragile)" in rematch("rescore", experiment_id, status=2).stderr
    assert rematch.json("rescore", experiment_id, "--yes")["status"] == "Finished"
    assert "needs 4 replays" in rematch("change", experiment_id, "baseline", "--file", experiment_path, status=2).stderr
    results = rematch.json("change", experiment_id, "baseline", "--file", experiment_path, "--yes")
    assert get_replay_counts(results["baseline"]) == ReplayCounts(replayed=4)
    assert "assistant: no" in rematch("grid", experiment_id, "baseline").stdout
    assert "assistant: no" in rematch("replays", rematch("replays").stdout.split()[0]).stdout
    rematch("rename", experiment_id, "renamed")
    rematch("cancel", experiment_id)
    assert "'renamed'" in rematch("delete", experiment_id, status=2).stderr
    rematch("delete", experiment_id, "--yes")
    assert experiment_id not in json.dumps(rematch.json("experiments"))


def test_rescore_completes_cancelled_rescore_and_rerun_repeats_its_failures(project, models):
    judge = models.add(PASS_VERDICT)
    experiment_id = project.compare(
        models.add().build_side(), models.add().build_side(), metrics=[build_judge_metric(judge)]
    )["id"]
    judge.can_respond.clear()
    project.post(f"experiments/{experiment_id}/rescore")
    assert project.run_action(experiment_id, "cancel")["status"] == "Failed"
    judge.answer = lambda call: build_error_response(403)
    judge.can_respond.set()
    assert project.run_action(experiment_id, "rescore")["status"] == "Finished"
    judge.answer = lambda call: '{"label": "fail"}'

    results = project.run_action(experiment_id, "rerun-failed-evaluations")

    assert get_metric(results, "good")["baseline"]["labels"] == {"fail": 4}
