"""Applies to the project the removals and renames that a function makes in its checkout, and separates databases."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from .checkout import Checkout
from .files import hash_blob, is_under


class WriteForwarder:
    def __init__(
        self, checkout: Checkout, on_output: Callable[[str], None], on_tree_removal: Callable[[str], None]
    ) -> None:
        """The callbacks receive each project path before it is changed."""
        self._checkout, self._manifest = checkout, checkout.manifest
        self._on_output, self._on_tree_removal = on_output, on_tree_removal

    def is_write_through(self, path: str) -> bool:
        """Return whether a change to the checkout's `path` applies to the project. Not within a commit."""
        is_in_commit = self._manifest.commit and is_under(self._checkout.get_source_path(path), self._checkout.roots)
        return self._checkout.contains_path(path) and not is_in_commit

    def _is_mirrored(self, path: str) -> bool:
        """Return whether removing `path` applies to the project, but would by itself change only the checkout."""
        return self.is_write_through(path) and self._checkout.contains_path(os.path.realpath(Path(path).parent))

    def remove_file(self, path: str) -> None:
        source_path = self._checkout.get_source_path(path)
        is_listed = self._manifest.to_relative(source_path) in self._manifest.files
        if self._is_mirrored(path) and (is_listed or self._checkout.is_project_link(path)) and Path(path).is_file():
            self._on_output(source_path)
            Path(source_path).unlink(missing_ok=True)
        elif self._is_version_link(Path(path)):
            Path(path).readlink().unlink(missing_ok=True)

    def remove_tree(self, path: str) -> None:
        """Remove the project directory that `path` stands for, and leave a directory for the caller's `rmtree`."""
        source_path = self._checkout.get_source_path(path)
        is_link = Path(path).is_symlink()
        if not (self._is_mirrored(path) and Path(path).is_dir()) or Path(source_path).is_symlink():
            return
        if is_link and not self._checkout.is_project_link(path):
            return
        self._on_tree_removal(source_path)
        shutil.rmtree(source_path, ignore_errors=True)
        if is_link and not Path(source_path).exists():  # Otherwise the caller's `rmtree` reports the symlink.
            Path(path).unlink()
            Path(path).mkdir()

    def move_to_project(self, path: str, destination: str) -> None:
        """Move the file at `path` to the project's `destination`, and leave a symlink to that at `path`."""
        project_path = Path(self._checkout.get_source_path(destination))
        self._on_output(str(project_path))
        if all(self._checkout.contains_path(os.path.realpath(Path(item).parent)) for item in (path, destination)):
            project_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self._checkout.get_source_path(path) if Path(path).is_symlink() else path, project_path)
            Path(path).unlink(missing_ok=True)
            Path(path).symlink_to(project_path)

    def create_version_link(self, source_path: str) -> None:
        """Give this version a database of its own beside `source_path`, unless the side shares that file."""
        if self._manifest.is_shared(source_path):
            return
        copy_path = self._checkout.get_copy_path(source_path)
        for directory in reversed(copy_path.parents):
            self._checkout.expand_directory_link(directory)
        if self._is_mirrored(str(copy_path)) and copy_path.parent.is_dir():
            copy_path.unlink(missing_ok=True)
            copy_path.symlink_to(self._get_version_path(source_path))

    def remove_version_link(self, source_path: str) -> None:
        """Undo `create_version_link`, if it was called for `source_path`."""
        if self._is_version_link(copy_path := self._checkout.get_copy_path(source_path)):
            copy_path.unlink()

    def _is_version_link(self, path: Path) -> bool:
        return path.is_symlink() and path.readlink() == self._get_version_path(
            self._checkout.get_source_path(str(path))
        )

    def _get_version_path(self, source_path: str) -> Path:
        path, version_hash = Path(source_path), hash_blob(self._manifest.writer_id.encode())[:6]
        return path.with_name(f"{path.stem}.version-{version_hash}{path.suffix}")
