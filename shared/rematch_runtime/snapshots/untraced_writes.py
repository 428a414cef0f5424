"""Copies to the project what a subprocess or native code writes in a checkout, since those writes raise no event."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from .checkout import Checkout
from .files import ABSENT, get_stamp, identify_content
from .writers import WriterRegistry

_SCAN_INTERVAL_FACTOR = 20
"""The interval between optional scans, as a multiple of the CPU time of one."""


class UntracedWriteCopier:
    def __init__(self, checkout: Checkout, writers: WriterRegistry, on_output: Callable[[str], None]) -> None:
        """`on_output` receives each project path before it is written."""
        self._checkout, self._manifest, self._on_output = checkout, checkout.manifest, on_output
        self._writers = writers
        self._copy_stamps = {path: get_stamp(path) for path in self._list_files()}
        self._destinations: dict[str, tuple[Path, str]] = {}
        """For each copied file, where it went and its stamp there."""
        self._next_scan_at = 0.0

    def copy_changes(self, *, is_forced: bool = False) -> None:
        if self._manifest.commit or not (is_forced or time.monotonic() >= self._next_scan_at):
            return
        started_at = time.thread_time()
        paths = set(self._list_files())
        for path in paths:
            self.copy_file(path)
        for path in self._destinations.keys() - paths:
            destination, stamp = self._destinations.pop(path)
            is_new_file = self._manifest.to_relative(destination) not in self._manifest.files
            is_new_file &= str(destination) not in self._checkout.linked_paths
            if is_new_file and not os.path.lexists(path) and get_stamp(str(destination)) == stamp:
                self._remove_temporary_file(Path(path), destination)
        self._next_scan_at = time.monotonic() + _SCAN_INTERVAL_FACTOR * (time.thread_time() - started_at)

    def copy_file(self, path: str) -> None:
        """Copy the checkout's `path` if it has changed since the last copy."""
        stamp = get_stamp(path)
        if self._manifest.commit or stamp in (ABSENT, self._copy_stamps.get(path)):
            return
        if not (self._checkout.contains_path(os.path.realpath(path)) and Path(path).is_file()):
            return
        destination = self._choose_destination(path)
        self._on_output(str(destination))
        self._writers.record_write(os.path.realpath(destination), keeps_content=False)
        destination.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # Another thread or process has removed `path`.
            shutil.copy(path, destination)
            self._writers.update_heartbeat()
            self._copy_stamps[path] = stamp
            self._destinations[path] = destination, get_stamp(str(destination))

    def _choose_destination(self, path: str) -> Path:
        """Return the project's path, or a sibling of it if the user or another version has changed that file."""
        source_path = Path(self._checkout.get_source_path(path))
        destination, stamp = self._destinations.get(path, (source_path, None))
        if stamp:
            is_unchanged = get_stamp(str(destination)) in (stamp, ABSENT)
        else:
            object_id = self._manifest.files.get(self._manifest.to_relative(source_path))
            is_unchanged = identify_content(str(source_path)) in (object_id, ABSENT)
        # A program such as `sed -i` reads through a symlink, and replaces it with its output.
        if is_unchanged or (destination == source_path and str(source_path) in self._checkout.linked_paths):
            return destination
        return source_path.with_name(f"{source_path.stem}.conflict-{os.urandom(3).hex()}{source_path.suffix}")

    def _remove_temporary_file(self, path: Path, destination: Path) -> None:
        with suppress(OSError):  # A directory has other entries.
            destination.unlink()
            while not (path := path.parent).exists():
                Path(self._checkout.get_source_path(str(path))).rmdir()

    def _list_files(self) -> Iterator[str]:
        # From the top-level directories, since a relative path such as `../output.txt` can leave the roots.
        roots = [] if self._manifest.commit else [self._manifest.project, *self._checkout.roots]
        directories = [
            str(self._checkout.get_copy_path(top)) for top in {Path(*Path(root).parts[:2]) for root in roots}
        ]
        while directories:
            with suppress(OSError):
                for entry in list(os.scandir(directories.pop())):
                    if entry.is_file(follow_symlinks=False):
                        yield entry.path
                    elif entry.is_dir(follow_symlinks=False) and entry.name != "__pycache__":
                        directories.append(entry.path)
