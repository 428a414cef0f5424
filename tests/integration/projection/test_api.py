"""The HTTP API: errors, idempotency, pagination, filters and workspace isolation."""

import pytest

from tests.support.project import Project, build_case


@pytest.mark.parametrize(
    ("method", "path", "body", "expected_status", "expected_detail"),
    [
        ("GET", "experiments/nope/results", None, 404, "There is no Experiment 'nope'."),
        ("GET", "nowhere", None, 404, "Not Found"),
        ("GET", "experiments?limit=0", None, 422, "limit: should be greater than or equal to 1"),
        ("GET", "datasets/a%00b/test-cases", None, 422, "name: should be visible text"),
        ("DELETE", "datasets", None, 405, "Method Not Allowed"),
        ("POST", "datasets", b"{", 400, "not valid JSON"),
        ("POST", "datasets", b'{"name": "\\ud800"}', 400, "not valid JSON"),
        ("POST", "datasets", b"[" * 100_000, 400, "recursion limit"),
        ("POST", "datasets", b" " * (33 * 2**20), 413, "in chunks"),
        ("POST", "datasets", b'{"name": "d", "nme": 1}', 422, "nme: unknown field"),
        ("POST", "experiments", b'{"baseline": "recored"}', 422, "baseline: should be 'recorded'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_are_problem_details(project, method, path, body, expected_status, expected_detail):
    headers = {"Content-Type": "application/json"}
    response = project.system.http.request(method, f"{project.base_path}/{path}", content=body, headers=headers)

    assert response.headers["content-type"] == "application/problem+json"
    assert response.status_code == response.json()["status"] == expected_status
    assert expected_detail in response.json()["detail"]


def test_writes_are_immediately_readable_and_idempotent(project):
    body = {"name": "cases", "test_cases": [build_case(0)]}
    headers = {"Idempotency-Key": "once"}
    first_response = project.post("datasets", body, headers=headers)
    assert [item["name"] for item in project.get("datasets")["items"]] == ["cases"]

    assert project.post("datasets", body | {"name": "other"}, headers=headers).json() == first_response.json()
    assert len(project.get("datasets")["items"]) == 1


def iter_pages(project, path, **query):
    while True:
        page = project.get(path, limit=2, **query)
        yield page["items"]
        if page["next_cursor"] is None:
            return
        query["cursor"] = page["next_cursor"]


def test_lists_are_paginated(project, models):
    project.write_cases(map(build_case, range(5)))
    for name in "abc":
        experiment_id = project.compare(models.add().build_side(), models.add().build_side(), name=name)["id"]

    assert [[item["name"] for item in page] for page in iter_pages(project, "experiments")] == [["c", "b"], ["a"]]
    assert [len(page) for page in iter_pages(project, "pipeline-versions")] == [2, 2, 2]
    for path in ("datasets/cases/test-cases", f"experiments/{experiment_id}/test-cases"):
        assert [[item["id"] for item in page] for page in iter_pages(project, path)] == [
            ["q0", "q1"],
            ["q2", "q3"],
            ["q4"],
        ]


def test_test_cases_are_sorted_by_change_and_filtered(project, models):
    project.write_cases(build_case(index, "2", tags=["odd"] if index % 2 else []) for index in range(5))
    source = """
        def size(conversation, case):
            return {"n": 8 // int(conversation.answer), "big": str(conversation.answer > "1")}
    """
    results = project.compare(
        models.add(lambda call: call.question).build_side(), "recorded", metrics=project.write_metrics(source, "size")
    )

    def list_case_ids(**query):
        return " ".join(
            row["id"]
            for page in iter_pages(project, f"experiments/{results['id']}/test-cases", **query)
            for row in page
        )

    assert list_case_ids(metric="size · n", sort="change") == "q3 q4 q2 q1 q0"
    assert list_case_ids(metric="size · n", sort="-change", tag="odd") == "q1 q3"
    assert list_case_ids(metric="size · big", from_label="True", to_label="False") == "q1"
    assert list_case_ids(metric="size · big", sort="-change") == "q1 q2 q3 q4 q0"
    assert list_case_ids(errors=True) == "q0"


def test_workspaces_are_isolated(project, system, models, tmp_path):
    model = models.add()
    sides = model.build_side("v2"), model.build_side("v1")
    results = project.compare(*sides)
    other_project = Project(tmp_path, system)

    assert system.http.get(f"{other_project.base_path}/experiments/{results['id']}").status_code == 404
    assert other_project.compare(*sides)["baseline"]["reused"] == 0
    assert system.http.get("/api/v1/workspaces/absent/experiments").status_code == 404
    names = [item["name"] for item in system.http.get("/api/v1/workspaces?limit=500").json()["items"]]
    assert {"default", project.workspace, other_project.workspace} <= set(names)


def test_every_route_has_description(system):
    paths = system.http.get("/openapi.json").json()["paths"]

    assert [
        (method, path) for path in paths for method, operation in paths[path].items() if "description" not in operation
    ] == []
