"""Builds the temporary directory that a version runs in.

It mirrors absolute paths: the version's files are copies, and what surrounds them is symlinked. So relative paths and
paths derived from `__file__` resolve as they do in the project.
"""

import glob
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .files import hash_blob, is_credential, is_under, is_unversioned
from .git import GitError, check_out_commit, find_repository, list_ignored_paths, read_git_output
from .store import Manifest, SnapshotStore


class Checkout:
    def __init__(self, manifest: Manifest, directory: str) -> None:
        self.manifest = manifest
        self.directory = os.path.realpath(directory)
        self.roots = [manifest.to_absolute(root) for root in manifest.roots]
        self.unavailable_files: set[str] = set()
        """The files of `manifest.files` whose content exists nowhere. They are read in place."""
        self.linked_paths: set[str] = set()
        """The project paths for which the checkout has had a symlink."""

    def contains_path(self, path: str) -> bool:
        return path.startswith(f"{self.directory}/")

    def get_copy_path(self, source_path: str | Path) -> Path:
        return Path(f"{self.directory}{source_path}")

    def get_source_path(self, path: str) -> str:
        return path.removeprefix(self.directory)

    def map_path(self, source_path: str) -> str:
        """Return where the version finds `source_path`, which follows `manifest.redirect`."""
        if self.manifest.redirect:
            working_tree, other_tree = map(self.manifest.to_absolute, self.manifest.redirect)
            if is_under(source_path, [working_tree]) and not is_under(source_path, [other_tree]):
                source_path = other_tree + source_path.removeprefix(working_tree)
        return str(self.get_copy_path(source_path))

    def create(self, store: SnapshotStore) -> None:
        manifest = self.manifest
        complete_directories = {Path(manifest.to_absolute(directory)) for directory in manifest.directories}
        working_directory = Path(self.get_source_path(self.map_path(manifest.to_absolute(manifest.working_directory))))
        directories = {working_directory, Path(manifest.project), *map(Path, self.roots), *complete_directories}
        if manifest.commit:
            check_out_commit(Path(self.roots[0]), manifest.commit, self.get_copy_path(self.roots[0]))
            directories |= {
                Path(self.get_source_path(path)) for path, _, _ in os.walk(self.directory) if self.contains_path(path)
            }
        directories |= {parent for directory in directories for parent in directory.parents}
        for directory in directories:
            self.get_copy_path(directory).mkdir(parents=True, exist_ok=True)
        for path, object_id in manifest.files.items():
            source_path = Path(manifest.to_absolute(path))
            if (content := _find_content(store, source_path, object_id)) is None:
                self.unavailable_files.add(path)
            else:
                self.get_copy_path(source_path).write_bytes(content)
        for path in set(manifest.executables) - self.unavailable_files:
            self.get_copy_path(manifest.to_absolute(path)).chmod(0o755)
        for path in (*manifest.links, *self.unavailable_files):
            self._add_link(Path(manifest.to_absolute(path)))
        if manifest.commit and manifest.shared_files:
            self._add_shared_links(manifest.shared_files)
        for directory in directories:
            if manifest.commit and is_under(str(directory), self.roots):
                self._add_entry_links(directory, is_credential)
            else:
                self._add_entry_links(directory, is_unversioned if directory in complete_directories else bool)

    def _add_shared_links(self, patterns: list[str]) -> None:
        """Link the uncommitted paths that match `patterns`, and the ignored entries of a committed directory."""
        paths = [Path(path) for pattern in patterns for path in glob.glob(self.manifest.to_absolute(pattern))]  # noqa: PTH207
        for path in (*paths, *list_ignored_paths(self.roots[0], "--directory")):
            copy_path = self.get_copy_path(path)
            if self.manifest.is_shared(str(path)) and self.contains_path(os.path.realpath(copy_path)):
                copy_path.parent.mkdir(parents=True, exist_ok=True)
                self._add_link(path)

    def _add_entry_links(self, directory: Path, predicate: Callable[[str], bool]) -> None:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            for entry in directory.iterdir():
                if predicate(entry.name):
                    self._add_link(entry)

    def _add_link(self, source_path: Path) -> None:
        with suppress(FileExistsError):
            self.get_copy_path(source_path).symlink_to(source_path)
            self.linked_paths.add(str(source_path))

    def is_project_link(self, path: str) -> bool:
        """Return whether `path` is a symlink in the checkout to the file or directory that it mirrors."""
        with suppress(OSError):
            return self.contains_path(path) and Path(path).readlink() == Path(self.get_source_path(path))
        return False

    def expand_directory_link(self, copy_path: Path) -> None:
        """If `copy_path` stands for a directory, replace it with a directory that has a symlink for each entry."""
        source_path = Path(self.get_source_path(str(copy_path)))
        if self.is_project_link(str(copy_path)) and source_path.is_dir() and not source_path.is_symlink():
            directory = Path(self.directory, ".rematch-directory")  # Filled first, since other threads may be reading.
            entries = list(source_path.iterdir())
            directory.mkdir()
            for entry in entries:
                (directory / entry.name).symlink_to(entry)
            self.linked_paths.update(map(str, entries))
            copy_path.unlink()
            directory.rename(copy_path)

    def replace_with_link(self, source_path: str) -> None:
        """Make reads and writes of the file's copy reach `source_path` itself."""
        copy_path = self.get_copy_path(source_path)
        if copy_path.is_symlink() or copy_path.is_dir() or not self.contains_path(os.path.realpath(copy_path)):
            return
        copy_path.parent.mkdir(parents=True, exist_ok=True)
        link_path = Path(self.directory, ".rematch-link")
        link_path.symlink_to(source_path)
        link_path.replace(copy_path)
        self.linked_paths.add(source_path)


def _find_content(store: SnapshotStore, source_path: Path, object_id: str) -> bytes | None:
    """Return the content with `object_id` from the store, the project or its repository."""
    for path in (store.get_object_path(object_id), source_path):
        with suppress(OSError):
            if path.is_file() and hash_blob(content := path.read_bytes()) == object_id:
                return content
    if repository := find_repository(source_path.parent):
        with suppress(GitError):
            return read_git_output(repository, "cat-file", "blob", object_id, GIT_NO_LAZY_FETCH="1")
    return None
