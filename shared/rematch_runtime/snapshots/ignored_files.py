"""Detects that a commit's function looked for data that only the working tree has, in files that git ignores.

Code often tolerates such an absence, as a `glob` of an empty directory does, and would then score worse.
"""

import os
import sys
import traceback
from collections.abc import Callable, Collection
from fnmatch import fnmatch
from functools import cache, cached_property
from pathlib import Path

from .checkout import Checkout
from .files import is_tool_directory, is_under, is_unversioned
from .git import list_ignored_paths

_TOOL_SUFFIXES = (".egg-info", ".pyc", ".idea", ".vscode", ".coverage", ".ipynb_checkpoints", ".tox")


class IgnoredFileDetector:
    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._ignored_files: dict[tuple[str, bool], list[str]] = {}
        """The working tree's ignored files, by the `path` and `is_listing` of an access that found nothing."""
        self._listings: set[tuple[str, str, bool]] = set()
        self._unlisted_files: list[str] = []
        """The ignored files that a listing of a directory with committed entries lacked."""
        self._replaced_databases: list[str] = []
        """The ignored databases that SQLite has created anew, and therefore empty, in the checkout."""

    def _is_in_commit(self, path: str) -> bool:
        checkout = self._checkout
        return bool(
            checkout.manifest.commit
            and checkout.contains_path(path)
            and is_under(checkout.get_source_path(path), checkout.roots)
        )

    def record_access(self, path: str, *, is_listing: bool = False) -> None:
        source_path = self._checkout.get_source_path(path)
        if (
            self._is_in_commit(path)
            and (path, is_listing) not in self._ignored_files
            and _is_missing(path, is_listing)
            and os.path.lexists(source_path)
            and not _is_resolving_path()
        ):
            self._ignored_files[path, is_listing] = self._list_ignored_files(source_path)

    def record_listing(self, path: str) -> None:
        self.record_access(path, is_listing=True)
        if not self._is_in_commit(path) or (path, True) in self._ignored_files:
            return
        pattern, is_recursive = _find_glob_pattern()
        if (path, pattern, is_recursive) in self._listings:
            return
        self._listings.add((path, pattern, is_recursive))
        source_path = self._checkout.get_source_path(path)
        for file in self._list_ignored_files(source_path):
            parts = Path(os.path.relpath(self._checkout.manifest.to_absolute(file), source_path)).parts
            if not parts or os.path.lexists(Path(path, parts[0])):
                continue
            if fnmatch(parts[-1] if is_recursive else parts[0], pattern):
                self._unlisted_files.append(file)

    def record_new_database(self, path: str) -> None:
        source_path = self._checkout.get_source_path(path)
        if self._is_in_commit(path) and Path(source_path).is_file():
            self._replaced_databases += self._list_ignored_files(source_path)

    def find_missing_file(self, outputs: Collection[str]) -> str | None:
        """Return a file that the function looked for and has not created since, unless it is one of `outputs`."""
        checkout = self._checkout
        self._unlisted_files = [
            file
            for file in self._unlisted_files
            if file not in outputs and not os.path.lexists(checkout.get_copy_path(checkout.manifest.to_absolute(file)))
        ]
        if files := [file for file in self._replaced_databases if file not in outputs] or self._unlisted_files:
            return files[0]
        for (path, is_listing), files in list(self._ignored_files.items()):
            if _is_missing(path, is_listing) and (file := next((file for file in files if file not in outputs), None)):
                return file
            self._ignored_files[path, is_listing] = []
        return None

    @cached_property
    def _ignored_entries(self) -> list[str]:
        """The ignored files and directories of the whole working tree."""
        return self._list_ignored_files(self._checkout.roots[0], "--directory", "--no-empty-directory")

    def list_absent_entries(self, predicate: Callable[[str], bool], outputs: Collection[str]) -> list[str]:
        """Return the ignored entries that match `predicate` and that the checkout lacks, apart from `outputs`."""
        checkout, manifest = self._checkout, self._checkout.manifest
        if not manifest.commit or manifest.shared_files is not None:
            return []
        return [
            entry
            for entry in filter(predicate, self._ignored_entries)
            if not os.path.lexists(checkout.get_copy_path(source_path := manifest.to_absolute(entry)))
            and any(file not in outputs for file in self._list_ignored_files(source_path))
        ]

    def _list_ignored_files(self, source_path: str, *options: str) -> list[str]:
        """Excludes credentials, logs, and the files of installed packages and development tools."""
        repository = Path(self._checkout.roots[0])
        is_excluded: Callable[[Path], bool] = cache(
            lambda path: path != repository and (_is_tool_entry(path) or is_excluded(path.parent))
        )
        paths = list_ignored_paths(repository, *options, "--", source_path)
        return [self._checkout.manifest.to_relative(path) for path in paths if not is_excluded(path)]


def _is_tool_entry(path: Path) -> bool:
    return is_unversioned(path.name) or path.name.endswith(_TOOL_SUFFIXES) or is_tool_directory(path)


def _is_missing(path: str, is_listing: bool) -> bool:
    if is_listing and os.path.isdir(path):  # noqa: PTH112 (`Path.is_dir` raises PermissionError)
        return all(entry.name.startswith(".") for entry in Path(path).iterdir())  # Such as `.gitkeep`.
    return not os.path.lexists(path)


def _find_glob_pattern() -> tuple[str, bool]:
    """Return the file name pattern of the calling `glob`, or `*`, and whether it can match in subdirectories."""
    pattern = "**"
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module_name, function_name = frame.f_globals.get("__name__"), frame.f_code.co_name
        if (module_name, function_name) == ("glob", "_iglob"):
            pattern = os.fsdecode(frame.f_locals.get("pathname", pattern))
        elif module_name == "pathlib" and function_name in ("glob", "rglob"):
            pattern = ("**/" if function_name == "rglob" else "") + str(frame.f_locals.get("pattern", pattern))
    directory, _, name = pattern.rpartition("/")
    return name or "*", "*" in directory or name == "**"


def _is_resolving_path() -> bool:
    """Return whether the caller is `Path.resolve`, whose result does not depend on the path's existence."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(None))
    return any(code.co_name == "resolve" and "pathlib" in code.co_filename for code in codes)
