"""`up`, `open`, `down`, `status`, `service` and `serve`."""

import json
import os
import secrets
import sys

from rematch_runtime.secrets import sign_in_tokens
from rematch_stack.embedded import control
from rematch_stack.embedded.disk import get_disk_error
from rematch_stack.embedded.stack_directory import SERVICES, StackDirectory


def start_stack() -> None:
    stack = control.ensure_running(StackDirectory.from_environment(), implicit=False)
    print(f"Rematch is running at {stack['url']}. This link signs you in, within the hour:")
    print(sign_in_tokens.build_sign_in_url(stack["url"], stack["api_key"]))
    print("`rematch status --json` gives the API key and the broker's address.")


def open_web_pages(*, experiment_id: str | None, as_json: bool, workspace: str | None) -> None:
    import webbrowser

    from rematch.client import Client

    link = Client.connect(workspace).create_sign_in_link(experiment_id)
    print(link)
    if sys.stdout.isatty():
        webbrowser.open(link)


def stop_stack() -> None:
    directory = StackDirectory.from_environment()
    if control.stop_stack(directory):
        print(f"Stopped. The data stays in {directory.path}.")
    else:
        print("The embedded stack is not running.")
    if disk_error := get_disk_error(directory):
        print(disk_error, file=sys.stderr)


def show_status(*, as_json: bool) -> None:
    directory = StackDirectory.from_environment()
    stack = control.describe_stack(directory)
    if as_json:
        print(json.dumps(stack, indent=2))
        return
    if stack["running"]:
        print(f"Rematch is running at {stack['url']}, with its data and logs in {directory.private_directory}")
        for name in ("kafka", "postgres", *SERVICES):
            print(f"  {name:<24}{stack['processes'].get(name, 'stopped')}")
    else:
        print(f"The embedded stack in {directory.path} is not running. `rematch up` starts it.")
    if stack["disk_error"]:
        print(stack["disk_error"])


def run_service(*, name: str) -> None:
    environment = control.build_service_environment()
    os.execve(sys.executable, [sys.executable, "-P", "-m", SERVICES[name]], environment)


def serve_function(*, reference: str, host: str, port: int) -> None:
    api_key = os.environ.get("REMATCH_SERVE_KEY")
    if not api_key:
        api_key = secrets.token_hex(24)
        print(f"REMATCH_SERVE_KEY={api_key}", file=sys.stderr)
    print("Call it with `http: {url: …, api_key_env: REMATCH_SERVE_KEY}`, at:", file=sys.stderr, flush=True)
    command = [sys.executable, "-P", "-m", "rematch_runtime.sandbox.serve", reference, host, str(port)]
    os.execve(sys.executable, command, os.environ | {"REMATCH_SERVE_KEY": api_key})
