"""Lists and hashes the files of a working tree."""

import os
import re
from collections import deque
from itertools import islice
from pathlib import Path

from rematch_runtime.sandbox.rematch_redaction import find_credentials, find_provider_key
from rematch_runtime.snapshots.files import (
    MAX_FILE_BYTES,
    get_stamp,
    hash_blob,
    is_credential,
    is_tool_directory,
    is_unversioned,
)
from rematch_runtime.snapshots.git import find_repository, list_ignored_paths
from rematch_runtime.snapshots.store import Manifest, SnapshotStore

MAX_ENTRIES = 5000
MAX_TOTAL_BYTES = 100 * 2**20

_MIN_SECRET_LENGTH = 16
_PRIVATE_KEY = re.compile(rb"PRIVATE KEY-----(\s|\\n)+[A-Za-z0-9+/]")
_SQLITE_HEADER = b"SQLite format 3\0"


def find_project_repository(directory: Path) -> Path | None:
    """Return the enclosing repository, unless it is the home directory: that one tracks dotfiles, not a project."""
    repository = find_repository(directory)
    return None if repository == Path.home() else repository


class TreeScanner:
    """Fills `directories`, `files`, `executables` and `links` of a manifest, within the size limits."""

    def __init__(self, store: SnapshotStore, manifest: Manifest, dataset_file: Path | None) -> None:
        """`dataset_file` is a resolved path. It is read in place, so that editing it changes no code."""
        self._manifest, self._dataset_file = manifest, dataset_file
        self._stack_directory = store.directory.parent.resolve()
        self._outputs = {path for _, path in store.open_output_log(manifest.project).read_new_records()}
        self._secrets = [
            os.fsencode(value)
            for value in find_credentials(os.environ, include_ordinary_text=False)
            if len(value) >= _MIN_SECRET_LENGTH
        ]
        self._ignored_paths: dict[Path, set[Path]] = {}
        self._visited: set[Path] = set()
        self._remaining_entries, self._remaining_bytes = MAX_ENTRIES, MAX_TOTAL_BYTES

    def scan(self, directories: list[Path]) -> None:
        """Scan breadth first, so that the limits leave out the files farthest from `directories`."""
        queue = deque((directory, find_project_repository(directory)) for directory in directories)
        while queue:
            directory, repository = queue.popleft()
            if directory not in self._visited:
                self._visited.add(directory)
                queue.extend((child, repository) for child in self._scan_directory(directory, repository))

    def _scan_directory(self, directory: Path, repository: Path | None) -> list[Path]:
        """Return the subdirectories to scan. Each stays in `links` until it is scanned."""
        manifest, relative = self._manifest, self._manifest.to_relative(directory)
        try:
            with os.scandir(directory) as iterator:
                entries = list(islice(iterator, self._remaining_entries + 1))
        except OSError:
            return []
        if len(entries) > self._remaining_entries:
            return []
        self._remaining_entries -= len(entries)
        manifest.directories.append(relative)
        manifest.links.pop(relative, None)
        ignored_paths = self._list_ignored_paths(repository) if repository else set()
        subdirectories = []
        for path in sorted(Path(entry.path) for entry in entries):
            name = manifest.to_relative(path)
            if (
                is_unversioned(path.name)
                or path.name == "__pycache__"
                or name in self._outputs
                or path in self._visited
            ):
                continue
            is_ignored = path in ignored_paths or path.name == ".git" or (path.name.startswith(".") and not repository)
            if os.path.isdir(path):  # noqa: PTH112 (`Path.is_dir` raises PermissionError)
                manifest.links[name] = ""
                if not (is_ignored or self._is_external(path)):
                    subdirectories.append(path)
            elif is_ignored or not self._add_file(path, name):
                manifest.links[name] = get_stamp(str(path))
        return subdirectories

    def _is_external(self, directory: Path) -> bool:
        return (
            directory.is_symlink()
            or directory == self._stack_directory
            or is_tool_directory(directory)
            or os.path.lexists(directory / ".git")
        )

    def _add_file(self, path: Path, name: str) -> bool:
        """Return whether the file was added to the manifest."""
        try:
            status = path.stat()
            if not path.is_file() or status.st_size > min(MAX_FILE_BYTES, self._remaining_bytes):
                return False
            content = path.read_bytes()
        except OSError:
            return False
        if content.startswith(_SQLITE_HEADER) or self._contains_credential(path, content):
            return False
        if path.resolve() == self._dataset_file:
            # The object id, so that the entry equals that of a snapshot for another Dataset, which lists this file.
            self._manifest.links[name] = hash_blob(content)
            return True
        self._remaining_bytes -= len(content)
        self._manifest.files[name] = hash_blob(content)
        if status.st_mode & 0o100:
            self._manifest.executables.append(name)
        return True

    def _contains_credential(self, path: Path, content: bytes) -> bool:
        if path.is_symlink() and is_credential(path.resolve().name):
            return True
        if any(secret in content for secret in self._secrets):
            return True
        return bool(_PRIVATE_KEY.search(content) or find_provider_key(content.decode("latin-1")))

    def _list_ignored_paths(self, repository: Path) -> set[Path]:
        if repository not in self._ignored_paths:
            self._ignored_paths[repository] = set(list_ignored_paths(repository, "--directory"))
        return self._ignored_paths[repository]
