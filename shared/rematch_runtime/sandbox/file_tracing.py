"""Runs `evaluator_worker.py` or `serve.py` in the user's interpreter, and logs the files that the Evaluator reads.

`file_tracing.py LOG PROJECT PROGRAM [ARGUMENT...]`

Each record of LOG is `[key, digest]`, where `key` is `OPERATION:PATH` and PATH is relative to PROJECT. A record is
written before the access that it describes.
"""

import importlib.util
import json
import os
import re
import runpy
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType

if __name__ == "__main__":  # As in `launcher.py`.
    sys.modules["_rematch_runtime"] = ModuleType("_rematch_runtime")
    sys.modules["_rematch_runtime"].__path__ = [str(Path(__file__).parents[1])]
    __package__ = "_rematch_runtime.sandbox"

from ..snapshots.audit import FileListener
from ..snapshots.files import ABSENT, get_stamp, hash_blob, identify_content, is_credential, is_under
from ..snapshots.store import RecordLog
from ..snapshots.tracking import list_library_directories

READ, LIST, STAT = "read", "list", "stat"
UPDATE = "update"
"""Opened for reading and writing, as a database is. The Evaluator itself may change it."""
WRITE = "write"
"""An output of the Evaluator, such as a log or a cache."""
SUBPROCESS_KEY = "subprocess:"
"""The Evaluator started a program, whose file accesses cannot be traced."""
WORKING_DIRECTORY_KEY = "cwd:"

_STORABLE_PATH = re.compile("/[^\\x00\\ud800-\\udfff]{0,900}")
_SYSTEM_DIRECTORIES = ("/proc", "/sys", "/dev", "/etc", "/usr", "/lib", "/lib64", "/bin", "/run", "/System", "/Library")


def compute_digest(operation: str, path: str) -> str:
    """Return a value that changes whenever the result of `operation` on `path` does."""
    file = Path(path)
    try:
        if not file.is_dir():
            if operation in (STAT, LIST):
                return f"{file.stat().st_size} bytes"
            # Digests go into bundles, and the hash of a credential would let its value be guessed.
            return get_stamp(path) if is_credential(file.name) else identify_content(path)
        if operation != LIST:
            return "directory"
        names = [entry.name for entry in file.iterdir() if not entry.name.startswith((".", "__pycache__"))]
        return hash_blob(json.dumps(sorted(names)).encode())
    except (OSError, ValueError):
        return ABSENT


class EvaluatorTracer(FileListener):
    def __init__(self, log: RecordLog, project: str) -> None:
        super().__init__()
        self._log, self._project = log, project
        self._libraries = [*list_library_directories(project), str(Path(__file__).parents[1])]
        self._unlogged_working_directory = [[WORKING_DIRECTORY_KEY, os.path.relpath(Path.cwd(), project)]]
        self._stamps: dict[tuple[str, str], tuple[int, ...] | None] = {}
        self._created_paths: set[str] = set()

    def install(self) -> None:
        super().install()
        self.trace_stat_functions("stat", "lstat", "access")

    def on_stat(self, path: str) -> None:
        self._record_access(STAT, path)

    def on_read(self, path: str) -> None:
        with suppress(ValueError):  # `path` is not cached bytecode.
            path = importlib.util.source_from_cache(path)
        self._record_access(READ, path)

    def on_list(self, path: str) -> None:
        self._record_access(LIST, path)

    def on_update(self, path: str) -> None:
        self._record_access(UPDATE, path)

    def on_database(self, path: str) -> None:
        self._record_access(UPDATE, path)
        self._record_access(UPDATE, f"{path}-wal")

    def on_write(self, path: str) -> None:
        self._record_access(WRITE, path)
        if get_stamp(path) == ABSENT:
            self._created_paths.add(path)

    on_temporary_file = on_remove = on_write

    def on_subprocess(self, calling_file: str) -> None:
        if self._is_project_file(calling_file):
            self._log.append([SUBPROCESS_KEY, ""])

    def on_subprocess_argument(self, path: str) -> None:
        if os.path.isfile(path):  # noqa: PTH113 - `Path.is_file` raises for a word that is too long to be a path.
            self._record_access(READ, path)

    def _record_access(self, operation: str, path: str) -> None:
        if path in self._created_paths or not self._is_project_file(path):  # Outputs are not dependencies.
            return
        stamp = None if operation == WRITE else _get_change_stamp(path)
        if self._stamps.get((operation, path), ()) == stamp:
            return
        self._stamps[operation, path] = stamp
        key = f"{operation}:{os.path.relpath(path, self._project)}"
        if operation == WRITE:
            self._log.append([key, ""])
        else:  # What a relative path refers to depends on the working directory.
            self._log.append(*self._unlogged_working_directory, [key, compute_digest(operation, path)])
            self._unlogged_working_directory = []

    def _is_project_file(self, path: str) -> bool:
        """Data beside the project counts too. Installed packages, system files and hidden caches do not."""
        if not _STORABLE_PATH.fullmatch(path) or is_under(path, self._libraries):
            return False
        if is_under(path, [self._project]):
            return "/__pycache__" not in path
        relative_parts = os.path.relpath(path, self._project).split("/")
        is_hidden = any(part.startswith(".") and part != ".." for part in relative_parts)
        shares_parent_directory = os.path.commonpath([path, self._project]).count("/") > 1
        return not is_hidden and (shares_parent_directory or not is_under(path, _SYSTEM_DIRECTORIES))


def _get_change_stamp(path: str) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = Path(path).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def main() -> None:
    log_path, project, *sys.argv = sys.argv[1:]
    EvaluatorTracer(RecordLog(Path(log_path)), project).install()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
