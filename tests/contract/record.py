"""Writes this version's baseline. `make baseline` runs it through pytest, for the fixtures; `make test` does not."""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.contract import baselines, history
from tests.support.project import list_sessions
from tools.contract import publish


def _list_requests(project):
    paths = ["experiments", "datasets", "evaluators", "metric-groups", "pipeline-versions", "sessions"]
    paths += [
        "replays?version=bundled",
        "replays?version=slow",
        *(f"sessions/{row['key']}" for row in list_sessions(project)),
    ]
    for experiment in project.get("experiments")["items"]:
        views = ["results", "test-cases", "test-cases/q0", "test-cases/q2"]
        if experiment["name"] == "renamed":
            views.append("summary")
        paths += [f"experiments/{experiment['id']}/{view}" for view in views]
    return [*({"path": path} for path in paths), {"path": "experiments", "body": history.PREVIEW}]


def test_record_baseline(project, system, models, guide, tmp_path):
    history.run_scenario(project, models, guide)
    staging_directory = tmp_path / "baseline"
    shutil.copytree(publish.CONTRACT_DIRECTORY, staging_directory, ignore=shutil.ignore_patterns("asyncapi.json"))
    baselines.save_log(system, project.workspace, staging_directory)
    responses = [
        request
        | {"answer": baselines.send_recorded_request(system, project.workspace, request).raise_for_status().json()}
        for request in _list_requests(project)
    ]
    baselines.write_jsonl(staging_directory / "answers.jsonl", responses)

    text = "".join(file.read_text() for file in staging_directory.iterdir())
    private_values = (Path.home(), Path.cwd(), tempfile.gettempdir(), sys.base_prefix + "/", system.api_key)
    assert [value for value in map(str, private_values) if value in text] == []
    shutil.copytree(
        staging_directory, baselines.create_release_directory(baselines.BASELINES_DIRECTORY), dirs_exist_ok=True
    )
