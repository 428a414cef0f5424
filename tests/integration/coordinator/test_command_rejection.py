"""A command that is rejected after its handler has recorded events changes nothing."""

from tests.support.system import wait_until


def read_experiment_rows(project, experiment_id):
    execute_sql = project.system.execute_sql
    return {
        "event_numbers": execute_sql(
            "select number from coordinator.events where experiment = $1 order by 1", experiment_id
        ),
        "state": execute_sql("select state from coordinator.experiments where id = $1", experiment_id),
    }


def test_a_rejected_side_change_does_not_cancel_the_running_side(project, models):
    candidate, baseline, replacement = models.add("yes"), models.add("no"), models.add("yes")
    project.preview(replacement.build_side("v3"), baseline.build_side("v1"))  # Registers the version.
    candidate.can_respond.clear()
    baseline.can_respond.clear()
    experiment_id = project.start(candidate.build_side("v2"), baseline.build_side("v1"))
    wait_until(lambda: candidate.in_flight == baseline.in_flight == 4)
    expected_rows = read_experiment_rows(project, experiment_id)
    selector = {field: replacement.build_side("v3")[field] for field in ("pipeline", "version")}

    # The handler cancels the side before it resolves the secret versions.
    body = {"role": "candidate", "to": selector, "confirm": True, "secret_versions": ["unknown"]}
    response = project.post(f"experiments/{experiment_id}/change-side", body)

    assert "no secret version 'unknown'" in response.text
    assert read_experiment_rows(project, experiment_id) == expected_rows
    candidate.can_respond.set()
    baseline.can_respond.set()
    results = project.wait_for_results(experiment_id)
    assert results["status"] == "Finished"
    assert results["candidate"]["replayed"] == 4


def test_a_rejected_rescore_does_not_replace_the_evaluators(project, models):
    experiment_id = project.compare(models.add("yes").build_side("v2"), models.add("no").build_side("v1"))["id"]
    expected_rows = read_experiment_rows(project, experiment_id)

    response = project.post(f"experiments/{experiment_id}/rescore", {"secret_versions": ["unknown"]})

    assert "no secret version 'unknown'" in response.text
    assert read_experiment_rows(project, experiment_id) == expected_rows
