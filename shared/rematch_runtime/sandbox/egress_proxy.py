"""The only route out of a sandbox's network namespace: an HTTP CONNECT proxy that applies the address policy.

It listens inside the namespace and connects from the service's. No socket of the service's namespace enters the
sandbox, where code could connect it to another address.
"""

import asyncio
import re
import shutil
import socket
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from rematch_runtime.sandbox.address_policy import AddressPolicy

_CONNECT_REQUEST = re.compile(rb"CONNECT \[?([\w.:%-]{1,253})\]?:(\d{1,5}) HTTP/1\.[01]\r\n")
_CONNECT_TIMEOUT_SECONDS = 5
_MAX_CONNECTIONS = 512
"""For each sandbox. Each costs the service two file descriptors."""


def build_proxied_command(command: list[str], channel_fd: int) -> list[str]:
    """proxychains redirects the C library's `connect`, so that clients with no proxy support work unchanged."""
    directory = Path(__file__).parent
    launcher = [sys.executable, "-I", "-S", str(directory / "egress_launcher.py"), str(channel_fd)]
    proxychains = shutil.which("proxychains4") or "proxychains4"
    return [*launcher, proxychains, "-q", "-f", str(directory / "proxychains.conf"), *command]


class EgressProxy:
    def __init__(self, policy: AddressPolicy, channel: socket.socket) -> None:
        """`channel` delivers the listening socket from egress_launcher.py, and is closed by this object."""
        self._policy = policy
        self._tunnels: set[asyncio.Task[None]] = set()
        self._last_error, self._last_error_time = "", float("-inf")
        self._channel = channel
        self._server_task: asyncio.Task[None] | None = None
        asyncio.get_running_loop().add_reader(channel, self._receive_listener)

    def get_error_since(self, start_time: float) -> str | None:
        """Return the last connection error, if there was one since `start_time` on the monotonic clock."""
        return self._last_error if self._last_error_time >= start_time else None

    def close(self) -> None:
        """Stop accepting connections. Open tunnels get a grace period to deliver what the code has sent."""
        self._close_channel()
        loop = asyncio.get_running_loop()
        if self._server_task:
            loop.call_soon(self._server_task.cancel)  # Once it has started, and so owns the listener.
        for tunnel in self._tunnels:
            loop.call_later(_CONNECT_TIMEOUT_SECONDS, tunnel.cancel)

    def _close_channel(self) -> None:
        if self._channel.fileno() >= 0:
            asyncio.get_running_loop().remove_reader(self._channel)
            self._channel.close()

    def _receive_listener(self) -> None:
        _, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
        self._close_channel()
        if descriptors:  # Else the sandbox failed to start.
            listener = socket.socket(fileno=descriptors[0])
            listener.set_inheritable(False)
            self._server_task = asyncio.create_task(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        with listener, closing(await asyncio.start_server(self._accept, sock=listener, backlog=1024)):
            await asyncio.Event().wait()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._tunnels) >= _MAX_CONNECTIONS:
            self._record_error(f"the code may have at most {_MAX_CONNECTIONS} open connections")
            writer.close()
            return
        tunnel = asyncio.create_task(self._run_tunnel(reader, writer))
        self._tunnels.add(tunnel)
        tunnel.add_done_callback(self._tunnels.discard)

    def _record_error(self, message: str) -> None:
        self._last_error, self._last_error_time = message, time.monotonic()

    async def _run_tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError):
            request = _CONNECT_REQUEST.match(await reader.readuntil(b"\r\n\r\n"))
            if not request or not 0 < int(request[2]) < 2**16:
                writer.write(b"HTTP/1.0 400 Expected CONNECT host:port\r\n\r\n")
                return
            host, port = request[1].decode(), int(request[2])
            try:
                remote_reader, remote_writer = await self._connect(host, port)
            except (OSError, UnicodeError) as error:
                self._record_error(f"the code could not connect to {host}:{port}: {str(error) or 'timed out'}")
                status = 403 if isinstance(error, PermissionError) else 502
                writer.write(f"HTTP/1.0 {status} {self._last_error}\r\n\r\n".encode())
                return
            with closing(remote_writer):
                writer.write(b"HTTP/1.0 200 OK\r\n\r\n")
                await asyncio.gather(_copy_stream(reader, remote_writer), _copy_stream(remote_reader, writer))

    async def _connect(self, host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Resolve `host` once, so that the policy checks the same IP address that is connected to."""
        errors: list[OSError] = []
        for *_, address in await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM):
            ip = str(address[0])
            if reason := self._policy.get_denial_reason(ip, port):
                errors.insert(0, PermissionError(f"{reason}; the operator can list it in REMATCH_ALLOW_ADDRESSES"))
                continue
            try:
                async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
                    return await asyncio.open_connection(ip, port)
            except OSError as error:
                errors.append(error)
        raise errors[0]


async def _copy_stream(source: asyncio.StreamReader, destination: asyncio.StreamWriter) -> None:
    try:
        while chunk := await source.read(2**16):
            destination.write(chunk)
            await destination.drain()
        destination.write_eof()
    except (OSError, RuntimeError):  # uvloop raises RuntimeError for a closed transport.
        destination.close()  # Also ends the copy in the other direction.
