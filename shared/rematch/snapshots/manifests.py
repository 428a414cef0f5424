"""Builds the manifest of a Python side, from the working tree or from a commit."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from rematch.config.python_code import FunctionSources
from rematch.snapshots.capture import TreeScanner, find_project_repository
from rematch_contracts.base import compute_fingerprint
from rematch_runtime.snapshots.files import is_unversioned
from rematch_runtime.snapshots.git import list_tree
from rematch_runtime.snapshots.store import Manifest, SnapshotStore


def build_working_tree_manifest(
    store: SnapshotStore, project: Path, sources: FunctionSources | None, dataset_file: Path | None
) -> Manifest:
    """`sources` is None for a function from an installed package."""
    manifest = Manifest(str(project), os.path.relpath(Path.cwd(), project), roots=[])
    directories, repositories = [project], [find_project_repository(project)]
    if sources:
        manifest.entry_file = manifest.to_relative(sources.entry_file)
        directories = sorted({file.parent for file in sources.files}) + directories + sources.roots
        repositories.append(_redirect_to_other_checkout(manifest, sources))
    outer_directories = list(filter(None, repositories))
    roots = {*directories, *outer_directories}
    manifest.roots = sorted(manifest.to_relative(root) for root in roots if roots.isdisjoint(root.parents))
    scanner = TreeScanner(store, manifest, dataset_file)
    scanner.scan(directories)
    scanner.scan(outer_directories)
    return manifest


def _redirect_to_other_checkout(manifest: Manifest, sources: FunctionSources) -> Path | None:
    """Import from the worktree, clone or copy that contains the function. Returns the worktree or clone."""
    project, entry_file = Path(manifest.project), sources.entry_file
    working_tree = find_project_repository(project) or project
    for directory in entry_file.parents:
        if project.is_relative_to(directory):
            break
        git_path, relative = directory / ".git", entry_file.relative_to(directory)
        is_worktree = git_path.is_file() and "/worktrees/" in git_path.read_text("utf-8", "replace")
        if is_worktree or (git_path.exists() and (working_tree / relative).exists()):
            manifest.redirect = [manifest.to_relative(working_tree), manifest.to_relative(directory)]
            manifest.import_root = manifest.to_relative(directory)
            return directory
        if (project / relative).exists() and not (directory / "__init__.py").exists():
            manifest.import_root = manifest.to_relative(directory)
    return None


def build_commit_manifest(project: Path, repository: Path, commit: str) -> Manifest:
    """The files stay in the repository, so the manifest lists none."""
    working_directory, root = (os.path.relpath(path, project) for path in (Path.cwd(), repository))
    return Manifest(str(project), working_directory, roots=[root], commit=commit)


def compute_digest(manifest: Manifest, excluded_files: Collection[str]) -> str:
    """Return a hash of the code that is equal for a commit and an unmodified checkout of it."""
    files: Mapping[str, str] = manifest.files
    if manifest.commit:
        repository = Path(manifest.to_absolute(manifest.roots[0]))
        files = {
            manifest.to_relative(f"{repository}/{path}"): object_id
            for _, object_id, path in list_tree(repository, manifest.commit)
            if not any(map(is_unversioned, path.split("/")))
        }
    return compute_fingerprint({path: object_id for path, object_id in files.items() if path not in excluded_files})
