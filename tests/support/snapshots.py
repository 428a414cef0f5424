"""Resolves a Python side and calls its function, without a stack."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx

from rematch.config.experiment_file import Side
from rematch.snapshots.versions import VersionResolver
from rematch_runtime import sandbox
from tests.support.repositories import build_side

LAUNCHER = Path(sandbox.__file__).with_name("launcher.py")
HTTP_CLIENT = httpx.Client(trust_env=False, verify=False, headers={"Authorization": "Bearer key"})


def resolve_side(role="candidate", entry=None, **fields):
    """`entry` is an earlier result of this function, used as the catalogue entry."""
    page = SimpleNamespace(items=[entry] if entry else [])
    client = SimpleNamespace(local=True, get=lambda *arguments, **query: page)
    resolved = VersionResolver(Path.cwd(), {role: Side(**build_side(**fields))}, []).resolve(client, role)
    registration = resolved.registration
    return SimpleNamespace(
        project=str(Path.cwd()),
        name=registration.version,
        snapshot=registration.snapshot,
        function=registration.python.function,
        changed_files=resolved.selector.changed_files,
    )


@contextmanager
def serve_version(version, python=sys.executable):
    """Yield a function that calls the version, and returns its answer or its error."""
    snapshot = version.snapshot
    with tempfile.TemporaryDirectory() as directory:
        arguments = [snapshot.store, snapshot.manifest, snapshot.access_log, directory, "serve.py", version.function]
        command = [python, "-P", "-B", LAUNCHER, *arguments, "127.0.0.1", "0", "--child"]
        with subprocess.Popen(
            command, env=os.environ | {"REMATCH_SERVE_KEY": "key"}, stdout=subprocess.PIPE
        ) as process:
            report = json.loads(process.stdout.readline())

            def call_function(query="0"):
                if "error" in report:
                    return report["error"]
                response = HTTP_CLIENT.post(report["url"], json={"query": query})
                return response.json()["answer"] if response.is_success else response.text

            try:
                yield call_function
            finally:
                process.kill()


def call_version(version, query="0", **options):
    with serve_version(version, **options) as call_function:
        return call_function(query)


def write_function(repository, *lines):
    header = "import glob, os, sqlite3, subprocess, sys\nfrom pathlib import Path\ndef answer(question):\n"
    repository.write("agent.py", header + "".join(f"    {line}\n" for line in lines))
