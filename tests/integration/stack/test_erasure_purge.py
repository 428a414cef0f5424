"""Erased text leaves the embedded stack's files: Kafka's segments, and PostgreSQL's tables and write-ahead log."""

import json
from pathlib import Path

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from rematch.client import Client
from rematch_contracts.commands import EraseConversation, SaveDataset
from rematch_runtime.messaging import kafka
from rematch_runtime.settings import Settings
from rematch_stack.operators.servers import connect_kafka_admin
from tests.support.leaks import find_files_containing
from tests.support.system import Shell, execute_sql, run_async, wait_until

# Short and without repetition, so that compression leaves them as they are.
ERASED_MARKER, RETAINED_MARKER = "Zq7XkW9vB2pLr4YhN6", "Jf3UdM8cT5wGy1KoH0"


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path / "home")
    try:
        shell("up")
        yield shell
    finally:
        shell("down")


async def send_invalid_commands(settings, texts_by_workspace):
    async with AIOKafkaProducer(**kafka.build_client_options(settings)) as producer:
        for workspace, text in texts_by_workspace.items():
            command = {"id": "invalid", "type": "SaveDataset", "workspace": workspace, "data": {"typo": text}}
            await producer.send_and_wait("rematch.commands", json.dumps(command).encode())


async def describe_topic_configs(settings):
    async with connect_kafka_admin(settings) as admin:
        resources = [
            ConfigResource(ConfigResourceType.TOPIC, f"rematch.{name}") for name in ("commands", "dead-letters")
        ]
        [response] = await admin.describe_configs(resources)
        return response.to_object()["resources"]


def list_servers_with(shell, marker):
    stack_directory = shell.home / "stack"
    return {Path(path).relative_to(stack_directory).parts[0] for path in find_files_containing(stack_directory, marker)}


def test_erased_text_leaves_every_file_of_the_stack_and_nothing_else_does(shell, tmp_path):
    status = shell.json("status")
    url = status["settings"]["REMATCH_DATABASE_URL"]
    settings = Settings(
        **{
            name: status["settings"][f"REMATCH_{name.upper()}"]
            for name in ("database_url", "kafka_servers", "kafka_username", "kafka_password")
        }
    )
    client = Client(status["url"], status["api_key"])
    cases = [
        {"id": case_id, "messages": [{"role": "user", "content": marker}]}
        for case_id, marker in (("erased", ERASED_MARKER), ("retained", RETAINED_MARKER))
    ]
    (cases_file := tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    shell("import", cases_file, "--dataset", "d")
    run_async(send_invalid_commands(settings, {"default": ERASED_MARKER, "other": RETAINED_MARKER}))
    wait_until(lambda: len(shell.json("dead-letters")) == 2)
    execute_sql(url, "analyze")
    execute_sql(url, "checkpoint")
    topic_configs = run_async(describe_topic_configs(settings))
    assert list_servers_with(shell, ERASED_MARKER) == {"kafka", "postgres"}
    [key] = [row["key"] for row in client.request("GET", "sessions").json()["items"] if row["id"] == "erased"]

    client.send(EraseConversation(conversation=key))

    wait_until(lambda: not execute_sql(url, "table coordinator.pending_purges"), timeout=180)
    assert "postgres" not in list_servers_with(shell, ERASED_MARKER)
    wait_until(lambda: not list_servers_with(shell, ERASED_MARKER))
    erased_letter, retained_letter = shell.json("dead-letters")
    assert erased_letter["message"] == "(erased)"
    assert RETAINED_MARKER in retained_letter["message"]
    assert RETAINED_MARKER in client.request("GET", "sessions").text
    assert run_async(describe_topic_configs(settings)) == topic_configs
    client.send(SaveDataset(name="later", test_cases=cases[1:]))
