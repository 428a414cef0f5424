"""Fixtures for the tests that run the whole system."""

import json
import os
import uuid
from contextlib import suppress

import docker
import pytest

from rematch.client import Client
from rematch_contracts.commands import RegisterPipelineVersion
from tests.support.kafka_container import run_kafka_container
from tests.support.models import ModelServer
from tests.support.project import Project, ProjectDirectory
from tests.support.system import Shell, System


@pytest.fixture(scope="session")
def rematch(tmp_path_factory):
    """The `rematch` command, with a running embedded stack."""
    shell = Shell(tmp_path_factory.mktemp("home"))
    try:
        shell("up", SHELL_ONLY="from the shell that started the stack")
        yield shell
    finally:
        shell("down")


GUIDE_SETTINGS = {
    "SESSION_REPLAY_GUIDE_WORKSPACE_ID": "guide",
    "SESSION_REPLAY_GUIDE_TIMEOUT_SECONDS": "2",
    "SESSION_REPLAY_AUTO_APPROVE_MAX_FOLLOW_UPS": "3",
}


def is_docker_available():
    with suppress(docker.errors.DockerException, OSError):
        return docker.from_env().ping()


@pytest.fixture(scope="session")
def servers(request):
    """Kafka and PostgreSQL: from `TEST_*` settings, else from Docker, else from the embedded stack."""
    names = ("DATABASE_URL", "KAFKA_SERVERS", "KAFKA_USERNAME", "KAFKA_PASSWORD")
    if "TEST_KAFKA_SERVERS" in os.environ:
        yield {f"REMATCH_{name}": os.environ[f"TEST_{name}"] for name in names if f"TEST_{name}" in os.environ}
    elif is_docker_available():
        from testcontainers.postgres import PostgresContainer

        with run_kafka_container() as kafka_address, PostgresContainer("postgres:18", driver=None) as postgres:
            yield {
                "REMATCH_DATABASE_URL": postgres.get_connection_url(),
                "REMATCH_KAFKA_SERVERS": kafka_address,
            }
    else:
        settings = request.getfixturevalue("rematch").json("status")["settings"]
        yield {f"REMATCH_{name}": settings[f"REMATCH_{name}"] for name in names}


@pytest.fixture(scope="session")
def shared_system(servers, tmp_path_factory):
    limits = {"REMATCH_MAX_RESULTS": "20000", "REMATCH_MAX_REPLAYS": "5000", "REMATCH_CODE_MEMORY_MB": "1500"}
    limits |= {"REMATCH_DRAIN_SECONDS": "3", "REMATCH_OTLP_REDACT": '["card-[0-9]+"]'}
    limits |= {"REMATCH_USER_CODE": "local"}  # Tests' scripts and metrics report through files.
    limits |= {"REMATCH_PURGE_KAFKA": "false"}  # One test's erasure would delete the commands that a later one reads.
    system = System(servers, tmp_path_factory.mktemp("logs"), REMATCH_OVERDUE_SECONDS="4", **limits, **GUIDE_SETTINGS)
    try:
        yield system
    finally:
        system.close()


@pytest.fixture
def system(shared_system):
    shared_system.start()  # Restarts any service that an earlier test stopped.
    return shared_system


@pytest.fixture(scope="session")
def models():
    server = ModelServer()
    yield server
    server.close()


@pytest.fixture
def project(tmp_path, system):
    return Project(tmp_path, system)


@pytest.fixture
def run(rematch, project):
    """Runs the `rematch` command in the project's directory and workspace, and returns its output."""

    def run_command(*arguments, **options):
        process = rematch(*arguments, cwd=project.path, **project.variables | options)
        return json.loads(process.stdout) if "--json" in arguments else process.stdout + process.stderr

    return run_command


@pytest.fixture
def project_directory(tmp_path):
    return ProjectDirectory(tmp_path)


class GuideWorkspace(Client):
    def set_default_version(self, endpoint):
        """Register `endpoint` as the default version of the guide pipeline."""
        self.create_workspace()
        self.send(
            RegisterPipelineVersion(pipeline="Session-Replay-Guide", version=uuid.uuid4().hex, default=True, **endpoint)
        )


@pytest.fixture
def guide(system):
    return GuideWorkspace(system.url, system.api_key, GUIDE_SETTINGS["SESSION_REPLAY_GUIDE_WORKSPACE_ID"])
