"""Sandboxed code reaches what the address policy allows, and nothing else. Every target is a mock on loopback."""

import asyncio
import hashlib
import shutil
import socket
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest
import uvloop

from rematch_providers.endpoint_client import EndpointClient
from rematch_providers.http_request import HttpRequest
from rematch_stack.embedded import postgres
from tests.support.sandbox import create_sandbox, run_script

SEND_PING = """
import socket
with socket.create_connection((inputs["host"], inputs["port"])) as connection:
    connection.sendall(b"ping")
    values["reply"] = connection.recv(4).decode()
"""


async def run_script_successfully(sandbox, source, **inputs):
    """Return the script's `values`, and fail if it raised an error."""
    values, error = await run_script(sandbox, source, **inputs)
    assert error is None
    return values


@pytest.fixture
async def echo_server():
    async def handle_connection(reader, writer):
        mock.connection_count += 1
        while chunk := await reader.read(2**16):
            writer.write(chunk)
        writer.close()

    async with await asyncio.start_server(handle_connection, "127.0.0.1", 0, backlog=256) as server:
        mock = SimpleNamespace(port=server.sockets[0].getsockname()[1], connection_count=0)
        yield mock


@pytest.mark.parametrize("host", ["127.0.0.1", "LOCALHOST", "::ffff:127.0.0.1"])  # Only the proxy resolves the second.
async def test_an_address_is_reached_only_if_the_policy_allows_it(echo_server, host):
    deny, address = ["127.0.0.0/8", "::1"], {"host": host, "port": echo_server.port}

    _, error = await run_script(create_sandbox(deny), SEND_PING, **address)

    assert "is in REMATCH_DENY_ADDRESSES" in error
    assert echo_server.connection_count == 0
    sandbox = create_sandbox(deny, allow=[f"127.0.0.1:{echo_server.port}"])
    assert await run_script_successfully(sandbox, SEND_PING, **address) == {"reply": "ping"}


async def test_the_stacks_own_ports_are_denied_by_default(echo_server):
    sandbox = create_sandbox(own_ports=[echo_server.port])

    _, error = await run_script(sandbox, SEND_PING, host="127.0.0.1", port=echo_server.port)

    assert "one of Rematch's own ports" in error
    assert echo_server.connection_count == 0


async def test_a_closed_port_fails_on_connect(echo_server):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        _, error = await run_script(create_sandbox(), SEND_PING, host="127.0.0.1", port=closed_socket.getsockname()[1])

    assert error.startswith("ConnectionRefusedError")
    assert "could not connect to 127.0.0.1" in error


async def test_code_that_does_not_use_the_proxy_has_no_route(echo_server):
    source = """
        import socket, subprocess, sys
        connect = f"import socket; print(socket.socket().connect_ex(('127.0.0.1', {inputs['port']})))"
        values["errno"] = int(subprocess.check_output([sys.executable, "-c", connect], env={}))
        values["interfaces"] = [name for _, name in socket.if_nameindex()]
        socket.socket(type=socket.SOCK_DGRAM).sendto(b"ping", ("127.0.0.1", inputs["udp_port"]))
    """
    with socket.socket(type=socket.SOCK_DGRAM) as udp_mock:
        udp_mock.bind(("127.0.0.1", 0))
        values, error = await run_script(
            create_sandbox(), source, port=echo_server.port, udp_port=udp_mock.getsockname()[1]
        )
        with pytest.raises(BlockingIOError):
            udp_mock.recv(4, socket.MSG_DONTWAIT)

    assert error is None
    assert echo_server.connection_count == 0
    assert values["errno"] != 0
    assert "lo" in values["interfaces"]
    assert "eth0" not in values["interfaces"]


async def test_https_proxy_applies_the_same_policy_and_reports_the_reason(echo_server):
    source = "import urllib.request; urllib.request.urlopen(f'https://127.0.0.1:{inputs[\"port\"]}')"

    _, error = await run_script(create_sandbox(["127.0.0.0/8"]), source, port=echo_server.port)

    assert "Tunnel connection failed: 403" in error
    assert echo_server.connection_count == 0


async def test_concurrent_connections_transfer_data_intact_and_leak_no_descriptor(echo_server):
    source = """
        import hashlib, random, socket
        from concurrent.futures import ThreadPoolExecutor

        def get_echo_digest(seed):
            with socket.create_connection(("localhost", inputs["port"])) as connection:
                connection.sendall(str(seed).encode() * 50_000)
                connection.shutdown(socket.SHUT_WR)
                return hashlib.sha256(connection.makefile("rb").read()).hexdigest()

        values["digests"] = list(ThreadPoolExecutor(32).map(get_echo_digest, range(200)))
    """
    sandbox, descriptor_count = create_sandbox(), psutil.Process().num_fds()

    values, error = await run_script(sandbox, source, port=echo_server.port)

    assert error is None
    assert values["digests"] == [hashlib.sha256(str(seed).encode() * 50_000).hexdigest() for seed in range(200)]
    async with asyncio.timeout(60):
        while psutil.Process().num_fds() > descriptor_count:
            await asyncio.sleep(0.05)


async def test_a_server_on_the_sandboxs_own_loopback_range_is_reached_directly():
    source = """
        import socket
        with socket.create_server(("127.255.0.2", 0)) as server:
            socket.create_connection(server.getsockname()).sendall(b"ping")
            values["received"] = server.accept()[0].recv(4).decode()
    """
    assert await run_script_successfully(create_sandbox(["*"]), source) == {"received": "ping"}


def test_a_python_pipeline_is_called_even_if_loopback_is_denied():
    async def call_function():
        sandbox = create_sandbox(["*"])
        client, body = EndpointClient(sandbox.policy, sandbox), b'{"inputs": {"cmd": "echo hello"}}'
        try:
            servers = client.function_servers
            async with servers.acquire_server("w", "subprocess:getoutput", None, None, is_isolated=False) as server:
                request = HttpRequest(server.url, body, {"Authorization": f"Bearer {server.api_key}"})
                return await client.send_request(request, 30, server.socket_path)
        finally:
            await client.close()

    assert uvloop.run(call_function()).body == b'{"answer": "hello"}'  # The services' event loop.


async def test_database_clients_work_unchanged(servers):
    source = """
        import asyncio, os, subprocess, asyncpg

        os.environ["LD_ORIGIN_PATH"] = os.path.dirname(inputs["psql"])  # Without /proc, it cannot find its libpq.

        async def query():
            return await (await asyncpg.connect(inputs["url"])).fetchval("select 6 * 7")

        values["asyncpg"] = asyncio.run(query())
        values["libpq"] = int(subprocess.check_output([inputs["psql"], inputs["url"], "-Atc", "select 6 * 7"]))
    """
    inputs = {"url": servers["REMATCH_DATABASE_URL"], "psql": postgres.find_program("psql")}

    assert await run_script_successfully(create_sandbox(), source, **inputs) == {"asyncpg": 42, "libpq": 42}


async def test_without_proxychains_code_has_no_network_and_the_error_names_the_cause(
    echo_server, tmp_path, monkeypatch
):
    (tmp_path / "bwrap").symlink_to(shutil.which("bwrap"))
    monkeypatch.setenv("PATH", str(tmp_path))
    sandbox = create_sandbox()

    _, error = await run_script(sandbox, SEND_PING, host="127.0.0.1", port=echo_server.port)

    assert "proxychains4 is not installed" in error
    assert echo_server.connection_count == 0
    assert await run_script_successfully(sandbox, "values['sum'] = 1 + 1") == {"sum": 2}


def test_no_network_socket_of_the_service_or_of_another_sandbox_is_inherited():
    """Code could connect such a socket to any address. The services use uvloop, which closes no descriptor itself."""
    list_socket_families = """
        import contextlib, os, socket
        values["families"] = []
        for descriptor in range(1024):
            with contextlib.suppress(OSError):
                inherited = socket.socket(fileno=descriptor)
                values["families"].append(inherited.family.name)
                inherited.detach()
    """

    async def run_beside_open_tunnel():
        sandbox, connections = create_sandbox(), asyncio.Queue()
        async with await asyncio.start_server(
            lambda _, writer: connections.put_nowait(writer), "127.0.0.1", 0
        ) as server:
            port = server.sockets[0].getsockname()[1]
            other_script = asyncio.create_task(run_script_successfully(sandbox, SEND_PING, host="127.0.0.1", port=port))
            with closing(await connections.get()) as writer:
                values = await run_script_successfully(sandbox, list_socket_families)
                writer.write(b"pong")
                assert await other_script == {"reply": "pong"}
        return values

    values = uvloop.run(run_beside_open_tunnel())

    assert set(values["families"]) == {"AF_UNIX"}  # uvloop's pipes are socket pairs.
