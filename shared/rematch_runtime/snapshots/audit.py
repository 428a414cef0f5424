"""Translates Python's audit events into file operations."""

import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable
from typing import Any

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_PACKAGE_DIRECTORY = __file__.rpartition("/")[0]
_MAX_COMMAND_WORDS = 100
_SYSTEM_QUERY_MODULES = ("platform", "ctypes.util", "uuid")
"""Standard modules whose subprocesses, such as `uname` and `ldconfig`, use no project file."""


class FileListener:
    """Receives absolute paths before each operation happens, one call at a time."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._is_handling = False

    def on_read(self, path: str) -> None: ...

    def on_write(self, path: str) -> None: ...

    def on_append(self, path: str) -> None:
        """Called for a write-only `open` that keeps the existing content."""
        self.on_write(path)

    def on_update(self, path: str) -> None:
        """Called for modes `r+` and `a+`, which can read the existing content too."""
        self.on_write(path)

    def on_temporary_file(self, path: str) -> None: ...

    def on_temporary_directory(self, path: str) -> None: ...

    def on_create(self, path: str) -> None:
        """Called for mode `x`."""
        self.on_write(path)

    def on_list(self, path: str) -> None: ...

    def on_walk(self, path: str) -> None:
        """Called before a recursive listing that does not follow symlinks."""

    def on_stat(self, path: str) -> None:
        """Called only after `trace_stat_functions`."""

    def on_remove(self, path: str) -> None: ...

    def on_remove_tree(self, path: str) -> None: ...

    def on_rename(self, source: str, destination: str) -> None:
        self.on_write(destination)

    def on_database(self, path: str) -> None:
        """Called when SQLite opens a file, for reading or writing."""
        self.on_write(path)

    def on_subprocess(self, calling_file: str) -> None: ...

    def on_subprocess_argument(self, path: str) -> None:
        """Called for each word of a command line, since any may name a file."""

    def dispatch(self, handler: Callable[..., None], *arguments: str) -> None:
        """Call `handler`, and ignore the file operations that it performs itself."""
        with self._lock:
            if not self._is_handling:
                self._is_handling = True
                try:
                    handler(*arguments)
                finally:
                    self._is_handling = False

    def dispatch_paths(self, handler: Callable[..., None], *paths: Any) -> None:
        if all(isinstance(path, str | bytes | os.PathLike) for path in paths):  # Not file descriptors.
            self.dispatch(handler, *(os.path.abspath(os.fsdecode(path)) for path in paths))  # noqa: PTH100

    def install(self) -> None:
        dispatch_paths = self.dispatch_paths

        def handle_event(event: str, arguments: tuple[Any, ...]) -> None:
            match event:
                case "open":
                    path, mode, flags = arguments
                    if not flags & (os.O_WRONLY | os.O_RDWR):
                        dispatch_paths(self.on_read, path)
                    elif not flags & (os.O_EXCL | os.O_TRUNC):
                        dispatch_paths(self.on_update if flags & os.O_RDWR else self.on_append, path)
                    elif not flags & os.O_EXCL:
                        dispatch_paths(self.on_write, path)
                    elif mode:  # `os.open` has none: that is how temporary files are made.
                        dispatch_paths(self.on_create, path)
                    else:
                        dispatch_paths(self.on_temporary_file, path)
                case "os.listdir" | "os.scandir" if "importlib" not in sys._getframe(1).f_code.co_filename:
                    dispatch_paths(self.on_list, "." if arguments[0] is None else arguments[0])
                case "os.walk" | "pathlib.Path.walk" | "pathlib.Path.rglob" | "pathlib.Path.glob":
                    if event != "pathlib.Path.glob" or "**" in str(arguments[1]):
                        dispatch_paths(self.on_walk, arguments[0])
                case "tempfile.mkdtemp":
                    dispatch_paths(self.on_temporary_directory, arguments[0])
                case "shutil.rmtree" if not any(arguments[1:]):
                    dispatch_paths(self.on_remove_tree, arguments[0])
                case "os.remove" if arguments[1] == -1:
                    dispatch_paths(self.on_remove, arguments[0])
                case "os.rename" if arguments[2:] == (-1, -1):
                    dispatch_paths(self.on_rename, *arguments[:2])
                case "sqlite3.connect":
                    name = os.fsdecode(arguments[0]).removeprefix("file:")
                    if name.strip() and not name.startswith(":memory:"):
                        dispatch_paths(self.on_database, name.partition("?")[0])
                case "subprocess.Popen" | "os.system" | "os.posix_spawn" if not _is_system_query():
                    self.dispatch(self.on_subprocess, find_calling_file())
                    for word in _split_command(arguments[0 if event == "os.system" else 1]):
                        dispatch_paths(self.on_subprocess_argument, word)

        os.register_at_fork(after_in_child=self._reset_lock)
        sys.addaudithook(handle_event)

    def trace_stat_functions(self, *names: str) -> None:
        """Call `on_stat` from the `os` functions in `names`, which raise no audit event."""

        def wrap_stat(function: Callable[..., Any]) -> Callable[..., Any]:
            def call_traced(path: Any, *arguments: Any, **options: Any) -> Any:
                if options.get("dir_fd") is None:
                    self.dispatch_paths(self.on_stat, path)
                return function(path, *arguments, **options)

            return call_traced

        for name in names:
            wrap_os_function(name, wrap_stat)

    def _reset_lock(self) -> None:
        self._lock, self._is_handling = threading.RLock(), False


def wrap_os_function(name: str, decorator: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    original = getattr(os, name)
    wrapper = staticmethod(decorator(original))  # Like a built-in function, it does not bind as a class attribute.
    setattr(os, name, wrapper)
    for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if original in functions:
            functions.add(wrapper)


def _is_system_query() -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") in _SYSTEM_QUERY_MODULES for frame, _ in frames)


def _split_command(command: Any) -> list[str]:
    parts = command if isinstance(command, list | tuple) else [command]
    return [word for part in parts for word in os.fsdecode(part).split()][:_MAX_COMMAND_WORDS]


def find_calling_file() -> str:
    """Return the file of the innermost frame outside the standard library and this package."""
    frame = sys._getframe()
    while frame.f_back:
        file_name = frame.f_code.co_filename
        is_standard = file_name.startswith((_STANDARD_LIBRARY, "<frozen")) and "site-packages" not in file_name
        if not (is_standard or file_name.startswith(_PACKAGE_DIRECTORY)):
            break
        frame = frame.f_back
    return frame.f_code.co_filename
