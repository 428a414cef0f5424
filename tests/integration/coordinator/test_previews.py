"""Previews and trials, which use definitions without saving them."""

import pytest

from rematch_contracts.commands import TryEvaluator
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.handlers import code_policy
from tests.support.project import build_case, get_metric

DEFINITION_KINDS = ("pipeline-versions", "datasets", "evaluators", "metric-groups")


def read_catalogue(project):
    return {kind: project.get(kind)["items"] for kind in DEFINITION_KINDS}


def test_previews_trials_and_declined_actions_do_not_modify_catalogue(run, project, models):
    candidate, baseline = models.add("yes"), models.add("no")
    experiment_id = project.compare(candidate.build_side("v2"), baseline.build_side("v1"))["id"]
    project.post("imports", {"test_cases": [build_case(0, "yes")]}).raise_for_status()
    expected_catalogue = read_catalogue(project)
    project.write_cases(map(build_case, range(5)))
    project.write_metrics("def correct(conversation, case): return 7")
    experiment_path = project.write_experiment(
        candidate.build_side(), baseline.build_side("v1") | {"description": "edited"}
    )

    assert "v1: 1 to replay, 4 reused" in run("compare", experiment_path, "--preview")
    assert run("score", experiment_path, "--preview") == "Run:       1 recorded conversation\n1 evaluation to run.\n"
    trial_output = run("try", experiment_path, "correct", "--on", "candidate")
    run("rescore", experiment_id, "--file", experiment_path, status=2)

    assert "Trial:     support run-" in trial_output
    assert trial_output.count("correct: 7") == 3
    assert read_catalogue(project) == expected_catalogue
    assert get_metric(project.run_action(experiment_id, "rescore"), "correct")["candidate"]["mean"] == 1


def test_unsaved_definitions_are_validated_and_limited_to_previews_and_trials(project, models):
    model = models.add("yes")
    version = {"pipeline": "support", "version": "v1"}
    unsaved = {
        "pipeline_versions": [version | model.build_endpoint()],
        "dataset": {"name": "d", "test_cases": [build_case(0)]},
    }
    suite = {"name": "s", "dataset": "d", "pipeline": version, "unsaved": unsaved}

    def preview_suite(**overrides):
        return project.post("replay-suites", suite | {"preview": True} | overrides).json()

    assert preview_suite()["result"]["plan"]["sides"]["candidate"]["to_replay"] == 1
    assert "only for a preview or a trial" in preview_suite(preview=False)["detail"]
    assert preview_suite(unsaved=None)["code"] == "unknown_name"
    project.post("pipeline-versions", version | model.build_endpoint(system="Be brief.")).raise_for_status()
    assert preview_suite()["code"] == "version_taken"


def test_experiment_file_field_name_gets_hint_despite_other_errors(project):
    detail = project.post("experiments", {"replay": "ALL_USER_MESSAGES"}).json()["detail"]

    assert detail.startswith(
        "replay: unknown field (an experiment file says replay where HTTP and the broker say mode)"
    )


def test_code_policy_denies_unsaved_evaluator_code():
    code = {"file": "m.py", "function": "f", "files": {"m.py": "def f(conversation, case): return 1"}}
    trial = TryEvaluator(evaluator="e", dataset="d", unsaved={"evaluators": [{"name": "e", "code": code}]})

    with pytest.raises(CommandRejectedError, match="This needs Python"):
        code_policy.check_code_policy(trial, "refuse")
