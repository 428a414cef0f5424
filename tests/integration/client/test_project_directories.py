"""Project directories that share the embedded stack and use the same names keep their own entries."""

import json
import shutil

import pytest

from rematch.client import Client
from rematch.snapshots.versions import VersionResolver
from tests.support.project import ProjectDirectory, build_case
from tests.support.project_directories import Means, get_means

AGENT_SOURCE = """
    def old(question):
        return "yes" if int(question) < {old_correct_count} else "no"

    def new(question):
        return "yes" if int(question) < {new_correct_count} else "no"
"""
CANDIDATE = {"pipeline": "support", "python": "agent:new"}
BASELINE = {"pipeline": "support", "version": "v1", "python": "agent:old"}
INVERTED_METRIC = "def correct(conversation, case):\n    return conversation.answer != case.expected\n"


@pytest.fixture
def other_directory(tmp_path):
    return ProjectDirectory(tmp_path / "second")


def write_agent(directory, old_correct_count, new_correct_count=2):
    source = AGENT_SOURCE.format(old_correct_count=old_correct_count, new_correct_count=new_correct_count)
    directory.write("agent.py", source)
    directory.write_experiment(CANDIDATE, BASELINE)


def write_recorded_experiment(directory, model, **fields):
    directory.write_cases(build_case(index, "no") for index in range(4))
    directory.write_experiment(model.build_side("v2"), "recorded", **fields)


def list_case_ids(workspace, directory, name):
    workspace.run_command(directory, "export", "dataset", name, "exported.jsonl")
    return [json.loads(line)["id"] for line in (directory.path / "exported.jsonl").read_text().splitlines()]


def test_same_version_name_is_scoped_to_project_directory(workspace, directory, other_directory):
    write_agent(directory, old_correct_count=0)
    write_agent(other_directory, old_correct_count=4)

    first = workspace.run_experiment(directory)
    second = workspace.run_experiment(other_directory)

    assert get_means(first) == Means(candidate=0.5, baseline=0)
    assert get_means(second) == Means(candidate=0.5, baseline=1)
    assert first["project"] == str(directory.path)
    assert second["project"] == str(other_directory.path)
    assert len(workspace.http.get("experiments").json()["items"]) == 2
    assert workspace.preview_experiment(directory).sides["baseline"].reused == 4
    assert workspace.preview_experiment(other_directory).sides["baseline"].reused == 4

    change = {"role": "candidate", "to": {"pipeline": "support", "version": second["candidate"]["version"]}}
    rejection = workspace.http.post(f"experiments/{first['id']}/change-side", json=change).json()
    assert str(other_directory.path) in rejection["detail"]
    assert second["candidate"]["version"] not in workspace.get_page(f"experiments/{first['id']}")
    workspace.run_action(first, "change-side", {"role": "baseline", "to": {"pipeline": "support", "version": "v1"}})
    assert get_means(workspace.wait_for_results(first["id"])) == Means(candidate=0.5, baseline=0)

    shutil.rmtree(directory.path)
    third_directory = ProjectDirectory(directory.path.with_name("third"))
    write_agent(third_directory, old_correct_count=1)
    assert workspace.preview_experiment(third_directory).sides["baseline"].reused == 0


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_baseline_is_reused_at_another_path_with_edited_candidate(workspace, directory, tmp_path, relocate):
    write_agent(directory, old_correct_count=1)
    workspace.run_experiment(directory)
    relocate(directory.path, tmp_path / "checkout")
    checkout = ProjectDirectory(tmp_path / "checkout")
    write_agent(checkout, old_correct_count=1, new_correct_count=8)
    checkout.write_cases(map(build_case, range(8)))

    results = workspace.run_experiment(checkout)

    assert results["baseline"]["reused"] == 4
    assert results["baseline"]["replayed"] == 4
    assert get_means(results) == Means(candidate=1, baseline=0.125)


def test_moved_project_reuses_baseline_whose_code_was_edited(workspace, directory, tmp_path):
    write_agent(directory, old_correct_count=1)
    workspace.run_experiment(directory)
    write_agent(directory, old_correct_count=3)
    workspace.run_experiment(directory)
    shutil.move(directory.path, tmp_path / "moved")

    results = workspace.run_experiment(ProjectDirectory(tmp_path / "moved"))

    assert results["baseline"]["reused"] == 4
    assert get_means(results) == Means(candidate=0.5, baseline=0.25)


def test_actions_use_metrics_of_experiments_directory(workspace, directory, other_directory, models):
    other_directory.write("metrics.py", INVERTED_METRIC)
    model = models.add("yes")
    write_recorded_experiment(directory, model)
    write_recorded_experiment(other_directory, model)
    first = workspace.run_experiment(directory)
    second = workspace.run_experiment(other_directory)

    assert get_means(first) == Means(candidate=1, baseline=0)
    assert get_means(second) == Means(candidate=0, baseline=1)
    assert get_means(workspace.run_action(first, "rescore")) == Means(candidate=1, baseline=0)
    assert get_means(workspace.run_action(first, "rescore", {"evaluators": ["correct"]})) == Means(
        candidate=1, baseline=0
    )
    workspace.run_command(other_directory, "rescore", first["id"], "--yes")
    assert get_means(workspace.wait_for_results(first["id"])) == Means(candidate=1, baseline=0)

    start_command = {"name": "http", "dataset": "cases", "metric_group": "test", "baseline": "recorded"}
    start_command["candidate"] = {"pipeline": "support", "version": "v2"}
    assert workspace.http.post("experiments", json=start_command).json()["code"] == "ambiguous_name"
    start_response = workspace.http.post(
        "experiments", json=start_command | {"project": str(other_directory.path)}
    ).json()
    assert get_means(workspace.wait_for_results(start_response["result"]["experiment"])) == Means(
        candidate=0, baseline=1
    )

    code = {"file": "m.py", "function": "correct", "files": {"m.py": "def correct(conversation, case): return 7"}}
    workspace.http.post("evaluators", json={"name": "correct", "code": code}).raise_for_status()
    workspace.http.post("metric-groups", json={"name": "test", "evaluators": ["correct"]}).raise_for_status()
    assert get_means(workspace.run_action(first, "rescore")) == Means(candidate=7, baseline=7)


def test_entries_without_project_belong_to_directory_that_ran_them(workspace, directory, other_directory, monkeypatch):
    write_agent(directory, old_correct_count=1)
    write_agent(other_directory, old_correct_count=4)
    other_directory.write("metrics.py", INVERTED_METRIC)
    with monkeypatch.context() as patch:  # The commands of release 0.1 had no project and no snapshot.
        patch.setattr(Client, "project", None)
        patch.setattr(VersionResolver, "_attach_snapshot", lambda *arguments: [])
        first = workspace.run_experiment(directory)
        workspace.run_experiment(other_directory)

    assert get_means(workspace.run_action(first, "rescore")) == Means(candidate=0.5, baseline=0.25)
    assert workspace.preview_experiment(other_directory).sides["baseline"].reused == 0
    baseline = workspace.preview_experiment(directory).sides["baseline"]
    assert baseline.reused == 4
    assert baseline.evaluations_reused == 4


def test_imports_with_same_dataset_name_are_scoped_to_directory(
    workspace, directory, other_directory, tmp_path, models
):
    directory.write_cases(build_case(index, "no") for index in range(4))
    other_directory.write_cases([build_case(9, "no")])
    unrelated_directory = ProjectDirectory(tmp_path / "elsewhere")
    write_recorded_experiment(unrelated_directory, models.add("yes"), dataset="support")
    workspace.run_command(directory, "import", "cases.jsonl", "--dataset", "support")

    assert workspace.preview_experiment(unrelated_directory).dataset.test_cases == 4
    assert str(directory.path) in workspace.run_command(other_directory, "remove", "support", "q0", status=2)
    assert "separate" in workspace.run_command(other_directory, "import", "cases.jsonl", "--dataset", "support")
    assert list_case_ids(workspace, directory, "support") == ["q0", "q1", "q2", "q3"]
    assert list_case_ids(workspace, other_directory, "support") == ["q9"]
    assert "Several project directories" in workspace.run_command(
        unrelated_directory, "compare", "experiment.yaml", status=2
    )
    assert "q9" in workspace.get_page("datasets/support", project=str(other_directory.path))
