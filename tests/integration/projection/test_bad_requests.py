"""Generated, oversized and deeply nested requests. No service that calls pipelines uses this database."""

import http.client
import json
import os
from contextlib import closing
from urllib.parse import urlsplit

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from schemathesis.checks import not_a_server_error

from tests.support.project import Project, build_case
from tests.support.routes import fill_route
from tests.support.system import System

EXAMPLE_COUNT = int(os.environ.get("FUZZ_EXAMPLES", "3"))


@pytest.fixture(scope="module")
def project(servers, tmp_path_factory, models):
    """A project with an Experiment, so that requests for it reach their handlers instead of returning 404."""
    system = System(servers, tmp_path_factory.mktemp("logs"))
    try:
        system.start("experiment-coordinator", "results-projection")
        project = Project(tmp_path_factory.mktemp("project"), system)
        project.write_cases([build_case(0, "no")])
        project.path_values = {
            "workspace": project.workspace,
            "experiment": project.start(models.add().build_side(), "recorded"),
        }
        yield project
    finally:
        system.close()


@pytest.fixture(scope="module")
def routes_with_body(project):
    paths = project.system.http.get("/openapi.json").json()["paths"]
    routes = [
        (method.upper(), path) for path in paths for method in paths[path] if "requestBody" in paths[path][method]
    ]
    routes += [("POST", "/v1/traces"), ("POST", f"{project.base_path}/uploads?name=a.json")]
    routes += [("POST", f"/w/{project.workspace}/account{suffix}") for suffix in ("", "/upload")]
    return [(method, fill_route(path, **project.path_values)) for method, path in routes]


def test_oversized_body_is_rejected_before_upload(project, routes_with_body):
    headers = {"Authorization": f"Bearer {project.system.api_key}", "Content-Length": str(5 * 2**30)}
    for method, path in routes_with_body:
        with closing(http.client.HTTPConnection(urlsplit(project.system.url).netloc, timeout=30)) as connection:
            connection.request(method, path, headers=headers)
            assert connection.getresponse().status == 413, path


def test_oversized_chunked_body_is_rejected(project):
    chunks = (b" " * 2**20 for _ in range(33))

    assert project.post("datasets", content=chunks).status_code == 413


@pytest.mark.parametrize("body", [b"[" * 10**6, b'{"a":' * 10**5 + b"1" + b"}" * 10**5], ids=["lists", "objects"])
def test_deeply_nested_body_is_rejected(project, routes_with_body, body):
    for method, path in routes_with_body:
        response = project.system.http.request(method, path, content=body, headers={"Content-Type": "application/json"})
        assert response.status_code == (422 if "/uploads" in path else 400), path


@pytest.mark.parametrize("depth", [90, 150, 196, 197, 198, 250])
def test_nesting_beyond_services_parser_depth_is_rejected(project, depth):
    nested_case = build_case(depth, metadata={"a": json.loads("[" * depth + "]" * depth)})

    for path, body in (
        ("datasets", {"name": "deep", "test_cases": [nested_case]}),
        ("uploads?name=a.jsonl", nested_case),
    ):
        assert project.post(path, body).status_code in ((400, 422) if depth > 100 else (200, 201))


def test_deeply_nested_expression_is_rejected(project):
    endpoint = {"url": "https://models.example", "answer": "(" * 5000 + "a" + ")" * 5000}

    assert project.post("pipeline-versions", {"pipeline": "p", "version": "1", "http": endpoint}).status_code == 422


@pytest.mark.timeout(240 * EXAMPLE_COUNT)
def test_generated_requests_cause_no_server_error(project):
    system = project.system
    schema = schemathesis.openapi.from_url(f"{system.url}/openapi.json")
    operations = sorted(
        (result.ok() for result in schema.get_all_operations()), key=lambda operation: operation.method == "DELETE"
    )
    statuses = set()

    def add_api_key(request):
        """Add the header as `auth`, because schemathesis removes explicit headers from its negative requests."""
        request.headers["Authorization"] = f"Bearer {system.api_key}"
        return request

    for operation in operations:

        @seed(int(os.environ.get("FUZZ_SEED", "0")))
        @settings(max_examples=EXAMPLE_COUNT, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(operation.as_strategy() | operation.as_strategy(generation_mode=schemathesis.GenerationMode.NEGATIVE))
        def send_request(request):
            request.path_parameters |= {
                name: project.path_values[name] for name in project.path_values.keys() & request.path_parameters
            }
            request.query.pop("wait", None)  # No Experiment progresses, so a long poll would only time out.
            response = request.call_and_validate(auth=add_api_key, checks=[not_a_server_error])
            statuses.add(response.status_code)

        send_request()
    assert statuses >= {200, 201, 404, 422}
    assert 401 not in statuses
    assert system.processes.keys() == {"experiment-coordinator", "results-projection"}
    assert "Traceback" not in system.read_logs()
