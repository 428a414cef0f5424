"""Run by test_container_sandbox.py in a simulated container. Prints as JSON what user code was able to do."""

import asyncio
import json
import os
import socket
import subprocess

from rematch_contracts.models.evaluators import Code
from rematch_runtime.sandbox.evaluator_pool import EvaluatorPool
from tests.support.sandbox import create_sandbox, run_script

EVALUATOR_SOURCE = """
import ctypes, errno, os, platform, signal, threading

CLONE_NEWUSER, CLONE3 = 0x10000000, 435
CLONE = {"x86_64": 56, "aarch64": 220}[platform.machine()]
libc = ctypes.CDLL(None, use_errno=True)

def get_error_name(result):
    return errno.errorcode[ctypes.get_errno()] if result < 0 else "allowed"

def report_limits(conversation, case):
    clone_result = libc.syscall(CLONE, CLONE_NEWUSER | signal.SIGCHLD, 0, 0, 0, 0)
    if clone_result == 0:
        os._exit(0)
    clone = get_error_name(clone_result)
    clone3 = get_error_name(libc.syscall(CLONE3, 0, 0))
    if (pid := os.fork()) == 0:  # A process with several threads could not unshare in any case.
        os._exit(ctypes.get_errno() if libc.unshare(CLONE_NEWUSER) else 0)
    unshare = errno.errorcode.get(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), "allowed")
    threading.Thread(target=int).start()
    return f"uid={os.getuid()} unshare={unshare} clone={clone} clone3={clone3} proc={os.path.exists('/proc')}"
"""
CONNECT_SCRIPT = "import socket; socket.create_connection(('127.0.0.1', inputs['port']))"


async def main():
    disable_userns_command = ["bwrap", "--unshare-user", "--disable-userns", "--ro-bind", "/", "/", "true"]
    report = {
        "uid": os.getuid(),
        "disable_userns": subprocess.run(disable_userns_command, capture_output=True, text=True).stderr,
    }
    with (
        socket.create_server(("127.0.0.1", 0)) as allowed_server,
        socket.create_server(("127.0.0.1", 0)) as denied_server,
    ):
        ports = {"allowed": allowed_server.getsockname()[1], "denied": denied_server.getsockname()[1]}
        sandbox = create_sandbox(deny=[f"*:{ports['denied']}"])
        for name, port in ports.items():
            _, report[name] = await run_script(sandbox, CONNECT_SCRIPT, port=port)
    code = Code(files={"limits.py": EVALUATOR_SOURCE}, file="limits.py", function="report_limits")
    arguments = json.dumps({"conversation": {"turns": [], "messages": []}, "case": {}}).encode()
    [report["evaluator"]] = await EvaluatorPool([code], None, 1, 1000, sandbox).call([code], arguments)
    print(json.dumps(report))


if __name__ == "__main__":
    asyncio.run(main())
