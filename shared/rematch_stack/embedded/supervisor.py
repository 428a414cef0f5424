"""The background process that starts the stack's processes, restarts those that exit, and stops when idle."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from rematch_contracts.errors import RematchError
from rematch_runtime.secrets import environment_files
from rematch_stack.embedded import kafka, postgres, processes
from rematch_stack.embedded.disk import get_disk_error
from rematch_stack.embedded.ports import find_free_port
from rematch_stack.embedded.readiness import START_TIMEOUT_SECONDS, fetch_api_path
from rematch_stack.embedded.stack_directory import SERVICES, StackDirectory, acquire_file_lock

log = logging.getLogger("supervisor")

_CALLER_RETENTION_SECONDS = 600
"""After a cancel, a call in flight and then its cleanup may still need the caller's variables."""
_MAX_LOG_BYTES = 20 * 2**20


def _allocate_ports(previous_ports: dict[str, int]) -> dict[str, int]:
    """Reuse `previous_ports` where they are free, so that users' configured clients keep working."""
    ports: dict[str, int] = {}
    for name in ("http", "kafka", "controller", "postgres", *SERVICES):
        ports[name] = find_free_port(previous_ports.get(name), excluded_ports={*ports.values()})
    return ports


class Supervisor:
    def __init__(self, home: StackDirectory) -> None:
        self._home = home
        self._credentials = home.ensure_credentials()
        self._cipher = environment_files.get_cipher(home.environment_directory)
        self._ports = _allocate_ports(home.read("state").get("ports", {}))
        self._settings = {
            "REMATCH_DATABASE_URL": f"postgresql://{postgres.USER}:{self._credentials['postgres']}"
            f"@127.0.0.1:{self._ports['postgres']}/postgres?sslmode=disable",
            "REMATCH_KAFKA_SERVERS": f"127.0.0.1:{self._ports['kafka']}",
            "REMATCH_KAFKA_USERNAME": kafka.USER,
            "REMATCH_KAFKA_PASSWORD": self._credentials["kafka"],
            "REMATCH_API_KEY": self._credentials["api_key"],
            "REMATCH_SECRETS_KEY": "",  # A key from one shell would be missing at the next start.
            "REMATCH_SECRETS_KEY_FILE": str(self._cipher.key_file),
            "REMATCH_PURGE_WAL": "true",
            "REMATCH_PURGE_POSTGRES": "true",
            "REMATCH_HTTP_HOST": "127.0.0.1",
            "REMATCH_HTTP_PORT": str(self._ports["http"]),
            "REMATCH_STACK_PORTS": ",".join(map(str, self._ports.values())),
            "REMATCH_USER_CODE": "local",  # The code is the caller's own, and runs as the caller.
        }
        self._commands: dict[str, tuple[list[str], Path]] = {}
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._state: dict[str, Any] = {"supervisor": os.getpid(), "ports": self._ports, "settings": self._settings}
        self._state |= {"ready": False}
        self._is_paused = False
        self._stop_event, self._is_restart_requested = threading.Event(), False

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: self._stop_event.set())
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "_is_restart_requested", True))
        try:
            self._save_state()
            self._start_processes()
            self._monitor_processes()
        except (RematchError, OSError, ValueError, subprocess.SubprocessError) as error:
            self._state["error"] = str(error)
        finally:
            self._state["ready"] = False
            with suppress(OSError):  # The processes must stop on a full disk too.
                self._save_state()
            is_quiescent, stop_started_at = self._fetch_activity_seconds("quiet_seconds") > 0, time.monotonic()
            processes.stop_processes(self._home)
            # A service that reached its drain timeout left unfinished jobs, whose cleanup needs these files.
            is_quiescent &= time.monotonic() - stop_started_at < float(os.environ.get("REMATCH_DRAIN_SECONDS") or 25)
            for path in self._home.environment_directory.glob("*.json") if is_quiescent else ():
                path.unlink()

    def _save_state(self) -> None:
        self._home.write("state", self._state)

    def _start_processes(self) -> None:
        home, ports = self._home, self._ports
        self._cipher.ensure_key()
        environment_files.encrypt_plaintext_files(home.environment_directory)
        format_command, broker_command = kafka.prepare_server(
            home.private_directory / "kafka", ports["kafka"], ports["controller"], self._credentials["kafka"]
        )
        self._spawn_process("kafka", format_command or broker_command, home.private_directory / "kafka")
        with home.get_log_path("postgres").open("ab") as output:
            try:
                postgres_command = postgres.prepare_server(
                    home.private_directory / "postgres", ports["postgres"], self._credentials["postgres"], output
                )
            except subprocess.CalledProcessError:
                raise self._build_exit_error("postgres") from None
        self._spawn_process("postgres", postgres_command, home.private_directory)
        if format_command:
            if self._children["kafka"].wait():
                raise self._build_exit_error("kafka")
            self._spawn_process("kafka", broker_command, home.private_directory / "kafka")
        for name, module in SERVICES.items():
            self._spawn_process(name, [sys.executable, "-P", "-m", module], home.private_directory)
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while self._fetch_api_path("/health") is None and not self._stop_event.wait(0.05):
            for name, child in self._children.items():
                if child.poll() is not None:
                    raise self._build_exit_error(name)
            if time.monotonic() > deadline:
                raise RematchError(
                    f"The API did not respond within {START_TIMEOUT_SECONDS} s."
                    f" The logs are in {home.get_log_path('').parent}."
                )
        self._state["ready"] = True
        self._save_state()

    def _spawn_process(self, name: str, command: list[str], working_directory: Path) -> None:
        path = self._home.get_log_path(name)
        if path.exists() and path.stat().st_size > _MAX_LOG_BYTES:
            path.replace(path.with_suffix(".old.log"))
        environment = dict(os.environ)
        if name in SERVICES:
            environment |= self._settings | self._home.read("settings") | {"REMATCH_PROBE_PORT": str(self._ports[name])}
        with path.open("ab") as output:
            child = processes.spawn_process(self._home, name, command, working_directory, environment, output)
        self._commands[name], self._children[name] = (command, working_directory), child

    def _build_exit_error(self, name: str) -> RematchError:
        lines = self._home.get_log_path(name).read_text("utf-8", "replace").splitlines()[-8:]
        return RematchError("\n".join([f"{name} exited. From {self._home.get_log_path(name)}:", *lines]))

    def _fetch_api_path(self, path: str) -> bytes | None:
        return fetch_api_path(self._ports["http"], path, self._credentials["api_key"])

    def _monitor_processes(self) -> None:
        idle_timeout_seconds = float(os.environ.get("REMATCH_IDLE_SECONDS") or 600)
        while not self._stop_event.wait(0.5) and self._home.supervisor_lock.exists():
            if self._pause_if_disk_full():
                continue
            self._restart_exited()
            self._delete_expired_caller_files()
            if self._is_idle(idle_timeout_seconds):
                with acquire_file_lock(self._home.control_lock, blocking=False) as is_acquired:
                    if is_acquired and self._is_idle(idle_timeout_seconds):
                        log.info("Stopping: idle for %g s", idle_timeout_seconds)
                        self._state["ready"] = False
                        return self._save_state()
        return None

    def _pause_if_disk_full(self) -> bool:
        disk_error = get_disk_error(self._home)
        if disk_error and not self._is_paused:
            log.warning("Stopping Kafka and PostgreSQL. %s", disk_error)
            processes.stop_processes(self._home, processes.SERVERS)
        self._is_paused = bool(disk_error)
        return self._is_paused

    def _restart_exited(self) -> None:
        is_restart_requested, self._is_restart_requested = self._is_restart_requested, False
        for name, child in list(self._children.items()):
            # A service stopped by a signal exits with 0, and stays down until the next `rematch up`.
            exit_code = child.poll()
            if exit_code is not None and (exit_code or is_restart_requested or name not in SERVICES):
                log.warning("Restarting %s, which exited with status %s", name, exit_code)
                try:
                    self._spawn_process(name, *self._commands[name])
                except (OSError, subprocess.SubprocessError) as error:  # Retried on the next iteration.
                    log.warning("Could not start %s: %s", name, error)

    def _fetch_activity_seconds(self, field_name: str) -> float:
        activity = self._fetch_api_path("/api/v1/activity")
        return float(json.loads(activity)[field_name]) if activity else 0

    def _is_idle(self, timeout_seconds: float) -> bool:
        if (
            self._home.keep_alive_file.exists()
            or time.time() - self._home.last_use_file.stat().st_mtime < timeout_seconds
        ):
            return False
        return self._fetch_activity_seconds("idle_seconds") >= timeout_seconds

    def _delete_expired_caller_files(self) -> None:
        expired_paths = [
            path
            for path in self._home.environment_directory.glob("*.json")
            if time.time() - path.stat().st_mtime > _CALLER_RETENTION_SECONDS
        ]
        if expired_paths and self._fetch_activity_seconds("quiet_seconds") > _CALLER_RETENTION_SECONDS:
            for path in expired_paths:
                path.unlink()


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    home = StackDirectory(Path(sys.argv[1]))
    with acquire_file_lock(home.supervisor_lock):
        processes.stop_processes(home)  # Left by a supervisor that was killed.
        Supervisor(home).run()


if __name__ == "__main__":
    main()
