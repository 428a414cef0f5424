"""Checks the published contract against running services, and against the event logs of each release."""

import json
import os
import subprocess
from contextlib import closing

import pytest
from jsonschema import Draft7Validator

from tests.contract import baselines, history
from tests.support.documents import list_differences
from tests.support.system import System, wait_until
from tools.contract import publish
from tools.contract.schemas import PUBLIC_TOPICS, get_schema_filename

EXAMPLE_SCRIPT = publish.CONTRACT_DIRECTORY.parent / "examples/kcat/run-experiment.sh"


def test_real_messages_match_the_published_schemas(project, system, models, guide):
    history.run_scenario(project, models, guide)
    system.produce("commands", f"junk from {project.workspace}".encode())
    wait_until(lambda: system.consume("dead-letters", containing=project.workspace))

    for topic in PUBLIC_TOPICS:
        validator = Draft7Validator(json.loads((publish.CONTRACT_DIRECTORY / get_schema_filename(topic)).read_bytes()))
        messages = [message for message in system.consume(topic, project.workspace) if not message.startswith(b"junk")]
        assert messages
        for message in messages:
            validator.validate(json.loads(message))


@pytest.mark.parametrize("baseline", baselines.BASELINE_DIRECTORIES, ids=lambda directory: directory.name)
def test_a_recorded_log_produces_the_same_results_and_transcripts(servers, tmp_path, baseline):
    services = "experiment-coordinator", "results-projection"
    with closing(System(servers, tmp_path)) as system:
        system.start(*services)  # Creates their tables.
        system.stop(*services)
        workspace = baselines.load_log(system, baseline)
        system.start(*services)
        event_count = len(baselines.read_jsonl(baseline / "events.jsonl"))
        wait_until(lambda: system.execute_sql("select from projection.positions where number = $1", event_count))

        for request in baselines.read_jsonl(baseline / "answers.jsonl"):
            response = baselines.send_recorded_request(system, workspace, request).json()
            assert list_differences(request["answer"], response, request["path"]) == []


@pytest.fixture
def run_kcat_example(system, tmp_path):
    settings = {"bootstrap.servers": system.settings["REMATCH_KAFKA_SERVERS"]}
    if user := system.settings.get("REMATCH_KAFKA_USERNAME"):
        settings |= {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN", "sasl.username": user}
        settings["sasl.password"] = system.settings["REMATCH_KAFKA_PASSWORD"]
    config = tmp_path / "kcat.conf"
    config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    environment = os.environ | {"KCAT_CONFIG": str(config), "REMATCH_TOPIC_PREFIX": system.get_topic_name("")}
    return lambda *arguments: subprocess.run(
        [EXAMPLE_SCRIPT, *arguments], env=environment, capture_output=True, text=True
    )


def test_a_shell_script_runs_an_experiment_over_the_broker(run_kcat_example, models):
    model = models.add(
        lambda call: "Paris, or else Lima." if call.body["model"] == "new" else "Paris, or else Lima or Oslo or Rome."
    )

    process = run_kcat_example(model.url, "new", "old")

    assert process.stderr == ""
    assert process.returncode == 0
    assert len(model.calls) == 8
    assert process.stdout.splitlines()[-3:] == ["Finished", "baseline: 4 of 4 correct", "candidate: 2 of 4 correct"]


def test_the_shell_script_prints_why_a_command_was_rejected(run_kcat_example):
    process = run_kcat_example("no-address", "new", "old")

    assert process.returncode == 1
    assert "data.openai.base_url: should be an address" in process.stderr
