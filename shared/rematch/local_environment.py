"""Captures the caller's API keys and, for a local run, its interpreter, working directory and environment."""

import os
import site
import sys
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from rematch.client import Client
from rematch.errors import RematchError
from rematch_contracts.models.endpoints import SecretReference
from rematch_contracts.models.evaluators import LocalEnvironment
from rematch_runtime.secrets import environment_files
from rematch_stack.embedded.stack_directory import StackDirectory


def _read_secrets(client: Client, references: Iterable[SecretReference | None]) -> Iterator[tuple[str, str, str]]:
    for name, url in {(reference.name, reference.url) for reference in references if reference}:
        if value := os.environ.get(name, "").strip():
            yield name, url, value
        elif client.local:  # A remote server may have the secret. Locally, it would be from an earlier process.
            raise RematchError(f"api_key_env names {name}, which is not set. Set it, or remove api_key_env.")


def save_workspace_secrets(client: Client, references: Iterable[SecretReference | None]) -> None:
    """Save this process's API keys for the whole workspace."""
    for name, url, value in _read_secrets(client, references):
        client.save_secret(name, url, value)


def save_run_secrets(client: Client, references: Iterable[SecretReference | None]) -> list[str]:
    """Save this process's API keys for one run, and return the `secret_versions` of its command."""
    return [
        client.request("POST", f"secrets/{name}/versions", json={"url": url, "value": value}).json()["version"]
        for name, url, value in _read_secrets(client, references)
    ]


def _list_module_paths() -> list[str]:
    """Return the entries of `PYTHONPATH`, and those of `sys.path` outside the interpreter's installation."""
    interpreter_roots = (sys.prefix, sys.base_prefix, site.getuserbase())
    added_paths = [path for path in sys.path if not any(Path(path).is_relative_to(root) for root in interpreter_roots)]
    paths = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), *added_paths]
    return list(dict.fromkeys(str(Path(path).absolute()) for path in paths if path))


def capture_environment(
    client: Client, project: Path, file: str | None, *, with_variables: bool
) -> LocalEnvironment | None:
    """Return None for a remote server. `with_variables` also writes the environment variables to a file."""
    if not client.local:
        return None
    environment = LocalEnvironment(
        python=sys.executable,
        directory=str(Path.cwd()),
        project=str(project),
        file=file,
        path=_list_module_paths(),
        token=uuid.uuid4().hex,
    )
    if with_variables:
        variables = {name: value for name, value in os.environ.items() if not name.startswith("REMATCH_")}
        variables["PYTHONPATH"] = os.pathsep.join(environment.path)
        path = StackDirectory.from_environment().environment_directory / f"{environment.token}.json"
        environment_files.write_environment(path, variables)
        environment.environment = str(path)
        environment.credentials_digest = environment_files.compute_credentials_digest(path.parent, variables)
    return environment
