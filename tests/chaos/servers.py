"""Kafka and PostgreSQL as child processes that a test may kill."""

import secrets
import shutil
import signal
import socket
import subprocess
from contextlib import suppress

from rematch_stack.embedded import jars, kafka, postgres
from tests.support.system import allocate_port, execute_sql, wait_until

PASSWORD = secrets.token_hex(16)


class Server:
    def __init__(self, directory):
        self.directory, self.port = directory, allocate_port()
        self.log_path = directory.with_suffix(".log")
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process:
            self.crash()

    def spawn(self, command):
        with self.log_path.open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)

    def wait_until_ready(self):
        def is_ready():
            assert self._process.poll() is None, self.log_path.read_text()
            with suppress(Exception):
                self._probe()
                return True

        wait_until(is_ready, timeout=180)

    def _probe(self):
        socket.create_connection(("127.0.0.1", self.port)).close()

    def crash(self, signal_number=signal.SIGKILL):
        self._process.send_signal(signal_number)
        self._process.wait(60)


class Kafka(Server):
    def __init__(self, directory):
        super().__init__(directory)
        jars.fetch_jars(jars.list_jars(), jars.get_cache_directory())
        self.controller_port = allocate_port()
        self.settings = {
            "REMATCH_KAFKA_SERVERS": f"127.0.0.1:{self.port}",
            "REMATCH_KAFKA_USERNAME": kafka.USER,
            "REMATCH_KAFKA_PASSWORD": PASSWORD,
        }

    def start(self):
        self.launch(*kafka.prepare_server(self.directory, self.port, self.controller_port, PASSWORD))
        self.wait_until_ready()

    def launch(self, format_command, broker_command):
        if format_command:
            self.spawn(format_command)
            assert self._process.wait() == 0, self.log_path.read_text()
        self.spawn(broker_command)

    def wipe(self):
        shutil.rmtree(self.directory / "data")


class Postgres(Server):
    def __init__(self, directory, options="sslmode=disable"):
        super().__init__(directory)
        self.url = f"postgresql://{postgres.USER}:{PASSWORD}@127.0.0.1:{self.port}/postgres?{options}"

    def prepare_command(self, find_program=postgres.find_program):
        with self.log_path.open("ab") as log:
            return postgres.prepare_server(self.directory, self.port, PASSWORD, log, find_program)

    def start(self):
        self.spawn(self.prepare_command())
        self.wait_until_ready()

    def _probe(self):
        execute_sql(self.url, "select")

    def crash(self):
        """Exit without a checkpoint, so the next start replays the WAL. SIGKILL would leave child processes running."""
        super().crash(signal.SIGQUIT)
