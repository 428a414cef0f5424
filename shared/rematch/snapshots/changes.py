"""Finds the changed files that can affect a version's answers."""

import os
from collections.abc import Collection
from pathlib import PurePosixPath

from rematch_runtime.snapshots.files import find_mentioned_names, identify_content, is_source
from rematch_runtime.snapshots.store import LIST, READ, SCRIPT, SUBPROCESS, WRITE, Manifest, SnapshotStore


def list_changed_files(
    store: SnapshotStore, old: Manifest, new: Manifest, accesses: list[list[str]], input_files: Collection[str]
) -> list[str]:
    """Return the files that differ between `old` and the disk, and that the version depends on.

    `new` describes the disk, `accesses` is the version's access log, and `input_files` are the Experiment's own files.
    """
    output_records = store.open_output_log(new.project).read_new_records()
    state_paths = {path for operation, path, _ in accesses if operation == WRITE}
    state_paths = _add_parents(state_paths | {path for writer, path in output_records if writer == SCRIPT})
    changed = {
        path
        for operation, path, content_id in accesses
        if content_id and path not in state_paths and identify_content(new.to_absolute(path)) != content_id
    }
    if new.entry_file != old.entry_file:
        changed.add(new.entry_file or str(old.entry_file))

    # The log lacks what native code and subprocesses read, and checks such as `Path.exists`.
    listed_directories = {path for operation, path, _ in accesses if operation == LIST}
    has_subprocess = any(operation == SUBPROCESS for operation, _, _ in accesses)
    mentioned_names = _find_mentioned_names(store, old, {path for operation, path, _ in accesses if operation == READ})
    added_or_removed = _list_entries(old).keys() ^ _list_entries(new).keys()
    for path in list_differing_paths(store, old, new, input_files):
        is_listed = path in added_or_removed and str(PurePosixPath(path).parent) in listed_directories
        is_mentioned = not path.endswith(".py") and not mentioned_names.isdisjoint(PurePosixPath(path).parts)
        if has_subprocess or is_listed or is_mentioned:
            changed.add(path)
    return sorted(changed)


def list_differing_paths(store: SnapshotStore, old: Manifest, new: Manifest, input_files: Collection[str]) -> set[str]:
    """Return the entries that differ, apart from `input_files` and what pipelines and scripts have written."""
    outputs = _add_parents({path for _, path in store.open_output_log(new.project).read_new_records()})
    return {path for path, _ in _list_entries(old).items() ^ _list_entries(new).items()} - outputs - set(input_files)


def identify_changed_external_files(store: SnapshotStore, project: str, commit: str) -> dict[str, str]:
    """Return the current content id of each file outside `commit` that has changed since the commit first read it."""
    accesses = store.open_access_log(commit).read_new_records()
    outputs = {
        os.path.normpath(PurePosixPath(project, path)) for _, path in store.open_output_log(project).read_new_records()
    }
    outputs = _add_parents(outputs | {path for operation, path, _ in accesses if operation == WRITE})
    first_ids = {path: content_id for _, path, content_id in reversed(accesses) if path not in outputs}
    current_ids = {path: identify_content(path) for path in sorted(first_ids)}
    return {path: content_id for path, content_id in current_ids.items() if content_id != first_ids[path]}


def _add_parents(paths: set[str]) -> set[str]:
    return paths | {str(parent) for path in paths for parent in PurePosixPath(path).parents}


def _list_entries(manifest: Manifest) -> dict[str, str]:
    return dict.fromkeys(manifest.directories, "") | manifest.links | manifest.files


def _find_mentioned_names(store: SnapshotStore, manifest: Manifest, read_paths: set[str]) -> set[str]:
    names: set[str] = set()
    for path in filter(is_source, read_paths & manifest.files.keys()):
        if (object_path := store.get_object_path(manifest.files[path])).exists():
            names |= find_mentioned_names(object_path.read_bytes())
    return names
