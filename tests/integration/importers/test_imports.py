"""File imports, and the cleanup after a failed import."""

import json

from tests.support.project import (
    CORRECT_METRIC,
    ReplayCounts,
    build_case,
    get_replay_counts,
    list_dataset_cases,
    list_sessions,
    read_stored_text,
)
from tests.support.spans import build_lookup_spans, build_three_turn_spans, export_spans
from tests.support.system import wait_until


def test_import_is_idempotent_and_dry_run_needs_no_stack(run, project, tmp_path):
    project.write_cases(build_case(index, f"reply {index}") for index in range(5))
    dry_run = run(
        "import",
        "cases.jsonl",
        "--dataset",
        "d",
        "--dry-run",
        "--json",
        REMATCH_URL="",
        REMATCH_HOME=str(tmp_path / "none"),
    )
    expected_counts = {"test_cases": 5, "user_turns": 5, "tool_calls": 0, "input_tokens": 0, "skipped": 0}
    assert {field: dry_run[field] for field in expected_counts} == expected_counts
    assert not (tmp_path / "none").exists()

    assert "5 added." in run("import", "cases.jsonl", "--dataset", "d")
    project.write_cases(build_case(index, f"reply {index}") for index in range(6))
    assert "1 added, 5 there already." in run("import", "cases.jsonl", "--dataset", "d")
    assert "0 added, 6 there already." in run("import", "cases.jsonl", "--dataset", "d")
    assert len(list_dataset_cases(project)) == 6
    assert len(list_sessions(project)) == 6
    assert len(project.get("datasets")["items"]) == 2

    project.write_cases([build_case(0, "another file's q0")])
    assert "has another test case with the id 'q0'" in run("import", "cases.jsonl", "--dataset", "d", status=2)
    assert "1 replaced" in run("import", "cases.jsonl", "--dataset", "d", "--replace")


def test_upload_is_parsed_and_redacted_and_invalid_upload_imports_nothing(project, system):
    csv_content = "\ufeffQuestion;Answer\r\nIs card-4111111111111111 valid?;007\r\n".encode()
    query = {"name": "faq.csv", "dataset": "d", "redact": ["card-[0-9]+"]}

    assert (
        system.http.post(f"{project.base_path}/uploads", content=csv_content, params=query).json()["counts"]["added"]
        == 1
    )
    [case] = list_dataset_cases(project)
    assert case["expected"] == "007"
    assert "4111111111111111" not in json.dumps(case)
    assert system.consume("commands", "4111111111111111") == []

    invalid_jsonl = "".join(json.dumps(build_case(index)) + "\n" for index in range(5000)) + "{oops\n"
    response = system.http.post(
        f"{project.base_path}/uploads", content=invalid_jsonl, params=query | {"name": "late.jsonl"}
    )
    assert response.status_code == 422
    assert "late.jsonl, line 5001" in response.json()["detail"]
    assert len(list_dataset_cases(project)) == 1
    assert len(list_sessions(project)) == 1


def list_session_labels(project):
    sessions = sorted(list_sessions(project), key=lambda row: row["source"]["version"])
    return [
        {"pipeline": row["source"]["pipeline"], "version": row["source"]["version"], "tags": row["tags"]}
        for row in sessions
    ]


def test_sessions_are_scoped_to_version_and_reimport_keeps_source_and_tags(run, project):
    project.write_cases([build_case(0, "yes")])
    run("import", "cases.jsonl")
    assert "0 added" in run("import", "cases.jsonl", "--pipeline", "shop", "--version", "v1", "--tag", "a")
    assert "1 added" in run("import", "cases.jsonl", "--pipeline", "shop", "--version", "v2")
    assert "0 added" in run("import", "cases.jsonl", "--version", "v1", "--tag", "b")
    assert "0 added" in run("import", "cases.jsonl")

    assert list_session_labels(project) == [
        {"pipeline": "shop", "version": "v1", "tags": ["a", "b"]},
        {"pipeline": "shop", "version": "v2", "tags": []},
    ]
    project.write("both.yaml", json.dumps({"name": "both", "metrics": [CORRECT_METRIC]}))
    for filter_options, expected_count in (([], 2), (["--version", "v1"], 1), (["--version", "v2"], 1)):
        assert run("score", "both.yaml", *filter_options, "--json")["metrics"][0]["result"]["scored"] == expected_count


def test_session_is_added_to_dataset_once_regardless_of_id(run, project, models):
    for version in ("v1", "v2"):
        project.post("imports", {"test_cases": [build_case(0, "yes", source={"version": version})]})

    run("add", "d", "--version", "v1")
    run("edit", "d", "q0", '{"expected": "edited"}')
    assert run("add", "d") == "1 added, 1 there already.\n"
    assert run("add", "d", "--version", "v2") == "0 added, 1 there already.\n"
    assert run("add", "d", "--replace") == "0 added, 1 replaced, 1 there already.\n"

    second_session_key = project.get("sessions", version="v2")["items"][0]["key"]
    assert [{"id": case["id"], "expected": case["expected"]} for case in list_dataset_cases(project)] == [
        {"id": "q0", "expected": "yes"},
        {"id": f"q0-{second_session_key[:6]}", "expected": "yes"},
    ]
    results = project.compare(models.add().build_side(), "recorded", dataset="d")
    assert get_replay_counts(results["candidate"]) == ReplayCounts(replayed=2)


def test_orphaned_content_expires_and_can_be_reimported(run, project, system):
    def build_traced_case(index, text):
        return build_case(
            index, text, spans=[{"trace_id": "t", "id": "s", "name": f"{text} span", "start": 0, "end": 1}]
        )

    project.post(
        "imports", {"dataset": "d", "test_cases": [build_traced_case(0, "first"), build_traced_case(1, "shared")]}
    )
    assert project.post("imports", {"dataset": "d", "test_cases": [build_traced_case(0, "inline")]}).status_code == 409
    assert "inline" not in read_stored_text(project)
    project.write_cases([build_traced_case(2, "claimed")])
    run("import", "cases.jsonl")
    project.write_cases([build_traced_case(0, "refused"), build_traced_case(1, "shared")])
    run("import", "cases.jsonl", "--dataset", "d", status=2)
    export_spans(project, [*build_lookup_spans("nobody"), *build_lookup_spans("visit-1"), *build_three_turn_spans()])
    assert "refused" in read_stored_text(project)
    assert "address of nobody" in read_stored_text(project)

    for table_name in ("uploads", "traces"):
        system.execute_sql(
            f"update coordinator.{table_name} set at = at - interval '25 h' where workspace = $1", project.workspace
        )
    export_spans(project, build_lookup_spans("newcomer"))
    system.stop("experiment-coordinator")  # It expires orphaned content at startup.
    system.start()
    wait_until(lambda: "refused" not in read_stored_text(project))

    stored_text = read_stored_text(project)
    assert "address of nobody" not in stored_text
    for retained_text in ('"shared"', "shared span", '"claimed"', "address of visit-1", "address of newcomer"):
        assert retained_text in stored_text
    project.post("dataset-additions", {"dataset": "all", "sessions": {}})  # Returns after the expiry event.
    assert "1 replaced" in run("import", "cases.jsonl", "--dataset", "d", "--replace")
    assert list_dataset_cases(project)[0]["messages"][1]["content"] == "refused"
