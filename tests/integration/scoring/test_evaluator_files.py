"""Both sides are scored from the same project files, and a score is reused only while those are unchanged."""

import shutil

import pytest

from tests.support.models import build_error_response
from tests.support.project import ProjectDirectory
from tests.support.project_directories import EmbeddedWorkspace, Means, get_means
from tests.support.system import wait_until

METRICS_SOURCE = """
    from pathlib import Path

    def clean(conversation, case):
        return conversation.answer not in Path("banned.txt").read_text().split()

    def correct(conversation, case):
        return conversation.answer == case.expected
"""
JUDGE_SOURCE = """
    import json
    from pathlib import Path

    SCORE = int(Path(__file__).with_name("score.txt").read_text())

    def judge(question):
        return json.dumps({"rationale": "From the file.", "score": SCORE})
"""


def write_experiment(directory, candidate, baseline, source=METRICS_SOURCE, names=("clean", "correct")):
    directory.write("banned.txt", "maybe")
    directory.write_experiment(
        candidate.build_side("v2"), baseline.build_side("v1"), metrics=directory.write_metrics(source, *names)
    )


def count_reused_evaluations(workspace, directory):
    return workspace.preview_experiment(directory).sides["baseline"].evaluations_reused


def test_changed_file_rescores_reused_baseline_for_that_evaluator_only(workspace, directory, models):
    baseline = models.add("yes")
    write_experiment(directory, models.add("yes"), baseline)
    assert get_means(workspace.run_experiment(directory), "clean") == Means(candidate=1, baseline=1)
    directory.write("report.md", "Not read by any Evaluator.")
    assert count_reused_evaluations(workspace, directory) == 8

    directory.write("banned.txt", "yes")

    assert count_reused_evaluations(workspace, directory) == 4
    assert get_means(workspace.run_experiment(directory), "clean") == Means(candidate=0, baseline=0)
    assert len(baseline.calls) == 4
    directory.write("banned.txt", "maybe")
    assert count_reused_evaluations(workspace, directory) == 8
    assert get_means(workspace.run_experiment(directory), "clean") == Means(candidate=1, baseline=1)


def test_python_judge_is_rescored_when_its_file_changes(workspace, directory, models):
    directory.write("judging.py", JUDGE_SOURCE)
    directory.write("score.txt", "1")
    judge = {"name": "quality", "judge": {"prompt": "Good?", "range": [1, 5], "python": "judging:judge"}}
    directory.write_experiment(models.add("yes").build_side("v2"), models.add("yes").build_side("v1"), metrics=[judge])
    assert get_means(workspace.run_experiment(directory), "quality") == Means(candidate=1, baseline=1)
    assert count_reused_evaluations(workspace, directory) == 4

    directory.write("score.txt", "5")

    assert get_means(workspace.run_experiment(directory), "quality") == Means(candidate=5, baseline=5)


def test_file_change_mid_run_fails_scores_until_rerun_scores_both_sides(workspace, directory, models):
    candidate = models.add("yes")
    write_experiment(directory, candidate, models.add("yes"))
    candidate.can_respond.clear()
    experiment_id = workspace.start_experiment(directory)
    wait_until(lambda: workspace.client.get_experiment(experiment_id).baseline.status.is_terminal)
    directory.write("banned.txt", "yes")
    candidate.can_respond.set()
    results = workspace.wait_for_results(experiment_id)

    assert results["candidate"]["failed_evaluations"] == 4
    assert get_means(results, "clean").candidate is None
    assert "banned.txt changed" in workspace.http.get(f"experiments/{experiment_id}/test-cases/q0").text
    results = workspace.run_action(results, "rerun-failed-evaluations")
    assert get_means(results, "clean") == Means(candidate=0, baseline=0)
    assert results["has_failures"] is False


@pytest.mark.parametrize("action", ["retry-failed-replays", "change-side"])
def test_action_after_file_change_rescores_both_sides(workspace, directory, models, action):
    failing_questions = {"0", "1"}
    candidate = models.add(lambda call: build_error_response(400) if call.question in failing_questions else "yes")
    write_experiment(directory, candidate, models.add("yes"))
    results = workspace.run_experiment(directory)
    failing_questions.clear()
    directory.write("banned.txt", "yes")

    change = {"role": "candidate", "to": {"pipeline": "support", "version": "v2"}, "confirm": True}
    results = workspace.run_action(results, action, change if action == "change-side" else None)

    assert get_means(results, "clean") == Means(candidate=0, baseline=0)
    assert get_means(results) == Means(candidate=1, baseline=1)
    assert results["has_failures"] is False


def test_bundle_carries_file_digests_to_another_checkout(workspace, directory, models, rematch, monkeypatch, tmp_path):
    write_experiment(directory, models.add("yes"), models.add("yes"))
    results = workspace.run_experiment(directory)
    workspace.run_command(directory, "bundle", results["id"], "--side", "baseline", "baseline.gz")
    checkout = ProjectDirectory(tmp_path / "checkout")
    shutil.copytree(directory.path, checkout.path, dirs_exist_ok=True)
    other_workspace = EmbeddedWorkspace(rematch, monkeypatch)

    other_workspace.run_command(checkout, "unbundle", "baseline.gz")

    assert count_reused_evaluations(other_workspace, checkout) == 8
    checkout.write("banned.txt", "yes")
    assert count_reused_evaluations(other_workspace, checkout) == 4


def test_evaluator_may_write_its_own_cache_file(workspace, directory, models):
    source = """
        from pathlib import Path

        def cached(conversation, case):
            cache = Path("cache.txt")
            entries = cache.read_text() if cache.exists() else ""
            with cache.open("a") as file:
                file.write(case.id)
            return len(entries) >= 0
    """
    write_experiment(directory, models.add("yes"), models.add("yes"), source, ["cached"])

    results = workspace.run_experiment(directory)

    assert get_means(results, "cached") == Means(candidate=1, baseline=1)
    assert results["has_failures"] is False
