"""Starts, stops and describes the embedded stack. Safe to call from concurrent processes."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rematch_contracts.errors import RematchError
from rematch_stack.embedded import processes
from rematch_stack.embedded.disk import get_disk_error
from rematch_stack.embedded.stack_directory import SERVICES, StackDirectory, acquire_file_lock

# The stack outlives the shell that started it, so it must not inherit that shell's API keys.
_INHERITED_VARIABLES = {"PATH", "HOME", "TMPDIR", "TZ", "XDG_CACHE_HOME", "PYTHONPATH"}
_INHERITED_VARIABLES |= {"SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"}


def describe_stack(home: StackDirectory) -> dict[str, Any]:
    state = home.read("state")
    directory_status = {"home": str(home.path), "disk_error": get_disk_error(home)}
    if not (home.is_running() and state.get("ready")):
        return {"running": False, **directory_status, "url": None, "api_key": None, "processes": {}}
    settings = state["settings"]
    return {
        "running": True,
        **directory_status,
        **_get_connection_details(state),
        "processes": processes.find_processes(home),
        "probes": {name: f"http://127.0.0.1:{state['ports'][name]}" for name in SERVICES},
        "kafka": {
            "bootstrap_servers": settings["REMATCH_KAFKA_SERVERS"],
            "security_protocol": "SASL_PLAINTEXT",
            "sasl_mechanism": "PLAIN",
            "username": settings["REMATCH_KAFKA_USERNAME"],
            "password": settings["REMATCH_KAFKA_PASSWORD"],
        },
        "settings": settings | home.read("settings"),
    }


def is_embedded_stack_selected() -> bool:
    """Return True if neither REMATCH_DATABASE_URL nor REMATCH_KAFKA_SERVERS is set."""
    return not os.environ.keys() & {"REMATCH_DATABASE_URL", "REMATCH_KAFKA_SERVERS"}


def build_service_environment() -> dict[str, str]:
    if not is_embedded_stack_selected():
        return dict(os.environ)
    if not (stack := describe_stack(StackDirectory.from_environment()))["running"]:
        raise RematchError("Set REMATCH_DATABASE_URL and REMATCH_KAFKA_SERVERS, or start the embedded stack to join.")
    key_settings = {name: value for name, value in stack["settings"].items() if name.startswith("REMATCH_SECRETS_")}
    return {**stack["settings"], **os.environ, **key_settings}


def _get_connection_details(state: dict[str, Any]) -> dict[str, str]:
    return {"url": f"http://127.0.0.1:{state['ports']['http']}", "api_key": state["settings"]["REMATCH_API_KEY"]}


def _check_disk(home: StackDirectory) -> None:
    if disk_error := get_disk_error(home):
        raise RematchError(disk_error)


def ensure_running(home: StackDirectory, *, implicit: bool) -> dict[str, str]:
    """Start the stack if needed, block until it is ready, and return its `url` and `api_key`.

    The stack stops when idle, unless some call since its start had `implicit=False`.
    """
    try:
        _check_disk(home)
        home.create()
    except OSError as error:
        raise RematchError(f"Cannot use {home.path} for the embedded stack: {error}. Set REMATCH_HOME.") from None
    with acquire_file_lock(home.control_lock):
        home.last_use_file.touch()
        while home.is_running() and not home.read("state").get("ready"):
            time.sleep(0.05)  # The stack is stopping, or the command that started it was interrupted.
        if home.is_running() and "REMATCH_SECRETS_KEY_FILE" not in home.read("state")["settings"]:
            print("Stopping the stack that an earlier version of Rematch started…", file=sys.stderr)
            _stop_supervisor(home)
            _start_supervisor(home)
        elif not home.is_running():
            home.keep_alive_file.unlink(missing_ok=True)
            _start_supervisor(home)
            home.last_use_file.touch()
        elif not implicit:
            _start_stopped_services(home)
        if not implicit:
            home.keep_alive_file.touch()
        return _get_connection_details(home.read("state"))


def _start_supervisor(home: StackDirectory) -> None:
    from rematch_stack.embedded import jars

    jars.fetch_jars(jars.list_jars(), jars.get_cache_directory())
    print("Starting Kafka, PostgreSQL and the services…", file=sys.stderr)
    environment = {
        name: value
        for name, value in os.environ.items()
        if name.upper() in _INHERITED_VARIABLES or name.startswith(("REMATCH_", "SESSION_REPLAY_"))
    }
    environment |= {
        "REMATCH_CACHE": str(jars.get_cache_directory().parent),
        "LC_ALL": "C.UTF-8",
        "OPENBLAS_NUM_THREADS": "1",
    }
    home.write("state", home.read("state") | {"ready": False, "error": None})
    with home.get_log_path("supervisor").open("ab") as log_file:
        supervisor = subprocess.Popen(
            [sys.executable, "-P", "-m", "rematch_stack.embedded.supervisor", str(home.path)],
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            cwd=home.private_directory,
            env=environment,
            start_new_session=True,
        )
    while not home.read("state").get("ready"):
        if supervisor.poll() is not None:
            log_hint = f"See {home.get_log_path('supervisor')}."
            cause = get_disk_error(home) or home.read("state").get("error") or log_hint
            raise RematchError(f"The embedded stack did not start. {cause}")
        time.sleep(0.02)


def _start_stopped_services(home: StackDirectory) -> None:
    """Block until every process runs and the API responds. Raises RematchError on timeout."""
    from rematch_stack.embedded.readiness import START_TIMEOUT_SECONDS, fetch_api_path

    state = home.read("state")
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while home.is_running() and time.monotonic() < deadline:
        _check_disk(home)
        if len(processes.find_processes(home)) < len(processes.PROCESS_NAMES):
            os.kill(state["supervisor"], signal.SIGHUP)
        elif fetch_api_path(state["ports"]["http"], "/health", state["settings"]["REMATCH_API_KEY"]) is not None:
            return
        time.sleep(0.05)
    cause = f"its API did not answer within {START_TIMEOUT_SECONDS} s" if home.is_running() else "its supervisor exited"
    raise RematchError(f"The embedded stack is not ready: {cause}. The logs are in {home.get_log_path('').parent}.")


def configure_service(home: StackDirectory, service: str, settings: dict[str, str]) -> None:
    """Persist `settings` for later starts, and restart `service` if they changed."""
    with acquire_file_lock(home.control_lock):
        if (stored_settings := home.read("settings")) != stored_settings | settings:
            home.write("settings", stored_settings | settings)
            processes.stop_processes(home, [service])
            _start_stopped_services(home)


@contextmanager
def pause_services(home: StackDirectory) -> Iterator[None]:
    with acquire_file_lock(home.control_lock):
        processes.stop_processes(home, SERVICES)
        try:
            yield
        finally:
            _start_stopped_services(home)


def _stop_supervisor(home: StackDirectory) -> bool:
    if was_running := home.is_running():
        os.kill(home.read("state")["supervisor"], signal.SIGTERM)
    with acquire_file_lock(home.supervisor_lock):
        processes.stop_processes(home)
    return was_running


def stop_stack(home: StackDirectory) -> bool:
    """Stop the stack, and return True if it was running."""
    from rematch_runtime.secrets import environment_files

    if not home.private_directory.exists():
        return False
    with acquire_file_lock(home.control_lock):
        was_running = _stop_supervisor(home)
        environment_files.encrypt_plaintext_files(home.environment_directory)
    return was_running
