import asyncio
import functools
import hashlib
import http.server
import json
import os
import signal
import socket
import threading
from urllib.parse import urlsplit

import asyncpg
import httpx
import psutil
import pytest
from aiokafka import AIOKafkaClient
from aiokafka.errors import KafkaError

from rematch.errors import RematchError
from rematch_stack.embedded import jars
from rematch_stack.embedded.stack_directory import SERVICES
from tests.support.system import Shell, execute_sql, wait_until


def filter_running_pids(pids):
    statuses = {process.pid: process.info["status"] for process in psutil.process_iter(["status"])}
    return [pid for pid in pids if statuses.get(pid, psutil.STATUS_ZOMBIE) != psutil.STATUS_ZOMBIE]


def test_the_stack_listens_only_on_loopback_and_does_not_inherit_shell_variables(rematch):
    status = rematch.json("status")

    assert status["processes"].keys() == {"kafka", "postgres", *SERVICES}
    processes = [psutil.Process(pid) for pid in status["processes"].values()]
    listening_addresses = [
        connection.laddr.ip
        for process in processes
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    ]
    assert listening_addresses == ["127.0.0.1"] * 9  # Kafka twice, PostgreSQL, the API and five probes.
    assert "SHELL_ONLY" not in psutil.Process(status["processes"]["replay"]).environ()
    assert (rematch.home / "stack").stat().st_mode & 0o777 == 0o700


def test_kafka_and_postgres_reject_a_wrong_password(rematch):
    status = rematch.json("status")
    url = status["settings"]["REMATCH_DATABASE_URL"]
    with pytest.raises(asyncpg.InvalidPasswordError):
        execute_sql(url.replace(urlsplit(url).password, "wrong"), "select 1")

    async def connect_to_kafka(password):
        credentials = {
            "security_protocol": "SASL_PLAINTEXT",
            "sasl_plain_username": "rematch",
            "sasl_plain_password": password,
        }
        client = AIOKafkaClient(bootstrap_servers=status["kafka"]["bootstrap_servers"], **credentials)
        try:
            await client.bootstrap()
        finally:
            await client.close()

    asyncio.run(connect_to_kafka(status["kafka"]["password"]))
    with pytest.raises(KafkaError):
        asyncio.run(connect_to_kafka("wrong"))


def test_a_killed_process_is_restarted_and_a_terminated_one_waits_for_up(rematch):
    status = rematch.json("status")
    before, url = status["processes"], status["url"]
    os.kill(before["replay"], signal.SIGKILL)
    os.kill(before["results-projection"], signal.SIGTERM)

    wait_until(lambda: rematch.json("status")["processes"].get("replay") not in (None, before["replay"]))
    wait_until(lambda: "results-projection" not in rematch.json("status")["processes"])
    rematch("up")
    assert httpx.get(f"{url}/health").status_code == 204
    assert rematch.json("status")["processes"].keys() == before.keys()


def test_stack_lifecycle(tmp_path, project_directory, models):
    """Two commands start it at once; it stops when idle, keeps its data, and survives a killed supervisor."""
    private_directory = tmp_path / "private é"
    private_directory.mkdir(mode=0o700)
    shell = Shell(private_directory / "home", REMATCH_IDLE_SECONDS="3")
    model = models.add("yes")
    experiment_file = project_directory.write_experiment(model.build_side("v2"), model.build_side("v1"))
    model.can_respond.clear()  # Keeps the stack from idling until its status has been read.
    try:
        clients = [shell.start("compare", experiment_file, "--json") for _ in range(2)]
        wait_until(lambda: model.calls or any(client.poll() is not None for client in clients), timeout=240)
        first_status = shell.json("status")
        model.can_respond.set()
        assert [json.loads(client.communicate()[0])["status"] for client in clients] == ["Finished"] * 2
        wait_until(lambda: not filter_running_pids(first_status["processes"].values()))

        with socket.create_server(("127.0.0.1", urlsplit(first_status["url"]).port)):  # Occupy its previous port.
            shell("up")
        second_status = shell.json("status")
        assert second_status["url"] != first_status["url"]
        psutil.Process(second_status["processes"]["kafka"]).parent().kill()
        wait_until(lambda: not shell.json("status")["running"])

        assert shell.json("compare", experiment_file, REMATCH_IDLE_SECONDS="600")["baseline"]["reused"] == 4
        assert len(model.calls) == 8
        assert filter_running_pids(second_status["processes"].values()) == []
        third_status = shell.json("status")
    finally:
        shell("down")
    assert filter_running_pids(third_status["processes"].values()) == []
    assert private_directory.stat().st_mode & 0o777 == 0o700


def test_jars_are_fetched_from_the_mirror_and_their_checksums_verified(tmp_path, monkeypatch):
    artifact_directory = tmp_path / "mirror/org/example/part/1.0"
    artifact_directory.mkdir(parents=True)
    (artifact_directory / "part-1.0.jar").write_bytes(b"classes")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    jar = jars.Jar("org.example:part:1.0", hashlib.sha256(b"classes").hexdigest())
    cache_directory = tmp_path / "cache"
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        monkeypatch.setenv("REMATCH_MAVEN_MIRROR", f"http://127.0.0.1:{mirror.server_port}/")

        with pytest.raises(RematchError, match="SHA-256"):
            jars.fetch_jars([jar._replace(sha256="0" * 64)], cache_directory)
        assert list(cache_directory.rglob("*.jar")) == []
        with pytest.raises(RematchError, match="set REMATCH_MAVEN_MIRROR"):
            jars.fetch_jars([jar._replace(coordinates="org.example:absent:1.0")], cache_directory)
        (cache_directory / jar.file_name).write_bytes(b"cut sh")
        jars.fetch_jars([jar], cache_directory)
        mirror.shutdown()

    jars.fetch_jars([jar], cache_directory)  # The mirror is down, so this must use the cache.
    assert (cache_directory / jar.file_name).read_bytes() == b"classes"


def test_a_backup_is_restored_into_another_stack(rematch, project_directory, models, tmp_path):
    model, other_shell = models.add("yes"), Shell(tmp_path / "other")
    results = rematch.json("compare", project_directory.write_experiment(model.build_side(), model.build_side()))
    rematch("backup", tmp_path / "backup")
    try:
        assert "Add --yes" in other_shell("restore", tmp_path / "backup", status=2).stderr
        other_shell("restore", tmp_path / "backup", "--yes")
        assert httpx.get(f"{other_shell.json('status')['url']}/health").status_code == 204
        assert other_shell.json("results", results["id"]) == results
        assert other_shell.json("compare", project_directory.path / "experiment.yaml")["status"] == "Finished"
    finally:
        other_shell("down")
