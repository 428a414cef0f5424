"""Runs code in the sandbox, without the services around it."""

import textwrap

import orjson

from rematch_runtime.sandbox.address_policy import AddressPolicy, AddressRule
from rematch_runtime.sandbox.confinement import Sandbox
from rematch_runtime.sandbox.process import UserCodeProcess


def create_sandbox(deny=(), allow=(), own_ports=()):
    return Sandbox("sandbox", AddressPolicy(own_ports, map(AddressRule.parse, deny), map(AddressRule.parse, allow)))


async def run_script(sandbox, source, **inputs):
    """Return the script's `values` and its error."""
    process = UserCodeProcess(sandbox, network=True)
    names = {"inputs": inputs, "values": {}, "case": {}}
    try:
        await process.start("script.py", [], None, None, {})
        process.send(orjson.dumps({"name": "setup", "source": textwrap.dedent(source), "path": [], "names": names}))
        process.send(b"\n")
        while "variable" in (report := await process.receive(100)):
            pass
        return report["values"], report["error"] and process.add_network_error(report["error"])
    finally:
        process.kill()
        await process.wait_for_exit()  # Before the test's event loop closes.
