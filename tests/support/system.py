"""The services as real processes, on real Kafka and PostgreSQL."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import httpx
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from rematch_stack.embedded import ports
from rematch_stack.embedded.stack_directory import SERVICES

REMATCH_EXECUTABLE = str(Path(sys.executable).with_name("rematch"))


def wait_until(predicate, timeout=60):
    """Poll `predicate` and return its first truthy value. Fail with its last value after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"Timed out after {timeout} s; the last value was {value!r}"
        time.sleep(0.03)
    return value


def run_async(coroutine):
    """Run `coroutine` on another thread, since Playwright may be running this thread's event loop."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, coroutine).result()


_INHERITED_SETTINGS = ("REMATCH_CACHE", "REMATCH_MAVEN_MIRROR")
_allocated_ports = set()


def allocate_port():
    port = ports.find_free_port(excluded_ports=_allocated_ports)
    _allocated_ports.add(port)
    return port


def build_clean_environment():
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("REMATCH_") or name in _INHERITED_SETTINGS
    }


class Shell:
    """Runs the `rematch` command with `home` as its `REMATCH_HOME`."""

    def __init__(self, home, **variables):
        self.home = home
        self.environment = build_clean_environment() | {"REMATCH_HOME": str(home), **variables}

    def start(self, *arguments, cwd=None, **variables):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            [REMATCH_EXECUTABLE, *map(str, arguments)], env=self.environment | variables, cwd=cwd, **pipes
        )

    def __call__(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate()
        assert process.returncode == status, stdout + stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)


def execute_sql(url, statement, *arguments):
    async def fetch_rows():
        db = await asyncpg.connect(url)
        try:
            return await db.fetch(statement, *arguments)
        finally:
            await db.close()

    return run_async(fetch_rows())


class System:
    """The five services, with their own database and topic prefix so that several systems can share servers."""

    def __init__(self, servers, logs, has_separate_databases=False, **settings):
        self._name = f"test_{uuid.uuid4().hex[:8]}"
        self.admin_url = servers["REMATCH_DATABASE_URL"]
        self._log_directory = logs
        execute_sql(self.admin_url, f"create database {self._name}")
        port = allocate_port()
        self.url, self.api_key = f"http://127.0.0.1:{port}", uuid.uuid4().hex
        self.settings = servers | {
            "REMATCH_DATABASE_URL": urlsplit(self.admin_url)._replace(path=f"/{self._name}").geturl(),
            "REMATCH_TOPIC_PREFIX": f"{self._name}.",
            "REMATCH_API_KEY": self.api_key,
            "REMATCH_HTTP_PORT": str(port),
            "REMATCH_SECRETS_KEY": uuid.uuid4().hex,
            "REMATCH_SECRETS_KEY_FILE": str(logs / "secrets.key"),
            **settings,
        }
        self.http = httpx.Client(base_url=self.url, headers={"Authorization": f"Bearer {self.api_key}"}, timeout=70)
        self.processes = {}
        self._probe_ports = {name: allocate_port() for name in SERVICES}
        self._service_settings = {name: {"REMATCH_PROBE_PORT": str(port)} for name, port in self._probe_ports.items()}
        self._roles = [f"{self._name}_{name[:5]}" for name in ("store", *SERVICES)] if has_separate_databases else []
        urls = [self._create_database_with_role(role) for role in self._roles]
        for service_settings, url in zip(self._service_settings.values(), urls[1:], strict=False):
            service_settings |= {"REMATCH_DATABASE_URL": url, "REMATCH_STORE_DATABASE_URL": urls[0]}

    def _create_database_with_role(self, name):
        execute_sql(self.admin_url, f"create role {name} login password '{self.api_key}'")
        execute_sql(self.admin_url, f"create database {name} owner {name}")
        execute_sql(self.admin_url, f"revoke connect on database {name} from public")
        url = urlsplit(self.admin_url)
        return url._replace(netloc=f"{name}:{self.api_key}@{url.hostname}:{url.port}", path=f"/{name}").geturl()

    def get_probe(self, service, path):
        return self.http.get(f"http://127.0.0.1:{self._probe_ports[service]}/{path}")

    def start(self, *names):
        """Start the services `names`, by default those that are not running, and wait until the API is healthy."""
        for name in names or SERVICES.keys() - self.processes.keys():
            self.spawn(name)
        wait_until(self._is_healthy, timeout=180)

    def spawn(self, name):
        with (self._log_directory / f"{name}.log").open("ab") as log:
            environment = build_clean_environment() | self.settings | self._service_settings[name]
            self.processes[name] = subprocess.Popen(
                [REMATCH_EXECUTABLE, "service", name], env=environment, stdout=log, stderr=log
            )

    @contextmanager
    def run_replica(self, name):
        """Run a second process of the service `name`."""
        command = [REMATCH_EXECUTABLE, "service", name]
        with subprocess.Popen(
            command, env=build_clean_environment() | self.settings, stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                assert any("is running" in line for line in process.stderr), f"The {name} replica exited at startup."
                yield
            finally:
                process.terminate()
                process.communicate()

    def _is_healthy(self):
        assert all(process.poll() is None for process in self.processes.values()), self.read_logs()
        with suppress(httpx.TransportError):
            return self.http.get("/health").status_code == 204

    def stop(self, *names, signal_number=signal.SIGTERM):
        processes = [self.processes.pop(name) for name in names]
        for process in processes:
            process.send_signal(signal_number)
        return [process.wait(60) for process in processes]

    def close(self):
        self.stop(*self.processes, signal_number=signal.SIGINT)
        self.http.close()
        execute_sql(self.admin_url, f"drop database {self._name} with (force)")
        for role in self._roles:
            execute_sql(self.admin_url, f"drop database {role} with (force)")
            execute_sql(self.admin_url, f"drop role {role}")

    def read_logs(self):
        return "".join(log.read_text() for log in self._log_directory.glob("*.log"))

    def execute_sql(self, statement, *arguments):
        return execute_sql(self.settings["REMATCH_DATABASE_URL"], statement, *arguments)

    def get_topic_name(self, name):
        return self.settings["REMATCH_TOPIC_PREFIX"] + name

    def build_kafka_options(self):
        options = {"bootstrap_servers": self.settings["REMATCH_KAFKA_SERVERS"]}
        if user := self.settings.get("REMATCH_KAFKA_USERNAME"):
            options |= {"security_protocol": "SASL_PLAINTEXT", "sasl_plain_username": user}
            options["sasl_plain_password"] = self.settings["REMATCH_KAFKA_PASSWORD"]
        return options

    def produce(self, topic, *messages, headers=None, **options):
        """Send `messages` with a plain Kafka producer, bypassing Rematch's messaging code."""

        async def send_messages():
            async with AIOKafkaProducer(**self.build_kafka_options(), **options) as producer:
                for message in messages:
                    value = json.dumps(message).encode() if isinstance(message, dict) else message
                    await producer.send_and_wait(self.get_topic_name(topic), value, key=b"key", headers=headers)

        run_async(send_messages())

    def consume(self, topic, containing=""):
        """Return the current messages of `topic` that include the text `containing`."""

        async def read_messages():
            async with AIOKafkaConsumer(**self.build_kafka_options(), auto_offset_reset="earliest") as consumer:
                partition = TopicPartition(self.get_topic_name(topic), 0)
                consumer.assign([partition])
                end_offset, records = (await consumer.end_offsets([partition]))[partition], []
                while await consumer.position(partition) < end_offset:
                    records += (await consumer.getmany(timeout_ms=200)).get(partition, [])
                return [record.value for record in records if containing.encode() in (record.value or b"")]

        return run_async(read_messages())
