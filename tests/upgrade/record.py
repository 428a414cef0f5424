"""Writes this version's backup, exports and API responses. `make baseline` runs it through pytest, for the fixtures."""

import json
import shutil
from contextlib import closing

from rematch.client import Client
from tests.contract.baselines import create_release_directory, write_jsonl
from tests.support.project import CORRECT_METRIC, Project
from tests.support.spans import build_three_turn_spans, export_spans
from tests.support.system import Shell, System, wait_until
from tests.upgrade import scenario
from tests.upgrade.scenario import build_side, build_test_cases


def run_experiments(project, models):
    """Return the id of each Experiment by name. `running` is blocked in its second turn, and in its judge."""
    project.write_cases(build_test_cases(scenario.FINISHED_CASE_COUNT))
    ids = {"finished": project.compare(**scenario.FINISHED_EXPERIMENT)["id"]}

    project.write_cases(build_test_cases(100))
    stop_options = {
        "gates": [{"metric": "correct", "max_drop": 0.02}],
        "stop_early": True,
        "replay": "FIRST_USER_MESSAGE",
    }
    stopped_results = project.compare(
        build_side("broken"), build_side("old"), name="stopped", metrics=[CORRECT_METRIC], **stop_options
    )
    assert stopped_results["stopped"], "The Experiment did not stop early."
    assert stopped_results["compared"] < 100, stopped_results["compared"]
    ids["stopped"] = stopped_results["id"]

    project.write_cases(build_test_cases(5))
    models.blocked_model.can_respond.clear()
    models.is_blocking = lambda body: body["messages"][-1]["content"] in ("3", "4")
    ids["cancelled"] = project.start(build_side("cancelled"), "recorded", name="cancelled")
    wait_until(lambda: project.get(f"experiments/{ids['cancelled']}/results")["metrics"][0]["paired"] == 3)
    project.run_action(ids["cancelled"], "cancel")

    blocked_count = len(models.blocked_model.calls)

    def is_blocking(body):
        if body["model"] == "judge":
            return "confirm 2" in json.dumps(body)
        return body["model"] == "running" and body["messages"][-1]["content"] in ("confirm 3", "4")

    models.is_blocking = is_blocking
    fields = {"name": "running", "metrics": scenario.METRICS, "replay": "ALL_USER_MESSAGES"}
    ids["running"] = project.start(build_side("running"), "recorded", **fields)
    wait_until(lambda: len(models.blocked_model.calls) == blocked_count + 4)
    wait_until(lambda: project.get(f"experiments/{ids['running']}")["candidate"]["evaluations"] == 8)
    return ids


def list_paths(project, experiment_ids):
    paths = ["datasets", "datasets/cases/test-cases", "evaluators", "metric-groups", "pipeline-versions", "sessions"]
    paths += [f"sessions/{session['key']}" for session in project.get("sessions", pipeline="shop")["items"]]
    for name in ("finished", "stopped", "cancelled"):
        base_path = f"experiments/{experiment_ids[name]}"
        paths += [f"{base_path}/results", f"{base_path}/test-cases", f"{base_path}/test-cases/q0"]
    return [*paths, f"experiments/{experiment_ids['session_run']}/scorecards"]


def test_record_release(servers, tmp_path, monkeypatch):
    monkeypatch.setenv(scenario.SECRET_NAME, scenario.SECRET_VALUE)
    staging_directory = tmp_path / "staging"
    staging_directory.mkdir()
    with (
        closing(scenario.ProxyModelServer()) as models,
        closing(System(servers, tmp_path, REMATCH_USER_CODE="trust", **models.proxy_settings)) as system,
    ):
        system.start()
        project = Project(tmp_path / "project", system, scenario.WORKSPACE)
        api_key = project.post("keys", {"name": "ci", "level": "write"}).json()["key"]
        export_spans(project, build_three_turn_spans())
        ids = run_experiments(project, models)
        run_command = {"name": "sessions", "metric_group": "stopped", "sessions": {"pipeline": "shop"}}
        ids["session_run"] = project.wait_for_results(project.post("runs", run_command).json()["result"]["experiment"])[
            "id"
        ]

        client = Client(system.url, api_key, scenario.WORKSPACE)
        client.download("exports/bundle", staging_directory / "bundle.gz", experiment=ids["finished"], role="baseline")
        for extension in ("jsonl", "csv", "xlsx"):
            client.download(
                "exports/dataset", staging_directory / f"dataset.{extension}", name="cases", format=extension
            )
        responses = ({"path": path, "response": project.get(path)} for path in list_paths(project, ids))
        write_jsonl(staging_directory / "responses.jsonl", responses)
        (staging_directory / "manifest.json").write_text(
            json.dumps({"api_key": api_key, "experiments": ids}, indent=2) + "\n"
        )
        Shell(tmp_path / "home", **system.settings)("backup", staging_directory / "backup.dump")
    shutil.copytree(staging_directory, create_release_directory(scenario.RELEASES_DIRECTORY), dirs_exist_ok=True)
