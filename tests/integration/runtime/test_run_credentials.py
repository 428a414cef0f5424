"""A run keeps the API key that it started with, until an action on that run supplies another."""

import json
from collections import Counter

import pytest

from tests.support.models import build_error_response
from tests.support.project import ReplayCounts, build_case, get_replay_counts
from tests.support.system import wait_until

CASE_COUNT = 24
"""More than a worker claims at a concurrency of 1, so that most calls are prepared after another run has started."""


def get_api_key(call):
    return call.headers["Authorization"].removeprefix("Bearer ")


def count_calls_by_api_key(model):
    return Counter(map(get_api_key, model.calls))


def add_judge(models):
    return models.add(json.dumps({"rationale": "Fine.", "label": "pass"}))


@pytest.fixture
def start_with_key(project, monkeypatch):
    project.write_cases(build_case(index, "yes") for index in range(CASE_COUNT))

    def start_experiment(api_key, model, version=None, judge=None, **fields):
        monkeypatch.setenv("MODEL_KEY", api_key)
        settings = {"api_key_env": "MODEL_KEY", "concurrency": 1}
        if judge:
            definition = {"prompt": "Polite?", "labels": ["pass", "fail"], **judge.build_endpoint(**settings)}
            fields["metrics"] = [{"name": "polite", "judge": definition}]
        return project.start(model.build_side(version, **settings), "recorded", name=api_key, **fields)

    return start_experiment


def test_starting_a_run_does_not_change_the_key_of_another(project, models, start_with_key):
    first_model, first_judge = models.add(), add_judge(models)
    second_model, second_judge = models.add(), add_judge(models)
    first_model.can_respond.clear()
    first_judge.can_respond.clear()
    first_id = start_with_key("first-key", first_model, judge=first_judge)
    project.wait_for_results(start_with_key("second-key", second_model, judge=second_judge))
    project.client.save_secret("MODEL_KEY", first_model.url, "workspace-key")
    first_model.can_respond.set()
    first_judge.can_respond.set()
    project.wait_for_results(first_id)

    assert count_calls_by_api_key(first_model) == {"first-key": CASE_COUNT}
    assert count_calls_by_api_key(first_judge) == {"first-key": 2 * CASE_COUNT}
    assert count_calls_by_api_key(second_model) == {"second-key": CASE_COUNT}
    assert count_calls_by_api_key(second_judge) == {"second-key": 2 * CASE_COUNT}


def test_a_run_does_not_wait_for_calls_made_with_another_key(project, models, start_with_key):
    model, judge = models.add(), add_judge(models)
    model.can_respond.clear()
    judge.can_respond.clear()
    first_id = start_with_key("first-key", model, "v1", judge)
    wait_until(lambda: model.calls and judge.calls)
    second_id = start_with_key("second-key", model, "v1", judge)
    project.run_action(first_id, "cancel")
    wait_until(lambda: all(count_cancelled_jobs(project, schema) for schema in ("replay", "scoring")))
    model.can_respond.set()
    judge.can_respond.set()

    assert project.wait_for_results(second_id)["status"] == "Finished"
    assert count_calls_by_api_key(model) == {"first-key": 1, "second-key": CASE_COUNT}
    assert count_calls_by_api_key(judge) == {"first-key": 1, "second-key": 2 * CASE_COUNT}


def count_cancelled_jobs(project, schema):
    query = f"select count(*) from {schema}.jobs where workspace = $1 and withdrawn"
    return project.system.execute_sql(query, project.workspace)[0][0]


def test_runs_with_equal_keys_share_calls(project, models, start_with_key):
    model = models.add()
    model.can_respond.clear()
    experiment_ids = [start_with_key("one-key", model, "v1", repetitions=count) for count in (1, 2)]
    model.can_respond.set()

    assert [project.wait_for_results(experiment_id)["status"] for experiment_id in experiment_ids] == ["Finished"] * 2
    assert count_calls_by_api_key(model) == {"one-key": 2 * CASE_COUNT}


def test_an_action_takes_its_callers_key_or_a_corrected_one_but_not_another_runs(project, models, run, start_with_key):
    model = models.add(lambda call: build_error_response(400) if call.question == "0" else "yes")
    first_id = start_with_key("first-key", model)
    project.wait_for_results(first_id)
    project.wait_for_results(start_with_key("other-key", models.add()))

    project.run_action(first_id, "retry-failed-replays")
    assert get_api_key(model.calls[-1]) == "first-key"

    run("retry", first_id, MODEL_KEY="shell-key")
    assert get_api_key(model.calls[-1]) == "shell-key"

    project.client.save_secret("MODEL_KEY", model.url, "corrected-key")
    results = project.run_action(first_id, "retry-failed-replays")
    assert get_replay_counts(results["candidate"]) == ReplayCounts(replayed=CASE_COUNT - 1, failed=1)
    assert get_api_key(model.calls[-1]) == "corrected-key"


def test_a_run_that_supplies_no_key_keeps_the_workspaces_value_at_its_start(project, models, start_with_key):
    model = models.add()
    model.can_respond.clear()
    for api_key in ("replaced-key", "workspace-key"):
        project.client.save_secret("MODEL_KEY", model.url, api_key)
    experiment_id = project.start(model.build_side(api_key_env="MODEL_KEY", concurrency=1), "recorded")
    project.wait_for_results(start_with_key("other-key", models.add()))
    model.can_respond.set()
    project.wait_for_results(experiment_id)

    assert count_calls_by_api_key(model) == {"workspace-key": CASE_COUNT}


def test_an_unknown_secret_version_is_rejected(project, models, start_with_key):
    experiment_id = start_with_key("first-key", models.add())
    project.wait_for_results(experiment_id)

    response = project.post(f"experiments/{experiment_id}/rescore", {"secret_versions": ["0123"]})

    assert "no secret version '0123'" in response.json()["detail"]
