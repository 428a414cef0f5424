"""Runs a server process for each `python:` pipeline that is in use."""

import asyncio
import secrets
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rematch_contracts.models.evaluators import LocalEnvironment
from rematch_contracts.models.snapshots import CodeSnapshot
from rematch_providers.errors import CallError, CallErrorKind
from rematch_runtime.sandbox.confinement import Sandbox
from rematch_runtime.sandbox.process import IMPORT_TIMEOUT_SECONDS, ProcessExitedError, UserCodeProcess

_IDLE_TIMEOUT_SECONDS = 10


class ServerAddress(NamedTuple):
    url: str
    api_key: str
    socket_path: str | None


def _create_unix_listener(path: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(path)
    except OSError as error:
        listener.close()
        raise ProcessExitedError(
            f"could not create the socket {path}: {error}. Check the service's TMPDIR", True
        ) from None
    listener.listen(1024)
    return listener


@dataclass
class _FunctionServer:
    process: UserCodeProcess
    socket_path: str | None
    """The Unix socket of a confined function, whose loopback addresses the service cannot reach."""
    startup: asyncio.Task[ServerAddress] | None = None
    job_tasks: set[asyncio.Task[Any]] = field(default_factory=set)
    """The jobs that have called it. Between its calls, a replay may have state in the function's memory."""
    last_used_at: float = 0

    async def start(self, function: str, local_environment: LocalEnvironment | None) -> ServerAddress:
        api_key = secrets.token_hex(16)
        project = local_environment.project if local_environment else "."
        variables = {"REMATCH_SERVE_KEY": api_key, "REMATCH_PROJECT": project}
        arguments = [function, "127.0.0.1", "0", "--child"]
        if self.socket_path:
            with _create_unix_listener(self.socket_path) as listener:
                variables["REMATCH_SERVE_FD"] = str(listener.fileno())
                await self.process.start(
                    "serve.py", arguments, local_environment, None, variables, inherited_fds=(listener.fileno(),)
                )
        else:
            await self.process.start("serve.py", arguments, local_environment, None, variables)
        report = await self.process.receive(IMPORT_TIMEOUT_SECONDS)
        if "error" in report:
            raise ProcessExitedError(self.process.add_network_error(report["error"]))
        url = "http://localhost" if self.socket_path else str(report["url"])
        return ServerAddress(url, api_key, self.socket_path)


class FunctionServers:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._servers: dict[tuple[object, ...], _FunctionServer] = {}
        self._isolation_lock = asyncio.Lock()

    @asynccontextmanager
    async def acquire_server(
        self,
        workspace: str,
        function: str,
        local_environment: LocalEnvironment | None,
        snapshot: CodeSnapshot | None,
        *,
        is_isolated: bool,
    ) -> AsyncIterator[ServerAddress]:
        """Yield the address of the server of `function`, after starting it if necessary.

        If `is_isolated`, use a separate process that handles one call at a time.
        """
        server_key = (
            workspace,
            function,
            (local_environment.token, local_environment.file_log) if local_environment else None,
            snapshot.to_canonical_json() if snapshot else None,
            is_isolated,
        )
        async with self._isolation_lock if is_isolated else nullcontext():
            server = self._get_or_create_server(server_key, snapshot)
            if server.startup is None:
                server.startup = asyncio.create_task(server.start(function, local_environment))
            if job_task := asyncio.current_task():
                server.job_tasks.add(job_task)
            started_at = time.monotonic()
            try:
                yield await asyncio.shield(server.startup)
            except CallError as error:
                error.args = (server.process.add_network_error(str(error), started_at),)
                if error.kind is CallErrorKind.SERVER_ERROR:  # The next call must not reach a process that is exiting.
                    await server.process.wait_for_exit()
                raise
            finally:
                server.last_used_at = time.monotonic()

    async def stop_idle(self) -> None:
        for server_key, server in list(self._servers.items()):
            server.job_tasks = {task for task in server.job_tasks if not task.done()}
            if not server.job_tasks and time.monotonic() - server.last_used_at > _IDLE_TIMEOUT_SECONDS:
                self._servers.pop(server_key).process.kill()

    async def close(self) -> None:
        for server in self._servers.values():
            server.process.kill()

    def _get_or_create_server(self, server_key: tuple[object, ...], snapshot: CodeSnapshot | None) -> _FunctionServer:
        if server := self._servers.get(server_key):
            if not server.process.has_exited:
                return server
            server.process.kill()
        process = UserCodeProcess(self._sandbox, network=True, snapshot=snapshot)
        # The sandbox does not mount this directory, so the code cannot replace the socket with a link.
        socket_path = f"{process.temporary_directory}/socket" if self._sandbox.is_confined else None
        server = self._servers[server_key] = _FunctionServer(process, socket_path)
        return server
