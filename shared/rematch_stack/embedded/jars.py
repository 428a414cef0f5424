"""Downloads Kafka's jars by Maven coordinates into a cache, and verifies their pinned SHA-256 checksums."""

import hashlib
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from rematch_contracts.errors import RematchError
from rematch_stack.embedded.stack_directory import acquire_file_lock


class Jar(NamedTuple):
    coordinates: str
    sha256: str

    @property
    def file_name(self) -> str:
        return self.coordinates.replace(":", "-") + ".jar"


def list_jars() -> list[Jar]:
    lines = (resources.files("rematch_stack.embedded") / "kafka-jars.txt").read_text("utf-8").splitlines()
    return [Jar(*line.split()) for line in lines if not line.startswith("#")]


def get_cache_directory() -> Path:
    """Return the jar cache, which all stacks of a user share."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "rematch"
    return Path(os.environ.get("REMATCH_CACHE") or default).expanduser().absolute() / "jars"


def _has_valid_checksum(path: Path, jar: Jar) -> bool:
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == jar.sha256


def fetch_jars(jars: list[Jar], cache_directory: Path) -> None:
    cache_directory.mkdir(parents=True, exist_ok=True)
    with acquire_file_lock(cache_directory / "lock"):
        if missing_jars := [jar for jar in jars if not _has_valid_checksum(cache_directory / jar.file_name, jar)]:
            _download_jars(missing_jars, cache_directory)


def _download_jars(jars: list[Jar], cache_directory: Path) -> None:
    from jgo.maven import MavenContext
    from rich.console import Console
    from rich.progress import track

    mirror = os.environ.get("REMATCH_MAVEN_MIRROR", "").rstrip("/")

    def download_jar(jar: Jar) -> None:
        group_id, artifact_id, version = jar.coordinates.split(":")
        try:
            downloaded_path = maven.project(group_id, artifact_id).at_version(version).artifact().resolve()
        except (OSError, RuntimeError) as error:
            hint = "Check the network, or set REMATCH_MAVEN_MIRROR to a Maven repository that you can reach."
            raise RematchError(f"Could not fetch {jar.coordinates}: {error}\n{hint}") from None
        if not _has_valid_checksum(downloaded_path, jar):  # jgo does not reject a checksum mismatch.
            raise RematchError(
                f"{jar.coordinates} does not have the SHA-256 sum that Rematch expects, so it was discarded."
            )
        downloaded_path.replace(cache_directory / jar.file_name)

    with tempfile.TemporaryDirectory(dir=cache_directory) as temporary_directory:
        maven = MavenContext(
            repo_cache=Path(temporary_directory), remote_repos={"central": mirror} if mirror else None, timeout=60
        )
        pool = ThreadPoolExecutor(6)
        try:
            for _ in track(
                pool.map(download_jar, jars), "Fetching Apache Kafka (once)", len(jars), console=Console(stderr=True)
            ):
                pass
        finally:
            pool.shutdown(cancel_futures=True)
