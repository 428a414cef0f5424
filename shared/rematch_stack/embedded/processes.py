"""Processes that outlive the command that started them, each identified by its lock file.

A POSIX record lock survives `exec`, is not inherited by children, and is released when its process exits. The kernel
reports the holder's pid, so neither pid reuse nor a clock change can misidentify a process.
"""

import fcntl
import os
import signal
import struct
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import IO

from rematch_stack.embedded.stack_directory import SERVICES, StackDirectory

SERVERS = ("kafka", "postgres")
PROCESS_NAMES = (*SERVERS, *SERVICES)

# The layout of `struct flock`.
_FLOCK_FORMAT, _FLOCK_FIELDS = (
    ("qqihh", ("start", "length", "pid", "type", "whence"))
    if sys.platform == "darwin"
    else ("hhqqi4x", ("type", "whence", "start", "length", "pid"))
)
_KILL_TIMEOUT_SECONDS = 10


def spawn_process(
    home: StackDirectory, name: str, command: list[str], directory: Path, environment: dict[str, str], output: IO[bytes]
) -> subprocess.Popen[bytes]:
    """The child holds the lock for `name` before this returns. The calling process must have one thread."""
    with home.get_process_lock(name).open("a") as lock_file:
        return subprocess.Popen(
            command,
            cwd=directory,
            env=environment,
            stdout=output,
            stderr=output,
            pass_fds=[lock_file.fileno()],
            preexec_fn=lambda: fcntl.lockf(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB),
        )


def _get_lock_holder(path: Path) -> int | None:
    query = struct.pack(_FLOCK_FORMAT, *(fcntl.F_WRLCK if field == "type" else 0 for field in _FLOCK_FIELDS))
    try:
        with path.open() as lock_file:
            reply = fcntl.fcntl(lock_file, fcntl.F_GETLK, query)
    except FileNotFoundError:
        return None
    pid: int = struct.unpack(_FLOCK_FORMAT, reply)[_FLOCK_FIELDS.index("pid")]
    return pid if pid > 0 else None  # 0 if unlocked, or if the holder is outside this pid namespace.


def _is_legacy_process(home: StackDirectory, name: str, pid: int) -> bool:
    """Release 0.1 took no locks, and listed pids in state.json. Their command line and directory identify them."""
    import psutil

    with suppress(psutil.Error, OSError, ValueError, IndexError):
        command = (process := psutil.Process(pid)).cmdline()
        if name == "postgres":  # It may run as another user, whose working directory cannot be read.
            return (home.private_directory / name).samefile(command[command.index("-D") + 1])
        if name == "kafka":
            return "server.properties" in command and (home.private_directory / name).samefile(process.cwd())
        return SERVICES[name] in command and home.private_directory.samefile(process.cwd())
    return False


def find_processes(home: StackDirectory, names: Collection[str] = PROCESS_NAMES) -> dict[str, int]:
    """Return the pid of each running process in `names`."""
    legacy_pids = {name: pid for name, (pid, _) in home.read("state").get("processes", {}).items()}
    pids = {}
    for name in names:
        if pid := _get_lock_holder(home.get_process_lock(name)):
            pids[name] = pid
        elif name in legacy_pids and _is_legacy_process(home, name, legacy_pids[name]):
            pids[name] = legacy_pids[name]
    return pids


def stop_processes(home: StackDirectory, names: Collection[str] = PROCESS_NAMES) -> None:
    """Stop the processes in `names`: services first, so that they can drain while the servers still run."""
    for group, timeout_seconds in ((SERVICES, 35), (SERVERS, 20)):
        pids = find_processes(home, [name for name in group if name in names])
        for name, pid in pids.items():
            with suppress(ProcessLookupError):  # On SIGTERM, PostgreSQL would wait for its clients.
                os.kill(pid, signal.SIGINT if name == "postgres" else signal.SIGTERM)
        for pid in _wait_for_exit(home, pids, timeout_seconds).values():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        _wait_for_exit(home, pids, _KILL_TIMEOUT_SECONDS)


def _wait_for_exit(home: StackDirectory, pids: dict[str, int], timeout_seconds: float) -> dict[str, int]:
    """Return the entries of `pids` that still run after the timeout. A restarted process counts as exited."""
    deadline = time.monotonic() + timeout_seconds
    while (pids := dict(pids.items() & find_processes(home, pids).items())) and time.monotonic() < deadline:
        time.sleep(0.05)
    return pids
