"""The embedded stack's directory: lock files, generated credentials and runtime state."""

import fcntl
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

SERVICES = {
    "experiment-coordinator": "rematch_coordinator",
    "replay": "rematch_replay",
    "guide": "rematch_guide",
    "scoring": "rematch_scoring",
    "results-projection": "rematch_projection",
}


@contextmanager
def acquire_file_lock(path: Path, *, blocking: bool = True) -> Iterator[bool]:
    """Take an exclusive lock on `path`, and yield whether it was acquired. It is released if the process dies."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
            is_acquired = True
        except BlockingIOError:
            is_acquired = False
        yield is_acquired


def write_private_file(path: Path, text: str) -> None:
    """Atomically replace `path` with a file that contains `text` and has mode 0600."""
    temporary_path = path.with_name(f"{path.name}.{os.getpid()}")
    try:
        with open(
            temporary_path, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)
        ) as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@dataclass(frozen=True)
class StackDirectory:
    path: Path

    @classmethod
    def from_environment(cls) -> Self:
        return cls(Path(os.environ.get("REMATCH_HOME") or "~/.rematch").expanduser().absolute())

    @property
    def private_directory(self) -> Path:
        """The subdirectory with mode 0700. `path` may be an existing directory, whose mode must not change."""
        return self.path / "stack"

    @property
    def control_lock(self) -> Path:
        """Locked while the stack starts or stops."""
        return self.private_directory / "control.lock"

    @property
    def supervisor_lock(self) -> Path:
        return self.private_directory / "supervisor.lock"

    @property
    def last_use_file(self) -> Path:
        return self.private_directory / "last-use"

    @property
    def keep_alive_file(self) -> Path:
        """Disables the idle timeout while it exists."""
        return self.private_directory / "stay-up"

    @property
    def environment_directory(self) -> Path:
        """The directory of callers' environment variables. Its files are deleted once no run is active."""
        return self.private_directory / "callers"

    def get_process_lock(self, name: str) -> Path:
        """Locked by the process `name` for as long as it runs."""
        return self.private_directory / f"{name}.lock"

    def get_log_path(self, name: str) -> Path:
        return self.private_directory / "logs" / f"{name}.log"

    def create(self) -> None:
        self.private_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.private_directory / "logs").mkdir(exist_ok=True)
        self.environment_directory.mkdir(exist_ok=True)

    def is_running(self) -> bool:
        if not self.supervisor_lock.exists():
            return False
        with self.supervisor_lock.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def read(self, name: str) -> dict[str, Any]:
        path = self.private_directory / f"{name}.json"
        return dict(json.loads(path.read_text("utf-8"))) if path.exists() else {}

    def write(self, name: str, values: dict[str, Any]) -> None:
        write_private_file(self.private_directory / f"{name}.json", json.dumps(values, indent=2))

    def ensure_credentials(self) -> dict[str, Any]:
        """Return the API key and the server passwords, generating them on first use."""
        if not self.read("credentials"):
            self.write("credentials", {name: secrets.token_hex(24) for name in ("api_key", "kafka", "postgres")})
        return self.read("credentials")
