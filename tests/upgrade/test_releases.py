"""The data that each release stored opens intact on the current code."""

import json
from contextlib import closing
from types import SimpleNamespace

import pytest

from rematch.client import Client
from rematch_importers.dataset_reader import DatasetReader
from tests.contract.baselines import read_jsonl
from tests.support.documents import list_differences
from tests.support.project import Project
from tests.support.system import Shell, System, wait_until
from tests.upgrade import scenario


@pytest.fixture(scope="module", params=sorted(scenario.RELEASES_DIRECTORY.iterdir()), ids=lambda path: path.name)
def release(request, servers, tmp_path_factory):
    """The current services, on the restored backup of one release."""
    directory, work_directory = request.param, tmp_path_factory.mktemp("upgrade")
    manifest = json.loads((directory / "manifest.json").read_text())
    with (
        closing(scenario.ProxyModelServer()) as models,
        closing(System(servers, work_directory, REMATCH_USER_CODE="trust", **models.proxy_settings)) as system,
    ):
        operator = Shell(work_directory / "home", **system.settings)
        operator("restore", directory / "backup.dump", "--yes")
        system.start()
        project = Project(work_directory / "project", system, scenario.WORKSPACE)
        # Every request of these tests is authorized by the API key in the backup.
        project.client = Client(system.url, manifest["api_key"], scenario.WORKSPACE)
        resumed = project.wait_for_results(manifest["experiments"]["running"])
        yield SimpleNamespace(
            directory=directory,
            experiments=manifest["experiments"],
            system=system,
            operator=operator,
            project=project,
            calls=models.model.calls,
            resumed=resumed,
            resumed_calls=list(models.model.calls),
        )


def list_changed_values(release):
    return [
        difference
        for recorded in read_jsonl(release.directory / "responses.jsonl")
        for difference in list_differences(
            recorded["response"], release.project.get(recorded["path"]), recorded["path"]
        )
    ]


def get_candidate_values(results):
    candidates = {metric["name"]: metric["candidate"] for metric in results["metrics"]}
    return {
        name: candidates[name]["labels"] or candidates[name]["mean"] for name in ("correct", "exact_match", "polite")
    }


def test_the_api_returns_the_stored_values(release):
    assert list_changed_values(release) == []


def test_a_rebuilt_projection_returns_the_stored_values(release):
    release.operator("rebuild")

    assert list_changed_values(release) == []


def test_rebuilt_coordinator_state_keeps_the_stored_values(release):
    release.system.stop("experiment-coordinator")
    release.system.execute_sql("delete from coordinator.outcomes")
    release.system.start()
    wait_until(lambda: release.system.execute_sql("select from coordinator.outcomes"))

    assert list_changed_values(release) == []


def test_the_running_experiment_finishes_with_the_stored_secret_and_repeats_no_finished_call(release):
    assert release.resumed["status"] == "Finished"
    assert get_candidate_values(release.resumed) == {"correct": 1, "exact_match": 1, "polite": {"pass": 5}}
    pipeline_calls = [call for call in release.resumed_calls if call.body["model"] == "running"]
    assert sorted(call.question for call in pipeline_calls) == ["4", "confirm 3", "confirm 4"]
    judge_call_count = len(release.resumed_calls) - len(pipeline_calls)
    assert judge_call_count == 4  # Test cases 2 to 4 of the Candidate, and test case 2 of the Baseline.


def test_the_same_experiment_file_reuses_conversations_and_scores(release, monkeypatch):
    monkeypatch.delenv(scenario.SECRET_NAME, raising=False)
    release.calls.clear()
    release.project.write_cases(scenario.build_test_cases(scenario.FINISHED_CASE_COUNT))

    results = release.project.compare(**scenario.FINISHED_EXPERIMENT)

    assert {role: results[role]["reused"] for role in ("candidate", "baseline")} == {"candidate": 7, "baseline": 8}
    assert [call.question for call in release.calls] == ["5"]  # The one replay that had failed.
    assert get_candidate_values(results) == {"correct": 1, "exact_match": 1, "polite": {"pass": 7}}


def test_the_cancelled_experiment_continues_with_its_missing_replays(release):
    release.calls.clear()

    results = release.project.run_action(release.experiments["cancelled"], "continue", {})

    assert results["status"] == "Finished"
    assert sorted(call.question for call in release.calls) == ["3", "4"]


def test_the_bundle_is_reused_in_another_workspace(release, tmp_path):
    project = Project(tmp_path, release.system)
    Shell(tmp_path / "home", **project.variables)("unbundle", release.directory / "bundle.gz")
    project.write_cases(scenario.build_test_cases(scenario.FINISHED_CASE_COUNT))

    plan = project.preview(**scenario.FINISHED_EXPERIMENT)

    assert plan.sides["baseline"].to_replay == 0


@pytest.mark.parametrize("extension", ["jsonl", "csv", "xlsx"])
def test_a_dataset_export_imports_as_the_same_test_cases(release, extension):
    test_cases = DatasetReader(release.directory / f"dataset.{extension}")

    imported = [test_case.model_dump(include={"id", "expected", "tags"}) for test_case in test_cases]

    expected = scenario.build_test_cases(5)
    assert imported == [{name: test_case[name] for name in ("id", "expected", "tags")} for test_case in expected]
