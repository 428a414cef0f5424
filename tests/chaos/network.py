"""A private network namespace in which packets can be dropped without notifying either peer."""

import ctypes
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

_CLONE_NEWNET = 0x40000000
# Needs no optional kernel module: routing table 9 sends packets to a veth pair whose peer discards them.
_SETUP_COMMANDS = """
link set lo up
link add blackhole type veth peer name sink
link set blackhole up arp off
link set sink up
route add default dev blackhole table 9
rule add priority 100 table local
rule delete priority 0
"""


def _run_ip_commands(commands):
    subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)


class Network:
    @contextmanager
    def drop_packets(self, *ports):
        """Drop all packets from and to `ports`."""
        rules = [f"priority 1 {selector} {port} table 9" for port in ports for selector in ("sport", "dport")]
        _run_ip_commands("".join(f"rule add {rule}\n" for rule in rules))
        try:
            yield
        finally:
            _run_ip_commands("".join(f"rule delete {rule}\n" for rule in rules))

    def drop_existing_connections(self, port):
        """Drop the packets of open connections to `port`, like a NAT that lost its table. New connections work."""
        connections = [connection for connection in psutil.net_connections() if connection.raddr[1:] == (port,)]
        return self.drop_packets(*{connection.laddr.port for connection in connections})


@contextmanager
def enter_network_namespace():
    """Move this thread, and the threads and processes that it starts, to a namespace with only loopback."""
    if sys.platform != "linux" or not shutil.which("ip"):
        pytest.skip("needs Linux and iproute2")
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open("rb") as original_namespace:
        if libc.unshare(_CLONE_NEWNET):
            pytest.skip(f"needs permission to create a network namespace: {os.strerror(ctypes.get_errno())}")
        try:
            _run_ip_commands(_SETUP_COMMANDS)
            Path("/proc/sys/net/ipv4/conf/blackhole/route_localnet").write_text("1")
            yield Network()
        finally:
            assert libc.setns(original_namespace.fileno(), _CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
