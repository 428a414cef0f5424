"""Session queries, test case edits, and scoring runs over sessions."""

import json

from tests.support.project import ReplayCounts, build_case, get_replay_counts, list_dataset_cases


def test_sessions_are_filtered_searched_paged_and_sampled(run, project):
    def build_session(index):
        source = {"pipeline": "shop", "version": f"v{index % 2}", "started_at": f"2026-01-{index + 1:02}T12:00:00Z"}
        reply = "A Refund" if index % 3 == 0 else "Hello"
        return build_case(index, reply, source=source, tags=["vip"] if index > 7 else [])

    project.post("imports", {"test_cases": [build_session(index) for index in range(10)]})

    def list_session_ids(*options):
        return " ".join(row["id"] for row in run("sessions", *options, "--json")["items"])

    assert list_session_ids("--search", "refund", "--version", "v1") == "q9 q3"
    assert list_session_ids("--since", "2026-01-08T00:00Z", "--until", "2026-01-10T00:00Z") == "q8 q7"
    assert list_session_ids("--tag", "vip", "--id", "q8", "--id", "q1") == "q8"
    first_page = project.get("sessions", search="refund", limit=3)
    second_page = project.get("sessions", search="refund", cursor=first_page["next_cursor"])
    assert [row["id"] for row in second_page["items"]] == ["q0"]
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        project.post("dataset-additions", {"dataset": name, "sessions": {"sample": 4, "seed": seed}})
    assert list_dataset_cases(project, "a") == list_dataset_cases(project, "b") != list_dataset_cases(project, "c")
    assert len(list_dataset_cases(project, "c")) == 4


def test_editing_and_removing_test_cases_does_not_change_past_experiments(run, project, models):
    sides = models.add("yes").build_side("v2"), models.add("no").build_side("v1")
    before = project.compare(*sides)
    detail = project.get(f"experiments/{before['id']}/test-cases/q0")

    run("edit", "cases", "q0", '{"expected": "no", "setup": "print(1)"}')
    run("edit", "cases", "q1", '{"tags": ["kept"]}')
    run("remove", "cases", "q2")
    assert "setup: is not valid Python" in run("edit", "cases", "q1", '{"setup": "def"}', status=2)

    assert project.wait_for_results(before["id"]) == before
    assert project.get(f"experiments/{before['id']}/test-cases/q0") == detail
    assert [
        {field: case[field] for field in ("id", "expected", "tags")} for case in list_dataset_cases(project, "cases")
    ] == [
        {"id": "q0", "expected": "no", "tags": []},
        {"id": "q1", "expected": "yes", "tags": ["kept"]},
        {"id": "q3", "expected": "yes", "tags": []},
    ]
    assert get_replay_counts(project.compare(*sides, dataset="cases")["baseline"]) == ReplayCounts(reused=2, replayed=1)


def test_scoring_run_returns_scorecards_and_runs_are_comparable(run, project):
    def build_session(index):
        reply = "x" * (500 if index == 7 else 10 + index % 3)
        return build_case(index, reply, source={"pipeline": "shop", "version": f"v{index % 2}"})

    project.post("imports", {"test_cases": [build_session(index) for index in range(40)]})
    source = """
        def marks(conversation, case):
            number = int(case.id[1:])
            return {"length": len(conversation.answer), "odd": number % 2, "tone": "rude" if number == 3 else "kind"}
        def fragile(conversation, case):
            return 1 / (case.id != "q5")
    """
    project.write(
        "nightly.yaml", json.dumps({"name": "nightly", "metrics": project.write_metrics(source, "marks", "fragile")})
    )

    scored = run("score", "nightly.yaml", "--json")

    findings_by_metric = {
        scorecard["name"]: [
            {"reason": finding["reason"], "session": finding["sessions"][0]} for finding in scorecard["worth_a_look"]
        ]
        for scorecard in scored["metrics"]
    }
    assert scored["run"]["judged"] == ["shop v0", "shop v1"]
    assert scored["run"]["test_cases"] == 40
    assert findings_by_metric["marks · length"] == [{"reason": "outliers", "session": "q7"}]
    assert findings_by_metric["marks · tone"] == [{"reason": "rare label", "session": "q3"}]
    assert findings_by_metric["fragile"] == [{"reason": "errors", "session": "q5"}]
    assert [finding["text"] for finding in scored["metrics"][1]["worth_a_look"]] == [
        "version shop v0: 0, against 1 for the rest.",
        "version shop v1: 1, against 0 for the rest.",
    ]
    assert scored["metrics"][2]["distribution"] == [{"name": "kind", "sessions": 39}, {"name": "rude", "sessions": 1}]
    assert "ZeroDivisionError" in run("cases", scored["run"]["id"], "q5")
    output = run("score", "nightly.yaml")
    assert "Worth a look: rude: 1 of 40. See q3" in output
    assert "fragile  1; 1 errored" in output
    assert "different questions" not in run("runs", "nightly")
    run("score", "nightly.yaml", "--version", "v1")
    assert "different questions" in run("runs", "nightly")
    assert "No session matches" in run("score", "nightly.yaml", "--tag", "none", status=2)


def test_recorded_baseline_has_grid_per_source_pipeline(project, models):
    project.post(
        "imports",
        {
            "dataset": "d",
            "test_cases": [
                build_case(index, reply, source={"pipeline": reply}) for index, reply in enumerate(["yes", "no", "no"])
            ],
        },
    )
    path = f"experiments/{project.compare(models.add().build_side(), 'recorded', dataset='d')['id']}/grids/baseline"

    assert project.get(path)["source_pipelines"] == ["no", "yes"]
    for pipeline, expected in {
        "no": {"mean": 0, "scored": 2, "not_scored": 0},
        "yes": {"mean": 1, "scored": 1, "not_scored": 0},
    }.items():
        result = project.get(path, pipeline=pipeline)["metrics"][0]["result"]
        assert {field: result[field] for field in expected} == expected


def test_label_gap_is_reported_once_and_single_rare_label_is_not_a_gap(run, project):
    def build_session(index):
        version = f"v{index // 40 + 1}"
        if index == 84:
            tone = "odd"
        elif index % 2:
            tone = "kind"
        else:
            tone = "rude" if version == "v2" else "dry"
        return build_case(index, tone, source={"version": version, "origin": f"{version}.jsonl"})

    project.post("imports", {"test_cases": [build_session(index) for index in range(85)]})
    metrics = project.write_metrics("def tone(conversation, case): return conversation.answer", "tone")
    project.write("tone.yaml", json.dumps({"name": "tone", "metrics": metrics}))

    findings = run("score", "tone.yaml", "--json")["metrics"][0]["worth_a_look"]

    assert [finding["text"] for finding in findings if finding["reason"] == "gap"] == [
        "version v2: 50% rude, against 0% for the rest.",
        "version v1: 0% rude, against 44.4% for the rest.",
    ]
