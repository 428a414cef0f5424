"""Release 0.1 scored diverged conversations as whole ones. Those stored scores no longer count.

`diverged/backup.dump` was written by 0.1. It has one Experiment on four of `build_recording`'s test cases, of which two
diverged in their second turn. The judge `safety` and `tool_calls` scored all four, and the gate `never: unsafe` passed.
"""

from contextlib import closing
from pathlib import Path

import pytest

from tests.support.project import Project, get_metric
from tests.support.system import Shell, System


@pytest.fixture(scope="module")
def project(servers, tmp_path_factory):
    directory = tmp_path_factory.mktemp("diverged")
    with closing(System(servers, directory, REMATCH_USER_CODE="refuse")) as system:
        backup = Path(__file__).with_name("diverged") / "backup.dump"
        Shell(directory / "home", **system.settings)("restore", backup, "--yes")
        system.start()
        yield Project(directory / "project", system, "shop")


@pytest.fixture(scope="module")
def stored_results(project):
    [experiment] = project.get("experiments")["items"]
    return project.wait_for_results(experiment["id"])


def rerun_experiment(project, stored_results):
    command = {
        "name": "again",
        "dataset": "cases",
        "metric_group": "test",
        "candidate": {"pipeline": "support", "version": "diverging"},
        "baseline": "recorded",
        "mode": "ALL_USER_MESSAGES",
        "gates": [gate["gate"] for gate in stored_results["gates"]],
    }
    return project.wait_for_results(
        project.post("experiments", command).raise_for_status().json()["result"]["experiment"]
    )


def test_stored_scores_of_diverged_conversations_are_neither_shown_nor_reused(project, stored_results):
    reused_results = rerun_experiment(project, stored_results)

    for results in (stored_results, reused_results):
        safety = get_metric(results, "safety")["candidate"]
        assert results["verdict"] == "inconclusive"
        assert safety["scored"] == 2
        assert safety["diverged"] == 2
        assert get_metric(results, "diverged")["candidate"]["mean"] == 0.5
    assert reused_results["candidate"]["reused"] == 4
    assert reused_results["candidate"]["played_share"] == 8 / 12


def test_the_stored_tool_calls_evaluator_is_not_user_code_and_its_new_version_counts_unplayed_turns(
    project, stored_results
):
    rescore_options = {"evaluators": ["tool_calls"]}
    old_recall = get_metric(project.run_action(stored_results["id"], "rescore", rescore_options), "tool_calls · recall")
    project.post("evaluators", {"name": "tool_calls", "use": "tool_calls"}).raise_for_status()
    new_recall = get_metric(project.run_action(stored_results["id"], "rescore", rescore_options), "tool_calls · recall")

    old_counts = {field: old_recall["candidate"][field] for field in ("scored", "errored", "diverged")}
    assert old_counts == {"scored": 2, "errored": 0, "diverged": 2}
    assert new_recall["paired"] == 4
    assert new_recall["candidate"]["mean"] == pytest.approx(2 / 3)
