"""Runs one setup or cleanup script. It may run in the user's own interpreter: standard library only."""

import json
import linecache
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import FrameType, SimpleNamespace
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from rematch_runtime.sandbox import rematch_script_credentials
else:  # The user's interpreter may not have this package.
    sys.path.append(str(Path(__file__).parent))
    import rematch_script_credentials

    sys.path.pop()

_MAX_SEARCH_DEPTH = 5


def _watch_parent(parent_pid: int) -> None:
    """Kill the process group when the parent exits: an orphaned setup script could undo the next cleanup."""
    while os.getppid() == parent_pid:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)


class VariableReporter:
    """Reports possible credentials before they can reach the log, so that it is also redacted after a timeout."""

    def __init__(self, result_file: TextIO, script_filename: str) -> None:
        self._result_file = result_file
        self._script_filename = script_filename
        self._script_pid = os.getpid()
        self._reported: set[tuple[str, str]] = set()

    def install(self) -> None:
        sys.addaudithook(self._on_audit_event)
        for stream in (sys.stdout, sys.stderr):
            self._wrap_stream(stream)

    def report(self, variables: Iterable[tuple[str, str]]) -> None:
        if os.getpid() != self._script_pid or self._result_file.closed:
            return
        for variable in variables:
            if variable not in self._reported:
                self._reported.add(variable)
                name, value = (text.encode(errors="replace").decode() for text in variable)
                self._result_file.write(json.dumps({"variable": {name: value}}) + "\n")
                self._result_file.flush()

    def report_frames(self, frames: Iterable[tuple[FrameType, int]], depth: int) -> None:
        for frame, _ in frames:
            if frame.f_code.co_filename == self._script_filename:
                with suppress(RuntimeError):  # Another thread changed a dict's size.
                    self.report(rematch_script_credentials.iterate_variables(dict(frame.f_locals), depth))

    def _wrap_stream(self, stream: Any) -> None:
        write = stream.write

        def report_and_write(text: str) -> Any:
            if text != "\n":
                self.report_frames(traceback.walk_stack(sys._getframe()), depth=2)
            return write(text)

        stream.write = report_and_write

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.putenv":
            self.report([(os.fsdecode(arguments[0]), os.fsdecode(arguments[1]))])
        elif event in ("subprocess.Popen", "os.system"):  # The child process writes to the log directly.
            self.report_frames(traceback.walk_stack(sys._getframe()), _MAX_SEARCH_DEPTH)
            self.report(rematch_script_credentials.iterate_variables(arguments, depth=2))


def main() -> None:
    task = json.loads(sys.stdin.buffer.readline())
    result_file = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # Standard error is the log.
    threading.Thread(target=_watch_parent, args=(os.getppid(),), daemon=True).start()
    sys.path[:0] = task["path"]
    namespace: dict[str, Any] = {"__name__": "__main__", **task["names"]}
    namespace["case"] = SimpleNamespace(**{"expected": None, "metadata": {}, **namespace["case"]})
    file, source, error = f"{task['name']} script", task["source"], None
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    reporter = VariableReporter(result_file, file)
    reporter.install()
    try:
        exec(compile(source, file, "exec"), namespace)
    except BaseException as exception:
        reporter.report_frames(traceback.walk_tb(exception.__traceback__), _MAX_SEARCH_DEPTH)
        if not (isinstance(exception, SystemExit) and not exception.code):
            script_frames = exception.__traceback__.tb_next if exception.__traceback__ else None
            traceback.print_exception(type(exception), exception, script_frames)
            error = traceback.format_exception_only(exception)[-1].strip()
    reporter.report(os.environ.copy().items())
    with suppress(RuntimeError):
        reporter.report(rematch_script_credentials.iterate_variables(namespace, _MAX_SEARCH_DEPTH))
    result: dict[str, Any] = {"error": error}
    try:
        result_json = json.dumps(
            result | {"inputs": dict(namespace["inputs"]), "values": namespace["values"]}, allow_nan=False
        )
    except (TypeError, ValueError, KeyError) as exception:
        result_json = json.dumps(result | {"error": error or f"inputs and values must hold JSON: {exception}"})
    with result_file:
        result_file.write(result_json + "\n")


if __name__ == "__main__":
    main()
