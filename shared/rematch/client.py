"""A client of the HTTP API."""

import copy
import os
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlsplit

import httpx

from rematch.errors import Refused, RematchError, Unreachable
from rematch_contracts import commands
from rematch_contracts.base import Model, compute_content_hash
from rematch_contracts.envelope import DEFAULT_WORKSPACE
from rematch_contracts.events import CommandAccepted, CommandResult
from rematch_contracts.http.routes import ROUTES
from rematch_contracts.http.views import CaseDetail, CaseRow, ExperimentView, Page
from rematch_contracts.models.conversations import TestCase
from rematch_importers.upload_chunks import iter_upload_chunks

ModelT = TypeVar("ModelT", bound=Model)

_UPLOAD_CONCURRENCY = 3
_RETRY_TIMEOUT_SECONDS = 60


def build_experiment_path(experiment_id: str, *segments: str) -> str:
    return "/".join(quote(segment, safe="") for segment in ("experiments", experiment_id, *segments))


class Client:
    def __init__(self, url: str, api_key: str, workspace: str = DEFAULT_WORKSPACE, *, local: bool = False) -> None:
        self.url = url.rstrip("/")
        self.workspace = workspace
        self.local = local
        """True if the services run on this machine as this user, so that they can use the caller's interpreter."""
        self._project: Path | None = None
        self._has_connected = local
        self._has_reported_full_disk = False
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"},
            timeout=httpx.Timeout(120, connect=10),
            trust_env=urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1"),  # No proxy for loopback.
            verify=not url.startswith("http://"),  # Loading certificates takes longer than a small Experiment.
        )

    @classmethod
    def connect(cls, workspace: str | None = None) -> Self:
        """Return a client of the server at `REMATCH_URL`, or else of the embedded stack, which this starts."""
        workspace = workspace or os.environ.get("REMATCH_WORKSPACE") or DEFAULT_WORKSPACE
        if url := os.environ.get("REMATCH_URL"):
            api_key = os.environ.get("REMATCH_API_KEY", "").strip()
            if not api_key or not api_key.isascii():
                raise RematchError("REMATCH_URL is set, so set REMATCH_API_KEY to that server's key too.")
            return cls(url, api_key, workspace)
        from rematch_stack.embedded import control
        from rematch_stack.embedded.stack_directory import StackDirectory

        stack = control.ensure_running(StackDirectory.from_environment(), implicit=True)
        return cls(stack["url"], stack["api_key"], workspace, local=True)

    def request(self, method: str, path: str, *, stream: bool = False, **options: Any) -> httpx.Response:
        """Return a successful response, or raise Refused or Unreachable. A relative `path` is in the workspace.

        Retries while the server restarts. That is safe, since every command has an idempotency key.
        """
        prefix = "" if path.startswith("/") else f"/api/v1/workspaces/{quote(self.workspace, safe='')}/"
        url = f"{self.url}{prefix}{path}".rstrip("/")
        deadline = time.monotonic() + _RETRY_TIMEOUT_SECONDS
        while True:
            try:
                response = self._http.send(self._http.build_request(method, url, **options), stream=stream)
                if not response.is_success:
                    response.read()
                if response.status_code not in (502, 503, 504) or time.monotonic() > deadline:
                    break
            except (httpx.TransportError, httpx.InvalidURL) as error:
                if not self._has_connected or time.monotonic() > deadline:
                    raise Unreachable(f"Cannot reach Rematch at {self.url}: {error}") from None
            if self.local and self._report_full_disk():
                deadline = time.monotonic() + _RETRY_TIMEOUT_SECONDS
            time.sleep(0.5)
        self._has_connected = True
        if response.is_success:
            return response
        if response.headers.get("content-type") != "application/problem+json":
            raise Unreachable(f"{self.url} returned HTTP {response.status_code}, which is not a response of Rematch.")
        problem = response.json()
        raise Refused(problem["detail"], problem["code"])

    def _report_full_disk(self) -> bool:
        """Return True if the embedded stack is paused for lack of disk space. Each pause is printed once."""
        from rematch_stack.embedded.disk import get_disk_error
        from rematch_stack.embedded.stack_directory import StackDirectory

        directory = StackDirectory.from_environment()
        disk_error = get_disk_error(directory) if directory.is_running() else None
        if disk_error and not self._has_reported_full_disk:
            print(disk_error, file=sys.stderr)
        self._has_reported_full_disk = bool(disk_error)
        return bool(disk_error)

    def get(self, model_type: type[ModelT], path: str, /, **query: Any) -> ModelT:
        """Parse the response as `model_type`. Query parameters that are None are omitted."""
        parameters = {name: value for name, value in query.items() if value is not None}
        return model_type.model_validate_json(self.request("GET", path, params=parameters).content)

    def with_project(self, directory: Path) -> Self:
        """Return a client whose commands on the embedded stack resolve names in the project `directory`."""
        client = copy.copy(self)
        client._project = directory
        return client

    @property
    def project(self) -> str | None:
        """The project directory of its commands: by default the working directory, and None on a remote server."""
        return str(self._project or Path.cwd()) if self.local else None

    def send(self, command: commands.Command) -> CommandResult:
        """Block until the coordinator accepts `command`. Raises Refused if it is rejected."""
        uses_experiment_project = isinstance(command, commands.ExperimentCommand) and self._project is None
        if isinstance(command, commands.ProjectCommand) and command.project is None and not uses_experiment_project:
            command = command.model_copy(update={"project": self.project})
        method, path_template = ROUTES[type(command)]
        path = path_template.format(experiment=getattr(command, "experiment", ""))
        body = command.model_dump_json(exclude_defaults=True, exclude={"experiment"}).encode()
        return self._send_body(method, path, body, uuid.uuid4().hex)

    def _send_body(self, method: str, path: str, body: bytes, command_id: str) -> CommandResult:
        response = self.request(method, path, content=body, headers={"Idempotency-Key": command_id})
        return CommandAccepted.model_validate_json(response.content, extra="ignore").result

    def create_sign_in_link(self, experiment_id: str | None = None) -> str:
        path = f"/w/{quote(self.workspace)}/experiments"
        if experiment_id:
            path += f"/{quote(experiment_id)}"
        token = self.request("POST", "/sign-in/link").json()["pass"]
        return f"{self.url}{path}?pass={token}"

    def create_workspace(self) -> None:
        self.request("PUT", "", json={})

    def save_secret(self, name: str, url: str, value: str) -> None:
        self.request("PUT", f"secrets/{name}", json={"url": url, "value": value})

    def upload(self, cases: Iterable[TestCase]) -> list[str]:
        """Stream `cases` in chunks, and return the chunk ids. A chunk has no effect until a command references it."""
        chunk_ids: list[str] = []
        pending_uploads: list[Future[CommandResult]] = []
        method, path = ROUTES[commands.UploadTestCases]
        with ThreadPoolExecutor(_UPLOAD_CONCURRENCY) as executor:
            for body in iter_upload_chunks(cases):
                if len(pending_uploads) == _UPLOAD_CONCURRENCY:
                    pending_uploads.pop(0).result()
                content_hash = compute_content_hash(body)  # As the command id, it deduplicates chunks.
                chunk_ids.append(content_hash)
                pending_uploads.append(executor.submit(self._send_body, method, path, body, content_hash))
            for upload in pending_uploads:
                upload.result()
        return chunk_ids

    def download(self, path: str, file: Path, **query: Any) -> None:
        """Replace `file` atomically, once the download is complete."""
        partial_file = file.with_name(f"{file.name}.part")
        try:
            with (
                closing(self.request("GET", path, params=query, stream=True, timeout=None)) as response,
                partial_file.open("wb") as output,
            ):
                output.writelines(response.iter_bytes())
            partial_file.replace(file)
        except (OSError, httpx.TransportError) as error:
            partial_file.unlink(missing_ok=True)
            raise RematchError(f"Could not write {file}: {error}") from None

    def get_experiment(self, experiment_id: str, wait: float | None = None) -> ExperimentView:
        """With `wait`, long-poll for up to that many seconds for the Experiment to end."""
        return self.get(ExperimentView, build_experiment_path(experiment_id), wait=wait)

    def get_test_case(self, experiment_id: str, case_id: str) -> CaseDetail:
        return self.get(CaseDetail, build_experiment_path(experiment_id, "test-cases", case_id))

    def follow(self, experiment_id: str, every: float = 0.25) -> Iterator[ExperimentView]:
        """Yield the Experiment's progress at intervals of `every` seconds, until its status is terminal."""
        while True:
            experiment = self.get_experiment(experiment_id, wait=every)
            yield experiment
            if experiment.status.is_terminal:
                return

    def iter_case_rows(self, experiment_id: str, page_size: int = 500, **query: Any) -> Iterator[CaseRow]:
        """Yield every row that matches `query`, fetching pages on demand."""
        path, cursor = build_experiment_path(experiment_id, "test-cases"), None
        while True:
            page = self.get(Page[CaseRow], path, limit=page_size, cursor=cursor, **query)
            yield from page.items
            if (cursor := page.next_cursor) is None:
                return
