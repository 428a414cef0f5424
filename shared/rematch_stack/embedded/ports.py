"""Finds free loopback ports for servers that bind them later, and rebind them after a crash."""

import random
import socket
from collections.abc import Collection
from contextlib import suppress

from rematch_contracts.errors import RematchError

# Below the ephemeral range, so that no outgoing connection takes a port before the server binds it.
_PORTS = range(20_000, 32_000)


def find_free_port(preferred: int | None = None, excluded_ports: Collection[int] = ()) -> int:
    for port in (preferred, *random.SystemRandom().sample(_PORTS, 200)):
        if port and port not in excluded_ports:
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port
    raise RematchError(f"No loopback port from {_PORTS.start} to {_PORTS.stop} could be opened.")
