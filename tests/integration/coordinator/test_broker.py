"""Commands and events through a plain Kafka client."""

import json
import uuid

import pytest

from tests.support.project import build_case
from tests.support.system import wait_until


@pytest.fixture
def workspace():
    return uuid.uuid4().hex[:12]


def build_command(workspace, command_id, command_type, **data):
    return {
        "specversion": "1.0",
        "id": command_id,
        "source": "test",
        "type": command_type,
        "workspace": workspace,
        "data": data,
    }


def wait_for_outcome(system, workspace, command_id):
    response = system.http.get(f"/api/v1/workspaces/{workspace}/commands/{command_id}", params={"wait": 30})
    return response.raise_for_status().json()


def read_events(system, workspace):
    """Return the workspace's numbered events without duplicates. A redelivered event must equal the original."""
    events_by_number = {}
    for message in map(json.loads, system.consume("events", containing=f'"workspace":"{workspace}"')):
        if "number" in message:
            assert events_by_number.setdefault(message["number"], message) == message
    return list(events_by_number.values())


def test_kafka_commands_and_http_reads_run_complete_experiment(system, models, workspace):
    candidate = models.add("yes")
    baseline = models.add(lambda call: "yes" if call.question == "0" else "no")
    source = "def correct(conversation, case):\n    return conversation.answer == case.expected"
    code = {"file": "m.py", "function": "correct", "files": {"m.py": source}}
    sides = {role: {"pipeline": "support", "version": role} for role in ("candidate", "baseline")}
    system.produce(
        "commands",
        build_command(workspace, "1", "CreateWorkspace"),
        build_command(workspace, "2", "RegisterPipelineVersion", **candidate.build_side("candidate")),
        build_command(workspace, "3", "RegisterPipelineVersion", **baseline.build_side("baseline")),
        build_command(workspace, "4", "UploadTestCases", test_cases=[build_case(0), build_case(1), build_case(2)]),
        build_command(
            workspace,
            "5",
            "SaveDataset",
            name="cases",
            chunks=["4"],
            test_cases=[build_case(3, expected="a secret text")],
        ),
        build_command(workspace, "6", "RegisterEvaluator", name="correct", code=code),
        build_command(workspace, "7", "SaveMetricGroup", name="quality", evaluators=["correct"]),
        build_command(
            workspace, "8", "StartExperiment", name="first", dataset="cases", metric_group="quality", **sides
        ),
        compression_type="snappy",
    )

    experiment_id = wait_for_outcome(system, workspace, "8")["data"]["result"]["experiment"]
    path = f"/api/v1/workspaces/{workspace}/experiments/{experiment_id}"
    assert system.http.get(path, params={"wait": 60}).json()["status"] == "Finished"
    correct = system.http.get(f"{path}/results").json()["metrics"][0]
    assert correct["paired"] == 4
    assert correct["candidate"]["mean"] == 0.75
    assert correct["baseline"]["mean"] == 0.25

    event_log = read_events(system, workspace)
    assert [event["number"] for event in event_log] == list(range(1, len(event_log) + 1))
    assert [event["data"]["status"] for event in event_log if event["type"] == "StatusChanged"] == [
        "Replaying",
        "Scoring",
        "Finished",
    ]
    assert event_log[-1]["type"] == "StatusChanged"
    assert [event["data"]["command"] for event in event_log if event["type"] == "CommandAccepted"] == list("12345678")
    assert "a secret text" not in json.dumps(event_log)


def test_duplicate_command_has_single_outcome(system, workspace):
    save_command = build_command(workspace, "save", "SaveDataset", name="cases", test_cases=[build_case(0)])
    system.produce(
        "commands",
        save_command,
        build_command(workspace, "create", "CreateWorkspace"),
        save_command,
        save_command | {"id": "last"},
    )

    assert wait_for_outcome(system, workspace, "last")["type"] == "CommandAccepted"
    [outcome_event] = [event for event in read_events(system, workspace) if event["data"].get("command") == "save"]
    assert outcome_event == wait_for_outcome(system, workspace, "save")
    assert outcome_event["data"]["reason"] == f"There is no workspace named '{workspace}'. Create it first."


def test_malformed_messages_are_dead_lettered_with_source_and_cause_without_blocking(system, workspace):
    initial_count = len(system.consume("dead-letters"))
    expected_reasons = {
        b"not json": "Invalid JSON",
        b"\xff\xfe\x00": "Invalid JSON",
        None: "Invalid JSON",
        b"[1]": "should be an object",
        b"[" * 100_000: "recursion limit",
        b'{"type": "CreateWorkspace", "data": {}}': "id: missing",
    }
    system.produce(
        "commands",
        *expected_reasons,
        build_command(workspace, "good", "CreateWorkspace"),
        headers=[("binary", b"\xff")],
    )

    assert wait_for_outcome(system, workspace, "good")["type"] == "CommandAccepted"
    wait_until(lambda: len(system.consume("dead-letters")) == initial_count + len(expected_reasons))
    dead_letters = [json.loads(dead_letter)["data"] for dead_letter in system.consume("dead-letters")[initial_count:]]
    for dead_letter, expected_reason in zip(dead_letters, expected_reasons.values(), strict=True):
        assert expected_reason in dead_letter["reason"]
        assert dead_letter["topic"] == system.get_topic_name("commands")
        assert dead_letter["partition"] == 0
    assert dead_letters[0]["message"] == "not json"


@pytest.mark.parametrize(
    ("command_type", "data", "expected_reason"),
    [
        ("Explode", {}, "type: 'Explode' is none of"),
        ("CreateWorkspace", {"colour": "red"}, "data.colour: unknown field"),
        ("SaveDataset", {"name": "d", "test_cases": [{"id": "a"}]}, "data.test_cases[0].messages: missing"),
        ("SaveDataset", {"name": "d", "chunks": ["lost"]}, "No UploadTestCases command with the id 'lost'"),
        ("SaveDataset", {"name": "d", "test_cases": [build_case(1), build_case(1)]}, "Two test cases have the id 'q1'"),
        ("SaveDataset", {"name": "a\x00b"}, "data.name: should be visible text on one line"),
        ("SaveMetricGroup", {"name": "g", "evaluators": ["nope"]}, "There is no Evaluator named 'nope'"),
    ],
)
def test_invalid_command_is_rejected_with_field_path_and_cause(system, workspace, command_type, data, expected_reason):
    system.produce(
        "commands",
        build_command(workspace, "ok", "CreateWorkspace"),
        build_command(workspace, "bad", command_type, **data),
    )

    rejection = wait_for_outcome(system, workspace, "bad")
    assert rejection["type"] == "CommandRejected"
    assert expected_reason in rejection["data"]["reason"]
    assert system.http.get(f"/api/v1/workspaces/{workspace}/datasets").json()["items"] == []
