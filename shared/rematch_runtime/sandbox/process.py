"""A subprocess that runs users' code, and exchanges lines of JSON with the service."""

import asyncio
import os
import signal
import socket
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from pydantic_core import from_json

from rematch_contracts.models.evaluators import LocalEnvironment
from rematch_contracts.models.snapshots import CodeSnapshot
from rematch_runtime.sandbox.confinement import LOCAL_RUN_DENIED_MESSAGE, Sandbox, open_confined_command
from rematch_runtime.sandbox.egress_proxy import EgressProxy, build_proxied_command
from rematch_runtime.secrets.environment_files import read_environment

ProcessResult = dict[str, Any]
"""Has `value` or `error`. `killed` is True if the cause of the error was outside the code."""

IMPORT_TIMEOUT_SECONDS = 120
_MAX_LINE_BYTES = 64 * 2**20


class ProcessExitedError(Exception):
    def __init__(self, message: str, was_killed: bool = False) -> None:
        self.outcome: ProcessResult = {"error": message, "killed": was_killed}


class UserCodeProcess:
    def __init__(
        self, sandbox: Sandbox, *, network: bool, is_trusted: bool = False, snapshot: CodeSnapshot | None = None
    ) -> None:
        """`is_trusted` marks Rematch's own code, which runs even where users' code is denied."""
        self._sandbox, self._has_network = sandbox, network
        self._snapshot = snapshot
        self._denial_reason = None if is_trusted else sandbox.denial_reason
        self._is_confined = sandbox.is_confined and not sandbox.denial_reason
        self._child: asyncio.subprocess.Process | None = None
        self._proxy: EgressProxy | None = None
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="rematch-", ignore_cleanup_errors=True)
        self._lines: deque[bytes] = deque()
        self._partial_line = bytearray()

    async def start(
        self,
        program: str,
        arguments: list[str],
        local: LocalEnvironment | None,
        variable_names: list[str] | None,
        extra_variables: dict[str, str],
        log: IO[bytes] | None = None,
        *,
        inherited_fds: tuple[int, ...] = (),
    ) -> None:
        """Start `program`, a file of this package. Raises `ProcessExitedError` if it is denied or cannot start.

        It gets the caller's environment variables in `variable_names`, or all of them if that is None.
        """
        if local and not self._sandbox.allows_local:
            raise ProcessExitedError(LOCAL_RUN_DENIED_MESSAGE, was_killed=True)
        if self._denial_reason:
            raise ProcessExitedError(self._denial_reason, was_killed=True)
        if snapshot := self._snapshot:
            if not self._sandbox.allows_local:
                raise ProcessExitedError(
                    "this version's snapshot is on its author's machine, and this is a shared server", was_killed=True
                )
            arguments = [
                snapshot.store,
                snapshot.manifest,
                snapshot.access_log,
                self.temporary_directory,
                program,
                *arguments,
            ]
            program = "launcher.py"
        python = local.python if local else sys.executable
        command = [python, "-P", "-B", str(Path(__file__).with_name(program)), *arguments]
        if local and local.file_log:
            command[3:3] = [str(Path(__file__).with_name("file_tracing.py")), local.file_log, local.project]
        # The service's environment is not inherited: it contains the passwords of the broker and the database.
        home = str(Path.home()) if local else self.temporary_directory
        environment = {"PATH": os.defpath, "HOME": home, "LC_ALL": "C.UTF-8", "PYTHONUTF8": "1"}
        try:
            if local and local.environment and variable_names != []:
                caller_variables = read_environment(Path(local.environment))
                environment |= {
                    name: value
                    for name, value in caller_variables.items()
                    if variable_names is None or name in variable_names
                }
            with self._wrap_command(command, list(inherited_fds)) as (wrapped_command, pass_fds):
                self._child = await asyncio.create_subprocess_exec(
                    *wrapped_command,
                    pass_fds=pass_fds,
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=log or asyncio.subprocess.DEVNULL,
                    cwd=local.directory if local else self.temporary_directory,
                    env=environment | extra_variables,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            interpreter = f"{local.python} in {local.directory}" if local else "Python"
            raise ProcessExitedError(
                f"could not start {interpreter}: {error}. Run the command again from your shell", was_killed=True
            ) from None

    @contextmanager
    def _wrap_command(self, command: list[str], pass_fds: list[int]) -> Iterator[tuple[list[str], list[int]]]:
        """Add the sandbox and its egress proxy where they apply. Their descriptors are closed on exit."""
        with ExitStack() as descriptors:
            if self._is_confined and self._has_network and not self._sandbox.network_error:
                service_end, sandbox_end = socket.socketpair()
                self._proxy = EgressProxy(self._sandbox.policy, service_end)
                channel_fd = descriptors.enter_context(sandbox_end).fileno()
                command, pass_fds = build_proxied_command(command, channel_fd), [*pass_fds, channel_fd]
            if self._is_confined:
                command, pass_fds = descriptors.enter_context(open_confined_command(command, pass_fds))
            yield command, pass_fds

    def add_network_error(self, error: str, start_time: float = 0) -> str:
        """Append why a connection failed since `start_time` (monotonic): the code sees only "Connection refused"."""
        cause = self._proxy.get_error_since(start_time) if self._proxy else self._sandbox.network_error
        return f"{error} ({cause})" if cause else error

    @property
    def temporary_directory(self) -> str:
        return self._temporary_directory.name

    @property
    def has_exited(self) -> bool:
        return bool(self._child and self._child.returncode is not None)

    def send(self, lines: bytes) -> None:
        assert self._child and self._child.stdin
        if not self._child.stdin.is_closing():  # If the process has exited, `receive` raises.
            self._child.stdin.write(lines)

    async def receive(self, timeout_seconds: float, elapsed_seconds: float = 0) -> ProcessResult:
        """Return the next result. Raises `ProcessExitedError` if the process exits or the timeout expires.

        `elapsed_seconds` is the part of `timeout_seconds` that earlier calls have used.
        """
        if not self._lines:
            try:
                async with asyncio.timeout(timeout_seconds - elapsed_seconds):
                    await self._read_lines()
            except TimeoutError:
                raise ProcessExitedError(f"the code did not finish within {timeout_seconds:g} s") from None
        try:
            result: ProcessResult = from_json(self._lines.popleft())
        except ValueError as error:
            return {"error": f"the code's return value cannot be read: {error}"}
        return result

    async def _read_lines(self) -> None:
        assert self._child and self._child.stdout
        while not self._lines:
            chunk = await self._child.stdout.read(2**18)
            if not chunk:
                status = await self._child.wait()
                if self._is_confined and status > 128:  # bubblewrap exits with 128 plus the signal number.
                    status = 128 - status
                cause = f"signal {-status}" if status < 0 else f"exit status {status}"
                raise ProcessExitedError(
                    f"the code's process ended with {cause}", was_killed=status in (-signal.SIGKILL, -signal.SIGTERM)
                )
            self._partial_line += chunk
            if len(self._partial_line) > _MAX_LINE_BYTES:
                raise ProcessExitedError(f"the code returned more than {_MAX_LINE_BYTES // 2**20} MiB")
            if b"\n" in chunk:
                *lines, remainder = bytes(self._partial_line).split(b"\n")
                self._lines.extend(lines)
                self._partial_line = bytearray(remainder)

    async def wait_for_exit(self) -> None:
        """Wait up to 2 s for the process to exit, which flushes the files that it left open."""
        assert self._child
        with suppress(TimeoutError):
            await asyncio.wait_for(self._child.wait(), 2)

    def kill(self, *, with_children: bool = True) -> None:
        if self._child and self._child.stdin:
            self._child.stdin.close()
            with suppress(ProcessLookupError, PermissionError):
                if with_children:
                    os.killpg(self._child.pid, signal.SIGKILL)
                else:
                    self._child.kill()
        if self._proxy:
            self._proxy.close()
        self._temporary_directory.cleanup()
