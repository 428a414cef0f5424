"""Records which versions wrote a file's content, so that no version is served from another one's cache."""

import fcntl
import json
import os
from contextlib import suppress
from pathlib import Path

from .files import hash_blob
from .store import SnapshotStore, write_atomically


class WriterRegistry:
    def __init__(self, store: SnapshotStore, writer_id: str, started_at_ns: int) -> None:
        """`started_at_ns` is the time of the command that took the snapshot."""
        self._directory, self._writer_id, self._started_at_ns = store.directory, writer_id, started_at_ns
        self._has_written = False

    def has_other_writer(self, path: str) -> bool:
        return bool(self._load_writers(path) - {self._writer_id})

    def is_foreign_database(self, path: str) -> bool:
        """Return whether `path` is a database that another version created, and that the user has not changed since."""
        return self.has_other_writer(path) and self._is_created_database(path)

    def claim_database(self, path: str) -> bool:
        """Create an empty database at `path` if it is absent. Return False if another version has created it."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with (self._directory / "databases.lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            if not Path(path).exists():
                Path(path).touch()
                self._save_record(path, {self._writer_id}, is_created_database=True)
            return not self.is_foreign_database(path)

    def record_write(self, path: str, *, keeps_content: bool) -> None:
        """Call this before the write."""
        writers = self._load_writers(path) if keeps_content else set()
        is_created_database = bool(writers) and self._is_created_database(path)
        self._save_record(path, {self._writer_id, *writers}, is_created_database=is_created_database)

    def _is_created_database(self, path: str) -> bool:
        with suppress(OSError, ValueError):
            return bool(json.loads(self._get_record_path(path).read_bytes()).get("is_created_database"))
        return False

    def _save_record(self, path: str, writers: set[str], *, is_created_database: bool) -> None:
        fields = {"path": path, "writers": sorted(writers), "is_created_database": is_created_database}
        record, record_path = json.dumps(fields).encode(), self._get_record_path(path)
        if not record_path.exists() or record_path.read_bytes() != record:
            write_atomically(record_path, record)
        if not self._has_written:
            write_atomically(self._get_heartbeat_path(self._writer_id), b"")
            self._has_written = True

    def update_heartbeat(self) -> None:
        """Attribute all changes until now to this writer."""
        with suppress(FileNotFoundError):  # It has never written a file.
            os.utime(self._get_heartbeat_path(self._writer_id))

    def _load_writers(self, path: str) -> set[str]:
        record_path = self._get_record_path(path)
        try:
            writers = set(json.loads(record_path.read_bytes())["writers"])
            last_heartbeat_ns = max(self._get_heartbeat_path(writer).stat().st_mtime_ns for writer in writers)
            status = Path(path).stat()
        except (OSError, ValueError):
            return set()
        if last_heartbeat_ns < status.st_ctime_ns <= self._started_at_ns:  # The user has rewritten the file.
            record_path.unlink(missing_ok=True)
            return set()
        return writers

    def _get_record_path(self, path: str) -> Path:
        return self._directory / "writers" / hash_blob(os.fsencode(path))

    def _get_heartbeat_path(self, writer_id: str) -> Path:
        return self._directory / "heartbeats" / writer_id
