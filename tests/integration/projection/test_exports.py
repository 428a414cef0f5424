"""Exports and bundles."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import pytest

from tests.support.project import (
    CORRECT_METRIC,
    ReplayCounts,
    build_case,
    get_metric,
    get_replay_counts,
    list_dataset_cases,
)
from tests.support.spans import build_three_turn_spans, export_spans
from tests.support.system import run_async, wait_until


@pytest.mark.parametrize("file_format", ["jsonl", "csv", "xlsx"])
def test_exported_dataset_round_trips(run, project, file_format):
    export_spans(project, build_three_turn_spans())
    run("add", "d")
    project.post(
        "imports",
        {
            "dataset": "d",
            "test_cases": [build_case(1, "=1+1", expected="007", tags=["a"], source={"origin": "x"}, setup="pass")],
        },
    )

    run("export", "dataset", "d", f"out.{file_format}")
    run("import", f"out.{file_format}", "--dataset", "copy")

    assert list_dataset_cases(project, "copy") == list_dataset_cases(project)


def test_results_sessions_and_replays_are_exported(run, project, models):
    project.write_cases([build_case(0, "no"), build_case(1, "yes", id="=cmd")])
    results = project.compare(models.add("yes").build_side(), "recorded")
    run("import", "cases.jsonl")

    for arguments in (("results", results["id"]), ("sessions",), ("replays",)):
        run("export", *arguments, f"{arguments[0]}.jsonl")
    run("export", "results", results["id"], "results.csv")

    rows, sessions, replays = (
        [json.loads(line) for line in (project.path / f"{name}.jsonl").read_text().splitlines()]
        for name in ("results", "sessions", "replays")
    )
    assert [row["id"] for row in rows] == ["q0", "=cmd"]
    assert [row["correct (candidate)"] for row in rows] == [1, 1]
    assert [row["correct (change)"] for row in rows] == [1, 0]
    assert len(sessions) == 2
    assert [replay["messages"][-1]["content"] for replay in replays] == ["yes", "yes"]
    assert "'=cmd" in (project.path / "results.csv").read_text()
    assert "format: should be" in run("export", "sessions", "sessions.pdf", status=2)


def test_a_bundle_lets_another_stack_reuse_replays_and_scores(run, rematch, project, models):
    baseline_model = models.add("the old answer")
    judge = models.add('{"rationale": "Fine.", "label": "pass"}')
    metrics = [
        CORRECT_METRIC,
        {"name": "good", "judge": {"prompt": "Good?", "labels": ["pass", "fail"], **judge.build_endpoint()}},
    ]
    baseline = baseline_model.build_side(uuid.uuid4().hex)
    first = project.compare(models.add().build_side(), baseline, metrics=metrics, repetitions=2)
    run("bundle", first["id"], "--side", "baseline", "baseline.gz")
    (project.path / "cut.gz").write_bytes((project.path / "baseline.gz").read_bytes()[:-20])

    assert "cannot be read as a bundle" in rematch("unbundle", project.path / "cut.gz", status=2).stderr
    assert rematch("unbundle", project.path / "baseline.gz").stdout == "8 added.\n"
    assert rematch("unbundle", project.path / "baseline.gz").stdout == "0 added, 8 there already.\n"
    second = rematch.json("compare", project.path / "experiment.yaml")

    assert get_replay_counts(second["baseline"]) == ReplayCounts(reused=8)
    assert len(baseline_model.calls) == 8
    assert sum("the old answer" in call.question for call in judge.calls) == 8
    assert get_metric(second, "good")["baseline"] == get_metric(first, "good")["baseline"]
    assert get_metric(second, "duration")["baseline"] == pytest.approx(get_metric(first, "duration")["baseline"])
    [reused_conversation, _] = rematch.json("cases", second["id"], "q0")["conversations"]["baseline"]
    assert reused_conversation["transcript"]["turns"][0]["reply"] == "the old answer"
    assert reused_conversation["scores"][1]["rationales"] == {"value": "Fine."}


def test_concurrent_exports_do_not_exhaust_connection_pool(project, system):
    project.post("imports", {"dataset": "d", "test_cases": [build_case(1)]})

    def export_dataset(_):
        return project.client.request("GET", "exports/dataset", params={"name": "d"}).json()["id"]

    async def export_under_table_lock():
        connection = await asyncpg.connect(system.settings["REMATCH_DATABASE_URL"])
        with ThreadPoolExecutor(10) as executor:
            try:
                await connection.execute("begin; lock store.content")
                exported = executor.map(export_dataset, range(10))
                lock_waiters_sql = "select from pg_locks where relation = 'store.content'::regclass and not granted"
                wait_until(lambda: len(system.execute_sql(lock_waiters_sql)) >= 2)
                list_statuses = [project.client.request("GET", "datasets", timeout=10).status_code for _ in range(20)]
                blocked_export_count = len(system.execute_sql(lock_waiters_sql))
            finally:
                await connection.close()
            return {
                "list_statuses": set(list_statuses),
                "blocked_export_count": blocked_export_count,
                "exported_ids": list(exported),
            }

    assert run_async(export_under_table_lock()) == {
        "list_statuses": {200},
        "blocked_export_count": 2,
        "exported_ids": [build_case(1)["id"]] * 10,
    }
