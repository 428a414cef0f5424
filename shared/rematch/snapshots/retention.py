"""Decides which files the snapshot store keeps, and for how long."""

import json
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from rematch_contracts.models.snapshots import CodeSnapshot
from rematch_runtime.snapshots.files import find_mentioned_names
from rematch_runtime.snapshots.store import Manifest, SnapshotStore, write_atomically

RETENTION_SECONDS = 30 * 86400
_COLLECTION_INTERVAL_SECONDS = 86400
_COMMIT_ID_LENGTH = 40


def store_code(
    store: SnapshotStore, manifest: Manifest, source_files: Collection[str], input_files: Collection[str]
) -> None:
    """Store the Python files, `input_files` and the data that `source_files` name. Other files are stored when read."""
    mentioned_names: set[str] = set()
    for path in manifest.files.keys() & source_files:
        mentioned_names |= find_mentioned_names(Path(manifest.to_absolute(path)).read_bytes())
    for path, object_id in manifest.files.items():
        if path.endswith(".py") or path in input_files or not mentioned_names.isdisjoint(path.split("/")):
            store.add_file(manifest.to_absolute(path), object_id)


def pin_snapshot(store: SnapshotStore, snapshot: CodeSnapshot) -> None:
    """Exempt the snapshot of a named version from expiry, provided that the version runs."""
    write_atomically(store.directory / "pins" / f"{snapshot.access_log}-{snapshot.manifest}", b"")


def delete_expired_files(store: SnapshotStore) -> None:
    """Delete what no pin refers to and no command has used for `RETENTION_SECONDS`. Runs at most once a day."""
    marker_path = store.directory / "collected"
    with suppress(FileNotFoundError):
        if time.time() - marker_path.stat().st_mtime < _COLLECTION_INTERVAL_SECONDS:
            return
    write_atomically(marker_path, b"")
    pinned_ids: set[str] = set()
    for pin_path in store.directory.glob("pins/*-*"):
        access_log_id, _, manifest_id = pin_path.name.partition("-")
        with suppress(FileNotFoundError):
            if store.open_access_log(access_log_id).path.stat().st_size:
                pinned_ids |= {pin_path.name, access_log_id, manifest_id}
                pinned_ids.update(store.load_manifest(manifest_id).files.values())
    # The version name of a commit is derived from its access log.
    pinned_ids |= {path.name for path in store.directory.glob("access/*") if len(path.name) >= _COMMIT_ID_LENGTH}
    for directory in ("objects", "access", "pins"):
        _delete_if_expired(path for path in store.directory.glob(f"{directory}/*") if path.name not in pinned_ids)
    for record_path in store.directory.glob("writers/*"):
        with suppress(OSError, ValueError):
            if not Path(json.loads(record_path.read_bytes())["path"]).exists():
                _delete_if_expired([record_path])


def _delete_if_expired(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > RETENTION_SECONDS:
                path.unlink()
