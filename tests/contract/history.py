"""A short scenario in one workspace that produces most event types."""

import json

from rematch_importers import bundles
from rematch_runtime.store.content import decompress
from tests.support.models import ONE_CENT_PER_CALL, build_error_response
from tests.support.project import CORRECT_METRIC, Project, build_case, list_sessions
from tests.support.spans import build_three_turn_spans, export_spans
from tests.support.system import wait_until

PREVIEW = {
    "name": "again",
    "dataset": "cases",
    "metric_group": "test",
    "candidate": {"pipeline": "support", "version": "new"},
    "baseline": "recorded",
    "preview": True,
}
"""A preview command. Its plan reflects the coordinator's state: the catalogue, reusable work and past costs."""


def run_scenario(project, models, guide):
    _import_recordings(project, models)
    _run_actions(project, models, guide)
    _run_gated_experiment(project, models)


def _import_recordings(project, models):
    export_spans(project, build_three_turn_spans())
    project.post("imports", {"test_cases": [build_case("private", "forget me")]}).raise_for_status()
    [private_session] = [row for row in list_sessions(project) if row["id"] == "qprivate"]
    project.post("erasures", {"conversation": private_session["key"]}).raise_for_status()
    response = project.post("metric-groups", {"name": "refused", "evaluators": ["unknown"]})
    assert response.status_code == 422, response.text

    other_project, bundle = Project(project.path / "elsewhere", project.system), project.path / "bundle.gz"
    results = other_project.compare(models.add("from a bundle").build_side("bundled"), models.add().build_side())
    other_project.client.download("exports/bundle", bundle, experiment=results["id"], role="candidate")
    for command in bundles.read_bundle(bundle):
        project.client.send(command)


def _run_actions(project, models, guide):
    project.write_cases(build_case(index, "no", tags=[] if index % 2 else ["even"]) for index in range(3))
    guide.set_default_version(models.add(json.dumps({"decision": "END", "reason": "Answered."})).build_endpoint())
    flaky_model = models.add(lambda call: build_error_response(400) if call.question == "2" else "yes")
    judge = models.add(
        lambda call: (
            build_error_response(429, **{"Retry-After": "1"})
            if call is judge.calls[0]
            else json.dumps({"rationale": "Fine.", "label": "pass"})
        )
    )
    metrics = [
        CORRECT_METRIC,
        {"name": "good", "judge": {"prompt": "Good?", "labels": ["pass", "fail"], **judge.build_endpoint()}},
    ]
    mode = "FIRST_USER_MESSAGE_AUTO_APPROVE"
    experiment_id = project.compare(
        flaky_model.build_side("flaky"), models.add("no").build_side("old"), metrics=metrics, replay=mode
    )["id"]
    flaky_model.answer = lambda call: "no"
    project.run_action(experiment_id, "retry-failed-replays")
    project.run_action(experiment_id, "change-side", {"role": "baseline", "to": "recorded", "confirm": True})
    project.run_action(experiment_id, "rescore", {"evaluators": ["correct"]})
    project.client.request("PATCH", f"experiments/{experiment_id}", json={"name": "renamed"})
    project.post("pipeline-versions", models.add("It improved.").build_side("v1") | {"pipeline": "AI-Summary"})
    project.run_action(experiment_id, "summary", {"model": {"pipeline": "AI-Summary", "version": "v1"}})
    project.get(f"experiments/{experiment_id}/summary", wait=30)

    blocked_model = models.add("late")
    blocked_model.can_respond.clear()
    cancelled_id = project.start(blocked_model.build_side("slow"), "recorded")
    wait_until(lambda: blocked_model.in_flight == 3)
    project.run_action(cancelled_id, "cancel")
    blocked_model.can_respond.set()
    wait_until(lambda: len(project.get("replays", version="slow")["items"]) == 3)
    project.client.request("DELETE", f"experiments/{cancelled_id}")


def _run_gated_experiment(project, models):
    project.write_cases(build_case(index, "yes" if index % 2 else "no") for index in range(20))

    def build_reply(call):
        # Block the last two calls, or the Experiment could end before the interim analysis at 16 test cases.
        if len(model.calls) == 18:
            model.can_respond.clear()
        return "yes" if int(call.question) % 3 else "no"

    model = models.add(build_reply)
    limits = {"gates": [{"metric": "correct", "max_drop": 0.02}], "stop_early": True, "max_cost": 0.05}
    stopped_results = project.compare(model.build_side("new", concurrency=1, **ONE_CENT_PER_CALL), "recorded", **limits)
    project.post(f"experiments/{stopped_results['id']}/continue", {"max_cost": 1}).raise_for_status()
    events_query = "select message from coordinator.events where experiment = $1"
    wait_until(
        lambda: any(
            b"GatesUnsettled" in decompress(row[0])
            for row in project.system.execute_sql(events_query, stopped_results["id"])
        )
    )
    model.can_respond.set()
    project.wait_for_results(stopped_results["id"])
