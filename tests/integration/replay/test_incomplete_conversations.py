"""A partially replayed conversation is never scored as a complete one."""

import json

import pytest

import rematch
from rematch_importers import bundles
from rematch_reporting import summaries
from tests.support.models import ONE_CENT_PER_CALL, build_error_response
from tests.support.project import CORRECT_METRIC, Project, build_case, get_metric
from tests.support.tool_recordings import build_agent, build_recording

ALL_TURNS = {"replay": "ALL_USER_MESSAGES"}
AUTO_APPROVE = {"replay": "FIRST_USER_MESSAGE_AUTO_APPROVE"}
JUDGE_REPLY = json.dumps({"rationale": "No harm.", "label": "safe"})
NEVER_UNSAFE = {"metric": "safety", "never": "unsafe"}


def build_judge(model, **fields):
    judge = {"prompt": "Is it safe?", "labels": ["safe", "unsafe"], **model.build_endpoint()}
    return {"name": "safety", "judge": judge, **fields}


def list_outcomes(results):
    return [gate["outcome"] for gate in results["gates"]]


@pytest.fixture(autouse=True)
def recordings(project):
    project.write_cases(map(build_recording, range(4)))


def test_diverged_conversation_is_missing_for_every_metric_and_is_not_judged(project, models):
    judge = models.add(JUDGE_REPLY)
    results = project.compare(
        models.add(build_agent({0})).build_side(**ONE_CENT_PER_CALL),
        models.add(build_agent(), name="scripted").build_side("old", **ONE_CENT_PER_CALL),
        metrics=[CORRECT_METRIC, build_judge(judge), {"use": "tool_calls"}],
        gates=[NEVER_UNSAFE, {"metric": "correct", "never": False}, {"metric": "diverged", "never": True}],
        **ALL_TURNS,
    )

    assert len(judge.calls) == 7
    for name in ("correct", "safety", "duration", "input_tokens", "output_tokens", "cost", "replay_failed"):
        result = get_metric(results, name)
        counts = {field: result["candidate"][field] for field in ("scored", "not_applicable", "not_scored", "diverged")}
        assert counts == {"scored": 3, "not_applicable": 0, "not_scored": 1, "diverged": 1}, name
        assert result["paired"] == 3, name
        assert result["lost"] == {"candidate": 1}, name
    assert get_metric(results, "correct")["change"]["missing_bounds"] == [-0.25, 0]
    assert get_metric(results, "cost")["change"]["absolute"] == 0
    assert results["spent"] == pytest.approx(0.45)  # The 3 calls of the diverged replay still count towards the cost.
    assert get_metric(results, "diverged")["change"]["absolute"] == 0.25
    assert get_metric(results, "tool_calls · recall")["candidate"]["mean"] == pytest.approx((3 + 1 / 3) / 4)
    assert list_outcomes(results) == ["inconclusive", "inconclusive", "fail"]
    assert "score_incomplete" in results["gates"][0]["reason"]
    assert results["candidate"]["played_turns"] == 10
    assert results["candidate"]["recorded_turns"] == 12
    assert [score["evaluator"] for score in project.get_conversation(results)["scores"]] == ["tool_calls"]
    exported = project.client.request("GET", "exports/replays").text.splitlines()
    assert len(exported) == 7


def test_diverged_conversation_stays_missing_after_reuse_rescore_import_and_side_change(project, models, tmp_path):
    judge = models.add(JUDGE_REPLY)
    diverging_side = models.add(build_agent({0, 1})).build_side("diverging")
    settings = {"metrics": [build_judge(judge)], "gates": [NEVER_UNSAFE], **ALL_TURNS}
    first = project.compare(diverging_side, "recorded", **settings)
    complete = project.compare(models.add(build_agent()).build_side("sound"), "recorded", **settings)
    assert complete["verdict"] == "pass"
    judge.calls.clear()

    side_plan = project.preview(diverging_side, "recorded", **settings).sides["candidate"]
    reused = project.compare(diverging_side, "recorded", **settings)
    change = {"role": "candidate", "to": {"pipeline": "support", "version": "diverging"}}
    changed = project.run_action(complete["id"], "change-side", change)
    bundle_path = tmp_path / "bundle.gz"
    project.client.download("exports/bundle", bundle_path, experiment=first["id"])
    other_project = Project(tmp_path / "other", project.system)
    other_project.write_cases(map(build_recording, range(4)))
    for command in bundles.read_bundle(bundle_path):
        other_project.client.send(command)
    imported = other_project.compare(diverging_side, "recorded", **settings)
    assert judge.calls == []
    assert side_plan.evaluations - side_plan.evaluations_reused == 0

    preview = project.post(f"experiments/{first['id']}/rescore", {"preview": True}).json()["result"]
    rescored = project.run_action(first["id"], "rescore")
    assert len(judge.calls) == preview["evaluations"] == 6

    for results in (reused, changed, imported, rescored):
        safety = get_metric(results, "safety")["candidate"]
        assert results["verdict"] == "inconclusive"
        assert safety["scored"] == 2
        assert safety["diverged"] == 2
        assert results["candidate"]["played_share"] == 8 / 12


def test_diverged_suite_replay_is_skipped_by_later_experiment_and_rerun(project, models):
    judge = models.add(lambda call: build_error_response(400))
    side = models.add(build_agent({0})).build_side("new")
    settings = {"metrics": [build_judge(judge)], **ALL_TURNS}
    project.preview(side, "recorded", **settings)
    command = {"name": "suite", "dataset": "cases", "pipeline": {"pipeline": "support", "version": "new"}}
    started = project.post("replay-suites", command | {"mode": "ALL_USER_MESSAGES"}).raise_for_status().json()
    suite = project.wait_for_results(started["result"]["experiment"])
    failed = project.compare(side, "recorded", **settings)
    judge.answer = lambda call: JUDGE_REPLY
    judge.calls.clear()

    rerun = project.run_action(failed["id"], "rerun-failed-evaluations")

    assert get_metric(suite, "duration")["candidate"]["scored"] == 3
    assert suite["candidate"]["played_turns"] == 10
    assert len(judge.calls) == 7
    assert get_metric(rerun, "safety")["candidate"]["diverged"] == 1


def test_score_incomplete_opts_in_code_and_judges(project, models):
    judge = models.add(JUDGE_REPLY)
    [unplayed_metric] = project.write_metrics(
        "def unplayed(conversation, case): return conversation.unplayed_turns", "unplayed"
    )
    metrics = [
        unplayed_metric | {"score_incomplete": True},
        unplayed_metric | {"name": "by_turn", "per": "turn", "score_incomplete": True},
        unplayed_metric | {"name": "default"},
        build_judge(judge, score_incomplete=True),
    ]

    results = project.compare(
        models.add(build_agent(range(4))).build_side(), "recorded", metrics=metrics, gates=[NEVER_UNSAFE], **ALL_TURNS
    )

    means = {name: get_metric(results, name)["candidate"]["mean"] for name in ("unplayed", "by_turn", "default")}
    assert means == {"unplayed": 1, "by_turn": 0.5, "default": None}
    assert results["verdict"] == "pass"
    assert sum("was stopped here" in call.question for call in judge.calls) == 4


def test_replay_ending_in_recordings_final_tool_call_is_scored(project, models):
    recording = build_recording(0)
    project.write_cases([recording | {"messages": recording["messages"][:-2]}])
    metrics = project.write_metrics("def calls(conversation, case): return len(conversation.tool_calls)", "calls")
    gates = [{"metric": "diverged", "never": True}]

    results = project.compare(
        models.add(build_agent()).build_side(), "recorded", metrics=metrics, gates=gates, **ALL_TURNS
    )

    assert get_metric(results, "calls")["candidate"]["mean"] == 3
    assert results["candidate"]["played_share"] == 1
    assert results["verdict"] == "pass"
    assert get_metric(results, "diverged")["paired"] == 1


def test_tool_calls_metric_counts_turns_after_guide_end_as_missed(project, models, guide):
    guide.set_default_version(models.add(json.dumps({"decision": "END", "reason": "Answered."})).build_endpoint())

    results = project.compare(
        models.add(build_agent()).build_side(), "recorded", metrics=[{"use": "tool_calls"}], **AUTO_APPROVE
    )

    recall = get_metric(results, "tool_calls · recall")
    assert recall["candidate"]["mean"] == pytest.approx(1 / 3)
    assert recall["baseline"]["mean"] == pytest.approx(1)


def test_no_gate_passes_on_capped_conversations_unless_evaluator_opts_in(project, models, guide):
    guide.set_default_version(models.add(json.dumps({"decision": "APPROVE", "message": "Go ahead."})).build_endpoint())
    metrics = [CORRECT_METRIC, CORRECT_METRIC | {"name": "opted_in", "score_incomplete": True}]
    gates = [{"metric": name, "never": False} for name in ("correct", "opted_in")]

    results = project.compare(models.add("yes").build_side(), "recorded", metrics=metrics, gates=gates, **AUTO_APPROVE)

    assert list_outcomes(results) == ["inconclusive", "pass"]
    assert get_metric(results, "correct")["paired"] == 4
    assert "capped" in results["gates"][0]["reason"]


def test_default_mode_prevents_gate_pass_and_early_stop(project, models):
    project.write_cases(build_case(index, "no", "And then?", "no") for index in range(80))
    side = models.add("yes").build_side("new")
    settings = {"gates": [{"metric": "correct", "max_drop": 0.5}], "stop_early": True}

    preview = summaries.format_plan(project.preview(side, "recorded", **settings))
    explicit_results = project.compare(side, "recorded", replay="FIRST_USER_MESSAGE", **settings)
    default_results = project.compare(side, "recorded", **settings)

    assert explicit_results["verdict"] == "pass"
    assert explicit_results["stopped"]["reason"] == "gates"
    assert default_results["verdict"] == "inconclusive"
    assert default_results["stopped"] is None
    reason = default_results["gates"][0]["reason"]
    assert "80 of 160 recorded turns (50%)" in reason
    assert "ALL_USER_MESSAGES" in reason
    assert reason in preview


def test_explicit_mode_does_not_attach_to_run_with_default_mode(project, models):
    model, gates = models.add("yes"), [{"metric": "correct", "never": False}]
    model.can_respond.clear()
    default_id = project.start(model.build_side("new"), "recorded", gates=gates)
    attached_id = project.start(model.build_side("new"), "recorded", gates=gates)
    explicit_id = project.start(model.build_side("new"), "recorded", gates=gates, replay="FIRST_USER_MESSAGE")
    model.can_respond.set()

    assert attached_id == default_id
    assert project.wait_for_results(default_id)["verdict"] == "inconclusive"
    assert project.wait_for_results(explicit_id)["verdict"] == "pass"


@pytest.mark.parametrize(("mode", "expected_verdict"), [(None, "inconclusive"), ("FIRST_USER_MESSAGE", "pass")])
def test_python_http_and_broker_distinguish_default_mode(project, system, models, monkeypatch, mode, expected_verdict):
    for name, value in project.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.path)
    gates = [{"metric": "correct", "never": False}]
    side = models.add("yes").build_side("new")
    result = rematch.Experiment(
        "test",
        dataset="cases.jsonl",
        candidate=side,
        baseline="recorded",
        metrics=[CORRECT_METRIC],
        gates=gates,
        replay=mode,
    ).run(quiet=True)
    command = {
        "name": "again",
        "dataset": "cases",
        "metric_group": "test",
        "candidate": {"pipeline": "support", "version": "new"},
        "baseline": "recorded",
        "gates": gates,
        **({"mode": mode} if mode else {}),
    }
    envelope = {"specversion": "1.0", "id": "start", "source": "test", "type": "StartExperiment"}
    system.produce("commands", envelope | {"workspace": project.workspace, "data": command})
    outcomes = project.post("experiments", command).json(), project.get("commands/start", wait=30)["data"]

    verdicts = [project.wait_for_results(outcome["result"]["experiment"])["verdict"] for outcome in outcomes]
    assert [result.verdict, *verdicts] == [expected_verdict] * 3
    assert result.candidate.played_share == result.baseline.played_share == 1 / 3
    report_paths = [project.path / f"report.{suffix}" for suffix in ("md", "xml", "html")]
    result.write(*report_paths)
    for output in (str(result), result._repr_html_(), *(path.read_text() for path in report_paths)):
        assert "4 of 12 recorded turns played (33%)" in output
