"""Tracks the files that a version reads and writes while it runs."""

import filecmp
import os
import site
import sys
import sysconfig
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from .audit import FileListener, find_calling_file
from .checkout import Checkout
from .counters import CounterDetector
from .files import (
    ABSENT,
    SYSTEM_DIRECTORIES,
    find_mentioned_names,
    get_stamp,
    identify_content,
    is_credential,
    is_source,
    is_under,
)
from .ignored_files import IgnoredFileDetector
from .store import (
    DATABASE_UPDATE,
    LIST,
    PIPELINE,
    READ,
    SCRIPT,
    SUBPROCESS,
    UNTRACED,
    WRITE,
    RecordLog,
    SnapshotStore,
)
from .symlinks import install_symlink_wrappers
from .untraced_writes import UntracedWriteCopier
from .write_forwarding import WriteForwarder
from .writers import WriterRegistry

_COPY_INTERVAL_SECONDS = 1
_MAX_REPORTED_PATHS = 10
_CHANGED_REASON = (
    "has changed since this version was started, and the snapshot has no copy of the earlier content."
    " Restore the file, or run the current files under a new version name"
)


class SnapshotViolationError(Exception):
    """The function read a file whose content is not the version's."""

    hides_traceback = True
    """Read by `serve.py`, which cannot import this module."""


def list_library_directories(project: str) -> list[str]:
    """Return the directories of installed packages, which may lie inside the project."""
    prefixes = [prefix for prefix in (sys.prefix, sys.base_prefix) if not is_under(project, [prefix])]
    directories = [*prefixes, *site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return [*directories, *map(os.path.realpath, directories)]


class PipelineTracker(FileListener):
    """Logs reads, detects reads of other content than the version's, and forwards writes to the project."""

    def __init__(self, store: SnapshotStore, checkout: Checkout, access_log: RecordLog, started_at_ns: int) -> None:
        """`started_at_ns` is the time of the command that took the snapshot."""
        super().__init__()
        self._store, self._checkout, self._manifest = store, checkout, checkout.manifest
        self._started_at_ns, self._temporary_root = started_at_ns, tempfile.gettempdir()
        self._libraries = list_library_directories(self._manifest.project)
        self._directories = set(self._manifest.directories)
        self._access_log, self._output_log = access_log, store.open_output_log(self._manifest.project)
        self._accesses = {
            (operation, path): content_id for operation, path, content_id in access_log.read_new_records()
        }
        self._pending_records: list[list[str]] | None = []
        """Reads during the import, logged only if it succeeds, so that a typo does not reserve a version name."""
        self._outputs: set[str] = set()
        self._content_ids: dict[str, tuple[str, str]] = {}
        self._database_stamps: dict[str, tuple[str, bool]] = {}
        self._databases: set[str] = set()
        self._temporary_paths: set[str] = set()
        self._script_outputs: set[str] = set()
        self._untraced_outputs: set[str] = set()
        self._created_paths: set[str] = set()
        self._mentioned_names: set[str] = set()
        self._parsed_paths: set[str] = set()
        self._has_subprocess = self._has_untraced_write = False
        self._checked_state: tuple[int, bool] | None = None
        self._violation: str | None = None
        self._project_outputs: set[str] = set()
        """What any version has written, unlike `_outputs` of a commit. Excludes databases that it only updated."""
        self._walked_directories: set[str] = set()
        self._ignored_file_detector = IgnoredFileDetector(checkout)
        self._counter_detector = CounterDetector()
        self._writers = WriterRegistry(store, self._manifest.writer_id, started_at_ns)
        self._forwarder = WriteForwarder(checkout, self._add_output, self._record_tree_removal)
        self._copier = UntracedWriteCopier(checkout, self._writers, self._add_copied_output)
        self._add_output_links(is_initial=True)

    def install(self) -> None:
        super().install()
        install_symlink_wrappers(self._checkout)
        if self._manifest.commit:
            self.trace_stat_functions("stat", "access")
        else:
            threading.Thread(target=self._copy_periodically, daemon=True).start()

    def _copy_periodically(self) -> None:
        while True:
            time.sleep(_COPY_INTERVAL_SECONDS)
            self.dispatch(self._copy_untraced_writes)

    def _copy_untraced_writes(self, is_forced: bool = False) -> None:
        try:
            self._copier.copy_changes(is_forced=is_forced)
        except OSError as error:
            self._violation = f"The function's output could not be copied to the project: {error}"

    def finish_import(self) -> None:
        def flush_records() -> None:
            self._access_log.append(*self._pending_records or ())
            self._pending_records = None
            self._writers.update_heartbeat()

        self.dispatch(flush_records)

    def sync_and_check(self) -> None:
        """Call this before each call of the function. Raises `SnapshotViolationError`."""
        self.dispatch(self._sync_outputs)
        if self._violation:
            raise SnapshotViolationError(self._violation)

    def finish_call(self) -> None:
        """Raises `SnapshotViolationError`."""

        def check_call() -> None:
            self._sync_outputs()
            self._copy_untraced_writes(self._has_untraced_write)
            self._writers.update_heartbeat()
            self._has_untraced_write = False
            for unchanged_path in self._counter_detector.pop_unchanged_paths():
                self._report_foreign_write(unchanged_path)
            if path := self._ignored_file_detector.find_missing_file(self._project_outputs):
                raise SnapshotViolationError(
                    f"{path} is ignored by git, so the function did not find it in the commit's checkout, although the"
                    " working tree has it. Commit it, or list it in the side's `shared_files`."
                )
            self._check_untraced_reads()

        self.dispatch(check_call)
        if self._violation:
            raise SnapshotViolationError(self._violation)

    def _check_untraced_reads(self) -> None:
        """Assume that a subprocess reads every file, and native code every file that the source names."""
        if self._checked_state == (state := (len(self._mentioned_names), self._has_subprocess)):
            return
        self._checked_state = state

        def is_suspected(path: str) -> bool:
            if not (self._has_subprocess or Path(path).name in self._mentioned_names):
                return False
            source_paths = [self._manifest.to_absolute(path)]  # A commit may have opened it by its absolute path.
            return not any(is_under(accessed_path, source_paths) for _, accessed_path in self._accesses)

        if paths := self._ignored_file_detector.list_absent_entries(is_suspected, self._project_outputs):
            self._violation = (
                f"The commit's checkout lacks {', '.join(paths[:_MAX_REPORTED_PATHS])}, which git ignores, and a"
                " subprocess or native code may need. List what it needs in the side's `shared_files`, or set"
                " `shared_files: []`."
            )
        for path in self._checkout.unavailable_files:
            if is_suspected(path) or not self._mentioned_names.isdisjoint(Path(path).parts):
                self._report_violation(path, _CHANGED_REASON)
        for path in self._untraced_outputs:  # The stem, since `shelve` adds a suffix.
            if not self._mentioned_names.isdisjoint([*Path(path).parts, Path(path).stem]):
                self._check_writers(str(self._checkout.get_copy_path(self._manifest.to_absolute(path))))

    def _sync_outputs(self) -> None:
        self._add_output_links()
        for path, stamp in list(self._database_stamps.items()):
            if _get_database_stamp(path) != stamp:
                del self._database_stamps[path]
                self._add_output(self._checkout.get_source_path(path), DATABASE_UPDATE)
                self._record_writer(path, keeps_content=True)
        for path in self._databases:  # A connection reads without further events.
            self._check_writers(path)

    def _add_output_links(self, *, is_initial: bool = False) -> None:
        for writer, path in self._output_log.read_new_records():
            if writer != DATABASE_UPDATE:
                self._project_outputs.add(path)
            if writer == SCRIPT:
                self._script_outputs.add(path)
                self._forwarder.remove_version_link(self._manifest.to_absolute(path))
            elif writer == UNTRACED and is_initial:
                self._untraced_outputs.add(path)
            if writer == SCRIPT or not self._manifest.commit:  # A commit never gets another side's caches.
                self._outputs.add(path)
                source_path = self._manifest.to_absolute(path)
                # A pipeline's later outputs are not linked: a subprocess could read the other side's undetected.
                if writer == SCRIPT or (is_initial and Path(source_path).exists()):
                    self._checkout.replace_with_link(source_path)
        if is_initial:
            for path in self._outputs - self._script_outputs:
                if self._writers.is_foreign_database(source_path := self._manifest.to_absolute(path)):
                    self._forwarder.create_version_link(source_path)

    def _add_copied_output(self, source_path: str) -> None:
        is_traced = str(self._checkout.get_copy_path(source_path)) in self._created_paths
        self._add_output(source_path, PIPELINE if is_traced else UNTRACED)

    def _record_writer(self, path: str, *, keeps_content: bool) -> None:
        if not self._checkout.contains_path(real_path := os.path.realpath(path)):
            # After a violation, the function may be writing back what it has read.
            self._writers.record_write(real_path, keeps_content=keeps_content or bool(self._violation))

    def _check_writers(self, path: str) -> None:
        if self._writers.has_other_writer(os.path.realpath(path)) and not self._counter_detector.record_read(path):
            self._report_foreign_write(path)

    def _report_foreign_write(self, path: str) -> None:
        source_path = self._checkout.get_source_path(path)
        if not self._manifest.is_shared(source_path):
            self._add_output_links()
            if (relative_path := self._manifest.to_relative(source_path)) not in self._script_outputs:
                self._violation = (
                    f"{relative_path} was written by another version's function, so this version could be served that"
                    " one's answers. Delete it, and give two working-tree sides separate paths. If versions can share"
                    " it safely, list it in each side's `shared_files`."
                )

    def _add_output(self, source_path: str, writer: str = PIPELINE) -> None:
        relative_path = self._manifest.to_relative(source_path)
        self._record_access(WRITE, relative_path, "")
        self._record_external_access(WRITE, source_path)
        if relative_path not in self._outputs or (writer == UNTRACED and relative_path not in self._untraced_outputs):
            self._outputs.add(relative_path)
            if writer == UNTRACED:
                self._untraced_outputs.add(relative_path)
            if not self._manifest.commit:
                self._output_log.append([writer, relative_path])

    def is_project_file(self, path: str) -> bool:
        """Return whether `path` is in the checkout or the project, and in no installed package."""
        return (self._checkout.contains_path(path) or is_under(path, self._checkout.roots)) and not is_under(
            self._checkout.get_source_path(path), self._libraries
        )

    def _is_data_file(self, path: str) -> bool:
        """Return whether `path` is a project file, or any other that the project's own code opens."""
        if self.is_project_file(path):
            return True
        if is_under(path, [*SYSTEM_DIRECTORIES, *self._libraries]) or any(map(is_credential, Path(path).parts)):
            return False
        is_temporary = not self._temporary_paths.isdisjoint([path, *map(str, Path(path).parents)])
        return not is_temporary and self.is_project_file(find_calling_file())

    def _is_new_temporary_file(self, path: str) -> bool:
        """Return whether `path` is outside the project, and was created in the temporary directory during this run."""
        if self.is_project_file(path) or not is_under(path, [self._temporary_root]):
            return False
        if (READ, self._manifest.to_relative(path)) in self._accesses or (READ, path) in self._accesses:
            return False
        with suppress(OSError):
            return Path(path).stat().st_mtime_ns > self._started_at_ns
        return True

    def _get_content_id(self, path: str) -> str:
        stamp = get_stamp(path)
        if path not in self._content_ids or self._content_ids[path][0] != stamp:
            self._content_ids[path] = stamp, identify_content(path)
        return self._content_ids[path][1]

    def _record_access(self, operation: str, relative_path: str, content_id: str) -> None:
        if self._manifest.commit:  # Its own files cannot change.
            return
        if (operation, relative_path) not in self._accesses:
            self._accesses[operation, relative_path] = content_id
            if self._pending_records is None:
                self._access_log.append([operation, relative_path, content_id])
            else:
                self._pending_records.append([operation, relative_path, content_id])
        elif operation == READ and self._accesses[operation, relative_path] != content_id:
            self._report_violation(relative_path, _CHANGED_REASON)

    def _record_external_access(self, operation: str, path: str) -> None:
        """Log a commit's first access to a file outside it, by absolute path, since all projects share its log."""
        source_path = self._checkout.get_source_path(path)
        if not self._manifest.commit or self._checkout.contains_path(os.path.realpath(path)):
            return
        content_id = "" if operation == WRITE else self._get_content_id(source_path)
        if (operation, source_path) not in self._accesses:
            self._accesses[operation, source_path] = content_id
            self._access_log.append([operation, source_path, content_id])
        elif operation == READ and (WRITE, source_path) not in self._accesses:
            expected_id = self._manifest.external_files.get(source_path, self._accesses[operation, source_path])
            relative_path = self._manifest.to_relative(source_path)
            if content_id != expected_id and relative_path not in self._project_outputs:
                self._report_violation(relative_path, _CHANGED_REASON)

    def _report_violation(self, relative_path: str, reason: str) -> None:
        self._add_output_links()
        if relative_path not in self._outputs and not self._manifest.is_shared(
            self._manifest.to_absolute(relative_path)
        ):
            self._violation = f"{relative_path} {reason}."

    def record_installed_module(self, path: str) -> None:
        self._record_access(READ, self._manifest.to_relative(path), identify_content(path))

    def on_read(self, path: str) -> None:
        if path.endswith(".pyc") or is_credential(Path(path).name) or not self._is_data_file(path):
            return
        self._ignored_file_detector.record_access(path)
        self._check_writers(path)
        if not self._is_new_temporary_file(path):
            self._record_read(path)

    def _record_read(self, path: str) -> None:
        source_path = self._checkout.get_source_path(path)
        relative_path, copy_path = self._manifest.to_relative(source_path), self._checkout.map_path(source_path)
        if (WRITE, relative_path) in self._accesses or Path(path).is_dir():
            return
        is_copied = Path(copy_path).is_file() and self._checkout.contains_path(os.path.realpath(copy_path))
        if is_copied and relative_path not in self._parsed_paths:
            self._parsed_paths.add(relative_path)
            if relative_path in self._manifest.files:
                self._store.add_file(copy_path, self._manifest.files[relative_path])
            if is_source(path):
                self._mentioned_names |= find_mentioned_names(Path(copy_path).read_bytes())
        if relative_path in self._checkout.unavailable_files:
            self._report_violation(relative_path, _CHANGED_REASON)
        elif path == source_path and is_copied and not self._has_same_content(path, copy_path):
            self._report_violation(
                relative_path,
                "was read by its absolute path in the working tree, where it differs from this version's copy."
                " Use a path relative to the working directory or to __file__",
            )
        elif is_copied and relative_path in self._manifest.files:
            self._record_access(READ, relative_path, self._manifest.files[relative_path])
        elif not is_copied:  # Otherwise it is a temporary file in the checkout.
            self._record_access(READ, relative_path, self._get_content_id(path))
            self._record_external_access(READ, path)

    def _has_same_content(self, first_path: str, second_path: str) -> bool:
        return Path(first_path).is_file() and filecmp.cmp(first_path, second_path, shallow=False)

    def on_stat(self, path: str) -> None:
        self._ignored_file_detector.record_access(path)

    def on_walk(self, path: str) -> None:
        if self._checkout.contains_path(path):
            self._walked_directories.add(path)

    def _expand_subdirectory_links(self, path: str) -> None:
        """Make `os.walk` and `Path.rglob` enter the subdirectories that are read in place."""
        with suppress(OSError):  # The function's own listing then reports the cause.
            for entry in list(Path(path).iterdir()):
                if entry.name != ".git" and self.is_project_file(str(entry)):
                    with suppress(PermissionError):
                        self._checkout.expand_directory_link(entry)

    def on_list(self, path: str) -> None:
        if not self._is_data_file(path) or self._is_new_temporary_file(path):
            return
        if path not in sys.path or self.is_project_file(find_calling_file()):  # Libraries scan import roots.
            self._ignored_file_detector.record_listing(path)
        self._record_external_access(LIST, path)
        if any(str(directory) in self._walked_directories for directory in (path, *Path(path).parents)):
            self._expand_subdirectory_links(path)
        source_path = self._checkout.get_source_path(path)
        relative_path = self._manifest.to_relative(source_path)
        if (LIST, relative_path) not in self._accesses:
            self._record_access(
                LIST, relative_path, "" if relative_path in self._directories else identify_content(source_path)
            )

    def on_temporary_file(self, path: str) -> None:
        self._temporary_paths.add(path)

    on_temporary_directory = on_temporary_file

    def on_subprocess(self, calling_file: str) -> None:
        self._has_untraced_write = True
        if self.is_project_file(calling_file):
            self._has_subprocess = True
            self._record_access(SUBPROCESS, ".", "")

    def on_subprocess_argument(self, path: str) -> None:
        relative_path = self._manifest.to_relative(self._checkout.get_source_path(path))
        if self._checkout.contains_path(path) and relative_path in self._manifest.files:
            self._record_read(path)

    def on_database(self, path: str) -> None:
        if not self._is_data_file(path):
            return
        self._databases.add(path)
        if not Path(path).exists():
            self._ignored_file_detector.record_new_database(path)
            relative_path = self._manifest.to_relative(self._checkout.get_source_path(path))
            if relative_path not in self._project_outputs and not self._manifest.commit:
                self._outputs.discard(relative_path)  # Logs the creation even after a `DATABASE_UPDATE` record.
            self._create_database(path)
        elif path not in self._database_stamps:
            self._database_stamps[path] = _get_database_stamp(path)
            self.on_read(path)

    def _create_database(self, path: str) -> None:
        source_path = self._checkout.get_source_path(path)
        if self._manifest.commit or not (self._forwarder.is_write_through(path) and Path(path).parent.is_dir()):
            self.on_write(path)
            return
        with suppress(OSError):  # SQLite then reports the cause.
            if not self._writers.claim_database(os.path.realpath(source_path)):
                self._forwarder.create_version_link(source_path)
        self.on_append(path)
        if Path(path).is_symlink():
            self._add_output(str(Path(path).parent / Path(path).readlink()))

    def on_write(self, path: str, *, keeps_content: bool = False) -> None:
        if not self._is_data_file(path):
            return
        source_path = self._checkout.get_source_path(path)
        self._add_output(source_path)
        if self._forwarder.is_write_through(path) and Path(path).parent.is_dir():
            with suppress(OSError):  # The function's own `open` then reports the cause.
                Path(source_path).parent.mkdir(parents=True, exist_ok=True)
                self._copier.copy_file(path)
            self._checkout.replace_with_link(source_path)
        self._record_writer(path, keeps_content=keeps_content)

    def on_append(self, path: str) -> None:
        self.on_write(path, keeps_content=True)

    def on_update(self, path: str) -> None:
        self.on_append(path)
        with suppress(OSError):
            if Path(path).stat().st_size:  # A lock file is empty.
                self._check_writers(path)

    def on_create(self, path: str) -> None:
        self._has_untraced_write = True  # Mode `x` fails on a symlink, so the file is copied after the call.
        self._created_paths.add(path)
        if self._is_data_file(path):
            self._record_writer(path, keeps_content=False)

    def on_remove(self, path: str) -> None:
        self._forwarder.remove_file(path)

    def on_remove_tree(self, path: str) -> None:
        self._forwarder.remove_tree(path)

    def _record_tree_removal(self, source_path: str) -> None:
        self._record_access(WRITE, self._manifest.to_relative(source_path), "")

    def on_rename(self, source: str, destination: str) -> None:
        if not self._is_data_file(destination):
            return
        if (
            self._forwarder.is_write_through(destination)
            and self._forwarder.is_write_through(source)
            and Path(source).is_file()
        ):
            self._forwarder.move_to_project(source, destination)
        else:
            self._add_output(self._checkout.get_source_path(destination))
        if self._forwarder.is_write_through(destination) or not self._checkout.contains_path(destination):
            self._record_writer(self._checkout.get_source_path(destination), keeps_content=False)


def _get_database_stamp(path: str) -> tuple[str, bool]:
    """Return a value that a write changes. A reader creates an empty write-ahead log too."""
    write_ahead_log = Path(f"{os.path.realpath(path)}-wal")
    return get_stamp(path), not get_stamp(str(write_ahead_log)).startswith(("0@", ABSENT))
