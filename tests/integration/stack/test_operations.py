import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from rematch_stack.embedded.stack_directory import SERVICES
from tests.support.project import Project, ReplayCounts, build_case, get_replay_counts
from tests.support.system import Shell, System, execute_sql, wait_until

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.fixture
def operator(system, tmp_path):
    return Shell(tmp_path / "unused", **system.settings)


def fetch_metrics(system, service):
    families = text_string_to_metric_families(system.get_probe(service, "metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_probes_metrics_and_logs_track_an_experiment(project, system, models, operator):
    model = models.add("yes")
    side = model.build_side(concurrency=1, prices={"scripted": {"input": 1000, "output": 0}})
    for service in SERVICES:
        wait_until(lambda service=service: system.get_probe(service, "ready").status_code == 200)
    initial_call_count = fetch_metrics(system, "replay")["rematch_call_seconds_count",]
    project.write_cases(map(build_case, range(100)))
    model.can_respond.clear()
    experiment_id = project.start(side, side)
    wait_until(lambda: fetch_metrics(system, "replay")["rematch_jobs", "waiting"] > 100)
    assert fetch_metrics(system, "experiment-coordinator")["rematch_experiments_running",] >= 1

    system.stop("results-projection")
    assert "FAULT  results-projection" in operator("doctor", status=3).stdout
    system.start()
    model.can_respond.set()
    project.wait_for_results(experiment_id)
    assert fetch_metrics(system, "replay")["rematch_call_seconds_count",] == initial_call_count + 200
    coordinator_metrics = fetch_metrics(system, "experiment-coordinator")
    assert coordinator_metrics["rematch_spend_usd_total", project.workspace] == pytest.approx(2)
    assert coordinator_metrics["rematch_ready",] == 1
    assert coordinator_metrics["rematch_outbox_age_seconds",] < 30
    wait_until(lambda: fetch_metrics(system, "scoring")["rematch_consumer_lag_messages", "scoring.requests"] == 0)
    assert all(check["ok"] for check in operator.json("doctor"))

    log_records = [json.loads(line) for line in system.read_logs().splitlines() if experiment_id in line]
    assert log_records[-1]["message"] == "The Experiment is Finished"
    assert log_records[-1]["experiment"] == experiment_id
    events = [json.loads(line) for line in operator("events", experiment_id).stdout.splitlines()]
    assert events[0]["type"] == "ExperimentStarted"
    assert events[-1]["data"]["status"] == "Finished"
    assert "no Experiment" in operator("events", "none", status=2).stderr


def test_a_service_without_its_database_is_live_and_not_ready(system):
    name = urlsplit(system.settings["REMATCH_DATABASE_URL"]).path[1:]
    execute_sql(system.admin_url, f"alter database {name} allow_connections false")
    try:
        execute_sql(system.admin_url, "select pg_terminate_backend(pid) from pg_stat_activity where datname = $1", name)
        wait_until(lambda: system.get_probe("guide", "ready").text == "PostgreSQL does not answer")
        assert system.get_probe("guide", "live").status_code == 200
        assert fetch_metrics(system, "guide")["rematch_ready",] == 0
    finally:
        execute_sql(system.admin_url, f"alter database {name} allow_connections true")
    wait_until(lambda: system.get_probe("guide", "ready").status_code == 200)


def test_a_dead_letter_is_listed_and_redriven_once_it_is_corrected(project, system, operator):
    command = {"id": uuid.uuid4().hex, "type": "SaveDataset", "workspace": project.workspace, "data": {"nmae": "d"}}
    system.produce("commands", command)
    [dead_letter] = wait_until(
        lambda: [entry for entry in operator.json("dead-letters") if command["id"] in entry["message"]]
    )
    assert "data.nmae: unknown field" in dead_letter["reason"]
    assert "dead-lettered again" in operator("redrive", dead_letter["id"], status=2).stderr
    project.write("fixed.json", json.dumps(command | {"data": {"name": "d", "test_cases": [build_case(0)]}}))
    operator("redrive", dead_letter["id"], "--file", project.path / "fixed.json")
    assert project.get(f"commands/redriven-{dead_letter['id']}", wait=30)["type"] == "CommandAccepted"


@pytest.fixture
def start_private_system(servers, tmp_path):
    systems = []

    def start_system(**options):
        system = System(servers, tmp_path, **options)
        systems.append(system)
        system.start()
        return system, Project(tmp_path, system), Shell(tmp_path / "unused", **system.settings)

    yield start_system
    for system in systems:
        system.close()


def test_the_projection_is_rebuilt_while_it_serves_and_a_backup_restores(start_private_system, models, tmp_path):
    system, project, operator = start_private_system()
    model, blocked_model = models.add("yes"), models.add("yes")
    project.write_cases(map(build_case, range(300)))
    before = project.compare(model.build_side("v2"), model.build_side("v1"))
    system.execute_sql("update projection.workspaces set description = 'damaged'")
    blocked_model.can_respond.clear()
    running_id = project.start(blocked_model.build_side("v3", concurrency=2), model.build_side("v1"))
    backup = tmp_path / "backup"
    operator("backup", backup)
    assert backup.stat().st_mode & 0o077 == 0

    blocked_model.can_respond.set()
    with ThreadPoolExecutor(1) as executor:
        rebuild = executor.submit(operator, "rebuild")
        while not rebuild.done():
            assert system.http.get(f"{project.base_path}/experiments/{before['id']}/results").json() == before
    assert "in use" in rebuild.result().stderr
    assert system.execute_sql("select from projection.workspaces where description = 'damaged'") == []
    assert get_replay_counts(project.wait_for_results(running_id)["candidate"]) == ReplayCounts(replayed=300)

    later = project.compare(model.build_side("v4"), model.build_side("v1"))
    assert "Stop all five" in operator("restore", backup, "--yes", status=2).stderr
    system.stop(*SERVICES)
    assert "pg_restore" in operator("restore", project.path / "cases.jsonl", "--yes", status=2).stderr
    operator("restore", backup, "--yes")
    system.start()
    assert project.get(f"experiments/{before['id']}/results") == before
    assert system.http.get(f"{project.base_path}/experiments/{later['id']}").status_code == 404
    assert get_replay_counts(project.wait_for_results(running_id)["candidate"]) == ReplayCounts(replayed=300)


@pytest.fixture
def collector():
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            for resource_spans in request.resource_spans:
                [name] = (
                    attribute.value.string_value
                    for attribute in resource_spans.resource.attributes
                    if attribute.key == "service.name"
                )
                spans.extend((name, span) for scope in resource_spans.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()


def test_one_trace_spans_services_with_separate_databases_and_roles(start_private_system, models, collector):
    url, spans = collector
    system, project, _ = start_private_system(
        has_separate_databases=True, OTEL_EXPORTER_OTLP_ENDPOINT=url, OTEL_BSP_SCHEDULE_DELAY="100"
    )
    model = models.add("yes")
    project.preview(model.build_side("v2"), model.build_side("v1"))
    sides = {
        role: {"pipeline": "support", "version": version} for role, version in (("candidate", "v2"), ("baseline", "v1"))
    }
    command = {"id": "go", "type": "StartExperiment", "workspace": project.workspace}
    command["data"] = {"name": "n", "dataset": "cases", "metric_group": "test", "allow_identical": True, **sides}
    system.produce("commands", command, headers=[("traceparent", f"00-{TRACE_ID}-00f067aa0ba902b7-01".encode())])
    outcome = project.get("commands/go", wait=30)
    results = project.wait_for_results(outcome["data"]["result"]["experiment"])
    assert project.get_conversation(results)["transcript"]["turns"][0]["reply"] == "yes"
    assert TRACE_ID in outcome["traceparent"]
    wait_until(lambda: {name for name, span in spans if span.trace_id.hex() == TRACE_ID} == SERVICES.keys() - {"guide"})

    session_key = project.get(f"experiments/{results['id']}/test-cases/q0")["session"]
    assert project.post("erasures", {"conversation": session_key}).is_success
    assert project.get_conversation(results)["transcript"] is None
