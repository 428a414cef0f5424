"""The embedded stack's free-space thresholds.

Below `PAUSE_BYTES` the supervisor stops Kafka and PostgreSQL, and at `RESUME_BYTES` it restarts them. The services
treat that as an outage: they start no call, and buffer the results of in-flight calls until they can store them.
"""

import os

from rematch_stack.embedded.processes import find_processes
from rematch_stack.embedded.stack_directory import StackDirectory

PAUSE_BYTES = 64 * 2**20
RESUME_BYTES = 128 * 2**20
"""Above `PAUSE_BYTES`, so that the servers' own writes at startup do not cause another pause."""
_MIN_FREE_INODES = 100


def get_disk_error(home: StackDirectory) -> str | None:
    """Return an error message if the disk lacks space or inodes, else None. Does not write to disk."""
    usage = os.statvfs(
        next(path for path in (home.private_directory, *home.private_directory.parents) if path.exists())
    )
    free_bytes = usage.f_bavail * usage.f_frsize
    if usage.f_files and usage.f_favail < _MIN_FREE_INODES:  # Some file systems report no inodes at all.
        shortage = f"{usage.f_favail} inodes are free, and Rematch needs {_MIN_FREE_INODES}"
    elif free_bytes < PAUSE_BYTES or (free_bytes < RESUME_BYTES and not find_processes(home, ["postgres"])):
        shortage = f"{free_bytes // 2**20} MiB are free, and Rematch needs {RESUME_BYTES // 2**20} MiB"
    else:
        return None
    effect = "Calls are paused, and resume once there is space." if home.is_running() else "Free some space."
    return f"The disk that holds {home.path} is full: {shortage}. {effect}"
