"""Authentication and authorization of every route, by API key and by sign-in cookie."""

import json

import httpx
import pytest

from rematch.client import Client
from tests.support.project import Project, build_case
from tests.support.routes import fill_route, list_routes

LOCAL_RUN = {"python": "/absent/python", "directory": "/absent", "project": "/absent", "token": "t"}
KEY_SCOPED_ROUTES = {"/", "/api/v1/workspaces"}
"""Routes whose response depends on the workspace of the API key."""


def create_api_key(project, level):
    return project.post("keys", {"name": f"for {level}", "level": level}).json()


@pytest.fixture
def create_client(system):
    """A factory of HTTP clients with a new API key, sent as a bearer token or, with `browser`, a sign-in cookie."""
    clients = []

    def build_client(project, level, browser=False):
        created_key = create_api_key(project, level)
        http = httpx.Client(base_url=system.url, headers={"X-Rematch-Page": "1"}, timeout=70)
        clients.append(http)
        if browser:
            sign_in_link = Client(system.url, created_key["key"], project.workspace).create_sign_in_link()
            assert http.get(sign_in_link).status_code == 303
        else:
            http.headers["Authorization"] = f"Bearer {created_key['key']}"
        http.key_id = created_key["id"]
        return http

    yield build_client
    for http in clients:
        http.close()


@pytest.fixture
def other_project(tmp_path, system):
    return Project(tmp_path, system)


def group_routes_by_status(http, project, route_filter=lambda method, path: True, **path_values):
    """Request each route that passes `route_filter`, and return the routes' paths by response status."""
    routes_by_status = {}
    for method, path in list_routes():
        if route_filter(method, path):
            url = fill_route(path, workspace=project.workspace, **path_values)
            headers = {"X-Rematch-Workspace": project.workspace}
            routes_by_status.setdefault(http.request(method, url, headers=headers).status_code, set()).add(path)
    return routes_by_status


@pytest.mark.parametrize("api_key", [None, "wrong", "rematch_" + "0" * 48])
def test_every_route_requires_api_key(project, api_key):
    with httpx.Client(
        base_url=project.system.url, headers={"Authorization": f"Bearer {api_key}"} if api_key else {}
    ) as http:
        assert group_routes_by_status(http, project).keys() == {401}


@pytest.mark.parametrize("browser", [False, True])
def test_every_route_denies_api_key_of_another_workspace(project, other_project, create_client, browser):
    foreign_client = create_client(other_project, "admin", browser)

    assert group_routes_by_status(foreign_client, project, lambda _, path: path not in KEY_SCOPED_ROUTES).keys() == {
        403
    }
    assert [workspace["name"] for workspace in foreign_client.get("/api/v1/workspaces").json()["items"]] == [
        other_project.workspace
    ]
    assert foreign_client.get("/").headers["Location"] == f"/w/{other_project.workspace}/experiments"
    assert (
        project.workspace not in foreign_client.get(f"/w/{other_project.workspace}/workspaces").raise_for_status().text
    )
    assert (
        foreign_client.get("/api/v1/workspaces/absent/datasets").json()
        == foreign_client.get(f"{project.base_path}/datasets").json()
    )


@pytest.mark.parametrize("browser", [False, True])
def test_read_key_is_denied_on_every_write_route(project, create_client, browser):
    reader = create_client(project, "read", browser)

    assert group_routes_by_status(reader, project, lambda method, _: method != "GET").keys() == {403}
    denied_routes = group_routes_by_status(reader, project, lambda method, _: method == "GET")[403]
    assert denied_routes == {"/api/v1/activity", "/api/v1/workspaces/{workspace}/keys"}


def test_key_and_secret_routes_require_admin_level(project, create_client):
    denied_routes = group_routes_by_status(create_client(project, "write"), project)[403]

    admin_paths = "keys", "keys/{key}", "secrets/{name}", "secrets/{name}/versions"
    admin_routes = {f"/api/v1/workspaces/{{workspace}}/{path}" for path in admin_paths}
    assert denied_routes == {"/api/v1/activity", *admin_routes}
    assert group_routes_by_status(create_client(project, "admin"), project)[403] == {"/api/v1/activity"}


def test_ids_and_hashes_of_another_workspace_do_not_resolve(project, other_project, create_client, models):
    project.write_cases([build_case(0, "no")])
    results = project.compare(models.add("yes").build_side(), "recorded")
    project.post("test-case-chunks", {"test_cases": [build_case(1)]}, headers={"Idempotency-Key": "chunk"})
    ids = {"experiment": results["id"], "role": "candidate", "test_case": "q0", "name": "cases", "command": "chunk"}
    ids["replay"] = project.get("replays")["items"][0]["id"]
    ids["key"] = project.get(f"experiments/{results['id']}/test-cases/q0")["session"]
    version = {"name": "cases", "version": project.get("datasets")["items"][0]["version"]}
    foreign_client = create_client(other_project, "admin")

    routes_by_status = group_routes_by_status(
        foreign_client, other_project, lambda _, path: path.count("{") > 1 and "secrets" not in path, **ids
    )
    assert routes_by_status.keys() == {404, 422}
    assert {path.rpartition("/")[2] for path in routes_by_status[422]} == {
        "{experiment}",
        "change-side",
    }  # They lack a body.
    for method, path, body, expected_code in [
        ("PATCH", f"experiments/{results['id']}", {"name": "mine"}, "not_found"),
        ("POST", f"experiments/{results['id']}/change-side", {"role": "baseline", "to": "recorded"}, "not_found"),
        ("GET", f"exports/results?experiment={results['id']}", None, "not_found"),
        ("GET", f"exports/bundle?experiment={results['id']}", None, "not_found"),
        ("DELETE", f"keys/{create_api_key(project, 'read')['id']}", None, "not_found"),
        ("POST", "erasures", {"conversation": ids["key"]}, "not_found"),
        ("POST", "erasures", {"conversation": ids["replay"]}, "not_found"),
        ("POST", "datasets", {"name": "d", "chunks": ["chunk"]}, "unknown_name"),
        ("POST", "dataset-additions", {"dataset": "d", "sessions": {"ids": [ids["key"]]}}, "no_sessions"),
        ("POST", "replay-suites", {"name": "s", "dataset": version, "pipeline": {"pipeline": "p"}}, "unknown_name"),
    ]:
        assert (
            foreign_client.request(method, f"{other_project.base_path}/{path}", json=body).json()["code"]
            == expected_code
        ), path
    assert project.get(f"experiments/{results['id']}/results") == results


def test_api_key_is_shown_once_stored_as_hash_and_revocable(project, system, run):
    created_key = run("keys", "create", "ci", "--level", "write", "--json")

    assert "no Experiments yet" in run("experiments", REMATCH_API_KEY=created_key["key"])
    assert "level admin" in run("keys", "list", REMATCH_API_KEY=created_key["key"], status=2)
    list_output = run("keys", "list")
    assert created_key["id"] in list_output
    assert (
        created_key["key"] not in list_output + str(system.execute_sql("select * from store.keys")) + system.read_logs()
    )
    run("keys", "revoke", created_key["id"])
    assert "missing or wrong" in run("experiments", REMATCH_API_KEY=created_key["key"], status=2)


def test_sign_in_ends_with_its_api_key_and_cannot_be_renewed_or_escalated(project, system, create_client):
    browser = create_client(project, "read", browser=True)
    page = f"/w/{project.workspace}/experiments"
    [(name, cookie)] = browser.cookies.items()

    assert browser.get(page).status_code == 200
    assert {browser.post(path).status_code for path in ("/sign-in", "/sign-in/link")} == {401}
    assert httpx.get(system.url + page, cookies={name: cookie.replace(browser.key_id, "operator")}).status_code == 401
    system.http.delete(f"{project.base_path}/keys/{browser.key_id}")
    assert browser.get(page).status_code == 401


def test_live_spans_are_stored_in_api_keys_workspace(project, create_client):
    input_messages = [{"role": "user", "parts": [{"type": "text", "content": "Hello?"}]}]
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(input_messages)}
    span = {"traceId": "a" * 32, "spanId": "b" * 16, "name": "chat", "startTimeUnixNano": "1", "endTimeUnixNano": "2"}
    span["attributes"] = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]

    create_client(project, "write").post("/v1/traces", json={"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})

    assert [session["question"] for session in project.get("sessions")["items"]] == ["Hello?"]


def test_only_operator_can_start_or_act_on_local_run(project, create_client, models):
    project.preview(models.add().build_side("v2"), models.add().build_side("v1"))
    start_command = {"name": "s", "dataset": "cases", "pipeline": {"pipeline": "support", "version": "v2"}}
    admin = create_client(project, "admin")
    server_run_id = admin.post(f"{project.base_path}/replay-suites", json=start_command).json()["result"]["experiment"]
    local_run_id = project.post("replay-suites", start_command | {"local": LOCAL_RUN}).json()["result"]["experiment"]

    for path, body in [
        ("replay-suites", start_command | {"local": LOCAL_RUN}),
        (f"experiments/{server_run_id}/rescore", {"local": LOCAL_RUN}),
        (f"experiments/{local_run_id}/rescore", {}),
    ]:
        assert "needs the operator's key" in admin.post(f"{project.base_path}/{path}", json=body).json()["detail"]
