"""Clusters of test cases, from the file to the verdict."""

import json

import pytest

from rematch.errors import Refused
from rematch_contracts.commands import EraseConversation
from tests.support.project import build_case, get_metric


def copy_cases(case_count, copy_count):
    return [build_case(index, id=f"q{index}-{copy}") for copy in range(copy_count) for index in range(case_count)]


def add_side(models, wrong_count=0, version=None):
    """Return a side whose model answers the first `wrong_count` questions wrongly."""
    return models.add(lambda call: "no" if int(call.question) < wrong_count else "yes").build_side(version)


def test_duplicate_test_cases_do_not_increase_significance(project, models, run):
    sides = add_side(models, version="new"), add_side(models, 3, version="old")
    gates = [{"metric": "correct", "max_drop": 0.01}]
    project.write_cases(copy_cases(30, 1))
    original = project.compare(*sides, gates=gates)
    project.write_cases(copy_cases(30, 4))
    copied = project.compare(*sides, gates=gates)

    assert original["clusters"] == 30
    assert copied["clusters"] == 30
    assert copied["cluster_by"] is None
    assert get_metric(copied, "correct")["paired"] == 120
    assert get_metric(copied, "correct")["clusters"] == 30
    assert copied["candidate"]["reused"] == 30
    original_change, copied_change = (get_metric(results, "correct")["change"] for results in (original, copied))
    assert copied_change["p_value"] == pytest.approx(0.25)
    assert copied_change["clear"] is False
    assert copied_change["interval"] == pytest.approx(original_change["interval"])
    assert original["verdict"] == "inconclusive"
    assert copied["verdict"] == "inconclusive"
    assert "120 test cases in 30 clusters" in run("results", copied["id"])
    # Values are stored by execution index, which clusters reorder.
    rows = project.get(f"experiments/{copied['id']}/test-cases", limit=120)["items"]
    improved_ids = {row["id"] for row in rows if row["metrics"][0]["change"]}
    assert improved_ids == {f"q{index}-{copy}" for index in range(3) for copy in range(4)}


@pytest.mark.parametrize(("mode", "expected_count"), [("FIRST_USER_MESSAGE", 3), ("ALL_USER_MESSAGES", 4)])
def test_default_clusters_group_identical_requests(project, models, mode, expected_count):
    system_message = {"role": "system", "content": "Another document."}
    project.write_cases(
        [
            build_case(0, id="original"),
            build_case(0, "another reply", id="annotated", expected="no", metadata={"a": 1}, tags=["b"]),
            build_case(0, "reply", "second request", id="longer"),
            build_case(0, id="inputs", inputs={"a": 1, "b": 2}),
            build_case(0, id="reordered-inputs", inputs={"b": 2, "a": 1}),
            build_case(0, id="system", messages=[system_message, *build_case(0)["messages"]]),
        ]
    )
    assert project.preview(add_side(models), add_side(models), replay=mode).clustering.count == expected_count


def test_cluster_by_metadata_key_is_unaffected_by_erasure(project, models):
    tasks = [7, "7", 7.0, "b", "b", None, ""]
    project.write_cases(build_case(index, metadata={"source": {"task": task}}) for index, task in enumerate(tasks))
    results = project.compare(add_side(models), add_side(models), cluster_by="metadata.source.task")
    assert results["clusters"] == 4
    assert results["cluster_by"] == "metadata.source.task"

    session = project.get(f"experiments/{results['id']}/test-cases/q0")["session"]
    project.client.send(EraseConversation(conversation=session))
    assert project.wait_for_results(results["id"])["clusters"] == 4


def test_unknown_cluster_by_key_is_rejected(project, models):
    with pytest.raises(Refused, match=r"cluster_by names 'metadata\.tsak', which no test case has"):
        project.start(add_side(models), add_side(models), cluster_by="metadata.tsak")


def test_importers_cluster_by_the_task_id(project, models, run):
    trials = [{"task_id": index // 4, "trial": index % 4, "traj": build_case(index)["messages"]} for index in range(12)]
    project.write("tau.json", json.dumps(trials))
    assert "same metadata.task_id are one cluster" in run("import", "tau.json", "--dataset", "command")
    project.post("uploads", content=json.dumps(trials), params={"name": "tau.json", "dataset": "http"})

    sides = add_side(models), add_side(models)
    for dataset in ("tau.json", "command", "http"):
        clustering = project.preview(*sides, dataset=dataset).clustering
        assert clustering.cluster_by == "metadata.task_id"
        assert clustering.count == 3
    assert project.preview(*sides, dataset="http", cluster_by="metadata.trial").clustering.count == 4


def test_imported_row_id_does_not_split_duplicates(project, models):
    project.write("rows.csv", "question_id,question\n" + "".join(f"{index},{index % 5}\n" for index in range(20)))
    clustering = project.preview(add_side(models), add_side(models), dataset="rows.csv").clustering
    assert clustering.cluster_by == "metadata.question_id"
    assert clustering.count == 5


def test_early_stop_counts_whole_clusters(project, models):
    sides = add_side(models, version="new"), add_side(models, version="old")
    project.write_cases(copy_cases(100, 1))
    original = project.compare(*sides, gates=[{"metric": "correct", "max_drop": 0.2}], stop_early=True)
    project.write_cases(copy_cases(100, 3))
    copied = project.compare(*sides, gates=[{"metric": "correct", "max_drop": 0.2}], stop_early=True)

    assert copied["verdict"] == "pass"
    assert copied["stopped"]["reason"] == "gates"
    assert copied["compared"] == 3 * copied["clusters"] == get_metric(copied, "correct")["paired"]
    assert abs(copied["clusters"] - original["clusters"]) < 16  # The interval between interim analyses.


def test_experiment_stored_without_clustering_uses_default_clusters(project, models):
    project.write_cases(case | {"metadata": {"id": case["id"]}} for case in copy_cases(30, 4))
    independent = project.compare(add_side(models), add_side(models, 3), cluster_by="metadata.id")
    assert independent["clusters"] == 120
    assert get_metric(independent, "correct")["change"]["clear"] is True

    [row] = project.system.execute_sql("select progress from projection.experiments where id = $1", independent["id"])
    progress = json.loads(row["progress"])
    del progress["plan"]["clustering"]  # As version 0.1 stored it.
    update_sql = "update projection.experiments set progress = $2 where id = $1"
    project.system.execute_sql(update_sql, independent["id"], json.dumps(progress).encode())

    results = project.wait_for_results(independent["id"])
    assert results["clusters"] == 30
    assert get_metric(results, "correct")["change"]["p_value"] == pytest.approx(0.25)
