"""A server with the default settings sandboxes user code and checks pipelines' addresses."""

import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from rematch.errors import Refused
from rematch_contracts.models.evaluators import LocalEnvironment
from rematch_providers import http_request
from rematch_providers.errors import CallError
from rematch_runtime.sandbox.address_policy import AddressPolicy, AddressRule
from rematch_runtime.sandbox.confinement import Sandbox
from rematch_runtime.sandbox.process import ProcessExitedError, UserCodeProcess
from tests.support.models import ModelServer
from tests.support.project import CORRECT_METRIC, Project, ReplayCounts, build_case, get_metric, get_replay_counts
from tests.support.system import System

STANDARD_EVALUATOR = {"name": "same", "use": "exact_match"}
PROBE_SOURCE = """
import os, socket

def probe_access(file, port):
    with socket.socket() as probe:
        is_online = probe.connect_ex(("127.0.0.1", port)) == 0
    open("scratch", "w").write("its own directory is writable")
    return f"file={os.path.exists(file)} variable={'SERVICE_ONLY' in os.environ} network={is_online}"
"""


@pytest.fixture(scope="module")
def denied_model():
    server = ModelServer()
    yield server.add()
    server.close()


@pytest.fixture(scope="module")
def server(servers, tmp_path_factory, denied_model):
    deny = f"127.0.0.0/8:{urlsplit(denied_model.url).port},[::1]:{urlsplit(denied_model.url).port}"
    system = System(servers, tmp_path_factory.mktemp("logs"), REMATCH_DENY_ADDRESSES=deny, SERVICE_ONLY="1")
    try:
        yield system
    finally:
        system.close()


@pytest.fixture
def project(tmp_path, server):
    server.start()
    return Project(tmp_path, server)


def test_metrics_and_scripts_see_no_file_or_variable_of_the_service_and_metrics_no_network(project, models):
    model = models.add("yes")
    probe_call = f"probe_access({str(project.path / 'cases.jsonl')!r}, {urlsplit(model.url).port})"
    project.write_cases([build_case(0, "no", setup=f"{PROBE_SOURCE}print({probe_call})")])
    source = f"{PROBE_SOURCE}def access(conversation, case): return {probe_call}\n"
    source += "def crash(conversation, case): os.kill(os.getpid(), 9)"

    results = project.compare(
        model.build_side(), "recorded", metrics=[*project.write_metrics(source, "access", "crash"), STANDARD_EVALUATOR]
    )

    conversation = project.get_conversation(results)
    assert get_metric(results, "access")["candidate"]["labels"] == {"file=False variable=False network=False": 1}
    assert conversation["transcript"]["setup_log"] == "file=False variable=False network=True\n"
    assert "ended with signal 9" in str(conversation)
    assert get_metric(results, "same")["candidate"]["mean"] == 1


def test_a_python_pipeline_is_sandboxed(project):
    command = f"test -e {project.path / 'cases.jsonl'} && echo seen || echo hidden$SERVICE_ONLY"
    function = {"function": "subprocess:getoutput", "inputs": {"cmd": command}}
    project.post("pipeline-versions", {"pipeline": "p", "version": "1", "default": True, "python": function})

    command_result = project.post("replays", {"pipeline": {"pipeline": "p"}, "test_case": build_case(0)}).json()[
        "result"
    ]

    conversation = project.get_conversation(project.wait_for_results(command_result["experiment"]))
    assert conversation["transcript"]["turns"][0]["reply"] == "hidden"


def test_the_address_policy_applies_to_scripts_and_python_pipelines(project, denied_model):
    connect_script = f"import socket; socket.create_connection(('127.0.0.1', {urlsplit(denied_model.url).port}))"
    function = {"function": "timeit:timeit", "inputs": {"stmt": connect_script, "number": 1}}
    project.post("pipeline-versions", {"pipeline": "p", "version": "1", "default": True, "python": function})

    for test_case in (build_case(0), build_case(0, setup=connect_script)):
        command_result = project.post("replays", {"pipeline": {"pipeline": "p"}, "test_case": test_case}).json()[
            "result"
        ]
        error = project.get_conversation(project.wait_for_results(command_result["experiment"]))["error"]

        assert "is in REMATCH_DENY_ADDRESSES" in error
        assert ("timeit" in error) != ("setup" in test_case)


async def test_a_server_rejects_a_local_environment_even_from_the_operator(project):
    local = {"python": "/absent/python", "directory": "/absent", "project": "/absent", "token": "t"}

    rejection = project.post(
        "replays", {"pipeline": {"pipeline": "p"}, "test_case": build_case(0), "local": local}
    ).json()

    assert rejection["code"] == "code_refused"
    process = UserCodeProcess(Sandbox("trust"), network=False)
    with pytest.raises(ProcessExitedError) as raised:
        await process.start("evaluator_worker.py", [], LocalEnvironment(**local), [], {})
    process.kill()
    assert "only the embedded stack" in raised.value.outcome["error"]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
def test_a_denied_address_is_not_called_under_any_name(project, models, denied_model, host):
    results = project.compare(
        denied_model.build_side(base_url=denied_model.url.replace("127.0.0.1", host)), models.add().build_side()
    )

    assert "may not call" in results["candidate"]["error"]
    assert "REMATCH_DENY_ADDRESSES" in results["candidate"]["error"]
    assert denied_model.calls == []
    assert get_replay_counts(results["baseline"]) == ReplayCounts(replayed=4)


async def test_the_policy_is_checked_once_per_connection(models):
    checked_addresses, policy = [], AddressPolicy()
    policy.get_denial_reason = lambda *address: checked_addresses.append(address)

    async with http_request.create_http_session(policy) as http_session:
        for _ in range(3):
            url = models.add().url
            await http_request.send_request(http_session, policy, http_request.HttpRequest(f"{url}/x", b"{}", {}), 30)

    assert checked_addresses == [("127.0.0.1", urlsplit(url).port)]


async def test_a_denied_address_is_not_sent_to_a_proxy(monkeypatch, denied_model):
    policy = AddressPolicy(deny=[AddressRule.parse(f"*:{urlsplit(denied_model.url).port}")])
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        async with http_request.create_http_session(policy) as http_session:
            with pytest.raises(CallError, match="may not call"):
                await http_request.send_request(
                    http_session,
                    policy,
                    http_request.HttpRequest(denied_model.url.replace("127.0.0.1", "127.1"), b"{}", {}),
                    2,
                )


@contextmanager
def restart_with_settings(server, *names, **changes):
    settings = server.settings
    server.stop(*names)
    server.settings = settings | changes
    try:
        server.start()
        yield
    finally:
        server.settings = settings
        server.stop(*names)


def test_without_a_sandbox_user_code_is_denied_with_the_reason_and_standard_evaluators_run(project, server, models):
    model = models.add("yes")
    project.write_cases([build_case(0, "no"), build_case(1, "no", cleanup="pass")])

    with restart_with_settings(server, "replay", "scoring", PATH=str(project.path)):  # No bubblewrap is on this PATH.
        results = project.compare(model.build_side(), "recorded", metrics=[STANDARD_EVALUATOR, CORRECT_METRIC])

    assert "bubblewrap is not installed" in project.get_conversation(results, "q1")["error"]
    assert "bubblewrap is not installed" in str(project.get_conversation(results, "q0"))
    assert [call.question for call in model.calls] == ["0"]
    assert get_metric(results, "same")["candidate"]["mean"] == 1


def test_a_server_that_denies_user_code_rejects_the_start_command(project, server, models):
    side = models.add().build_side()
    project.write_cases([build_case(0, "no", setup="pass")])

    with restart_with_settings(server, "experiment-coordinator", REMATCH_USER_CODE="refuse"):
        for metrics, expected_error in (
            ([CORRECT_METRIC], "needs Python"),
            ([STANDARD_EVALUATOR], "has setup or cleanup scripts"),
        ):
            with pytest.raises(Refused, match=expected_error):
                project.start(side, "recorded", metrics=metrics)


@pytest.mark.parametrize("mode", ["refuse", "sandbox"])
async def test_a_worker_starts_no_user_code_that_it_cannot_sandbox(monkeypatch, tmp_path, mode):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho No permissions to create a new namespace >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    process = UserCodeProcess(Sandbox(mode), network=False)
    with pytest.raises(ProcessExitedError) as raised:
        await process.start("evaluator_worker.py", [], None, [], {})

    process.kill()
    assert {"refuse": "runs no users' code", "sandbox": "No permissions"}[mode] in raised.value.outcome["error"]
