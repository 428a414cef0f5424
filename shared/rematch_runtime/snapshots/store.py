"""The snapshot store: file contents by hash, manifests, and logs of file access."""

import json
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from .files import has_conversation_format, hash_blob

READ, WRITE, LIST, SUBPROCESS = "read", "write", "list", "subprocess"
"""The operations in an access log, whose records are `[operation, path, content id]`."""
PIPELINE, SCRIPT = "pipeline", "script"
"""The writers in an output log, whose records are `[writer, path]`."""
UNTRACED = "untraced"
"""The writer for a pipeline's subprocess or native code."""
DATABASE_UPDATE = "database_update"
"""The writer for a pipeline's change to a database that no pipeline created, which may therefore contain input data."""


@dataclass
class Manifest:
    """Describes a version's files. Every path but `project` is relative to `project`."""

    project: str
    working_directory: str
    roots: list[str]
    """The directories that the snapshot covers. With `commit`, only the repository."""
    commit: str | None = None
    entry_file: str | None = None
    import_root: str | None = None
    """Searched first for modules."""
    redirect: list[str] | None = None
    """The project's working tree, and the other checkout of it that holds the function."""
    directories: list[str] = field(default_factory=list)
    """The directories whose entries are all in `directories`, `files` or `links`."""
    files: dict[str, str] = field(default_factory=dict)
    """The object id of each file. The store has its content only if the version is known to use it."""
    executables: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    """Entries that are read in place, with the stamp of each regular file, or the object id of the Dataset."""
    shared_files: list[str] | None = None
    """The side's `shared_files` patterns."""
    writer_id: str = ""
    """Equal for versions that may read each other's output files."""
    external_files: dict[str, str] = field(default_factory=dict)
    """With `commit`: the content id of each file outside it that has changed since the commit first read it."""

    def to_absolute(self, path: str) -> str:
        return os.path.normpath(Path(self.project, path))

    def to_relative(self, path: str | Path) -> str:
        return os.path.relpath(path, self.project)

    def is_shared(self, source_path: str) -> bool:
        patterns = (self.to_absolute(pattern) for pattern in self.shared_files or ())
        return any(fnmatch(source_path, pattern) or fnmatch(source_path, f"{pattern}/*") for pattern in patterns)


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    Path(file.name).replace(path)


class RecordLog:
    """An append-only JSON Lines file that several processes share."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0

    def append(self, *records: list[str]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab", buffering=0) as file:
            file.write("".join(f"{json.dumps(record)}\n" for record in records).encode())

    def read_new_records(self) -> list[list[str]]:
        """Return the complete records that this object has not returned yet."""
        try:
            if self.path.stat().st_size == self._offset:
                return []
        except FileNotFoundError:
            return []
        with self.path.open("rb") as file:
            file.seek(self._offset)
            lines = [line for line in file if line.endswith(b"\n")]
        self._offset += sum(map(len, lines))
        return [json.loads(line) for line in lines]


@dataclass(frozen=True)
class SnapshotStore:
    directory: Path

    def get_object_path(self, object_id: str) -> Path:
        return self.directory / "objects" / object_id

    def add_object(self, content: bytes) -> str:
        """The object's modification time is that of its last use."""
        path = self.get_object_path(hash_blob(content))
        with suppress(FileNotFoundError):
            if path.stat().st_size == len(content):  # A power loss can truncate an object.
                os.utime(path)
                return path.name
        write_atomically(path, content)
        return path.name

    def add_file(self, path: str, object_id: str) -> None:
        """Store the file if it has `object_id`, unless it may contain conversations: no erasure reaches the store."""
        with suppress(OSError):
            content = Path(path).read_bytes()
            if hash_blob(content) == object_id and not has_conversation_format(path, content):
                self.add_object(content)

    def add_manifest(self, manifest: Manifest) -> str:
        return self.add_object(json.dumps(vars(manifest), sort_keys=True).encode())

    def load_manifest(self, manifest_id: str) -> Manifest:
        return Manifest(**json.loads(self.get_object_path(manifest_id).read_bytes()))

    def open_access_log(self, log_id: str) -> RecordLog:
        """Return the log of what one version has read."""
        return RecordLog(self.directory / "access" / log_id)

    def open_output_log(self, project: str) -> RecordLog:
        """Return the log of the files that the project's pipelines and scripts have written."""
        return RecordLog(self.directory / "outputs" / hash_blob(os.fsencode(project)))
