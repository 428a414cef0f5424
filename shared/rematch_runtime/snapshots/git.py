"""Reads git repositories. Nothing here writes to a repository, its index or its working tree."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_SUBMODULE_MODE = "160000"
# Git sets these for its hooks, and they would override the directory that a command runs in.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


class GitError(Exception):
    """Git failed, or is not installed."""


def run_git(directory: str | Path, *arguments: str, **variables: str) -> str:
    return os.fsdecode(read_git_output(directory, *arguments, **variables)).removesuffix("\n")


def read_git_output(directory: str | Path, *arguments: str, **variables: str) -> bytes:
    environment = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    command = ["git", "--no-optional-locks", "-C", str(directory), *arguments]
    try:
        result = subprocess.run(command, env=environment | variables, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise GitError(f"git cannot be run: {error.strerror}") from None
    if result.returncode:
        raise GitError(os.fsdecode(result.stderr).strip())
    return result.stdout


def list_ignored_paths(repository: str | Path, *options: str) -> list[Path]:
    """Return no path if git fails: a container often has the repository but no git."""
    with suppress(GitError):
        arguments = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", *options)
        return [
            Path(repository, path)
            for path in run_git(repository, *arguments, GIT_LITERAL_PATHSPECS="1").split("\0")[:-1]
        ]
    return []


def find_repository(directory: Path) -> Path | None:
    """Return the top directory of the working tree that contains `directory`."""
    return next((parent for parent in (directory, *directory.parents) if os.path.lexists(parent / ".git")), None)


def list_tree(repository: Path, commit: str) -> Iterator[tuple[str, str, str]]:
    """Yield the mode, object id and path of each file in `commit`."""
    for line in run_git(repository, "ls-tree", "-r", "-z", commit).split("\0")[:-1]:
        attributes, _, path = line.partition("\t")
        mode, _, object_id = attributes.split()
        yield mode, object_id, path


def check_out_commit(repository: Path, commit: str, destination: Path) -> None:
    """Write the files of `commit`, and of its initialized submodules, to `destination` through a temporary index."""
    destination.mkdir(parents=True, exist_ok=True)
    settings = (
        "core.sparseCheckout=false",
        "core.splitIndex=false",
        "core.fsmonitor=false",
        "core.hooksPath=/dev/null",
    )
    options = [*(part for setting in settings for part in ("-c", setting)), f"--work-tree={destination}"]
    with tempfile.TemporaryDirectory() as index_directory:
        for arguments in (("read-tree", "--no-recurse-submodules", commit), ("checkout-index", "--all")):
            run_git(repository, *options, *arguments, GIT_INDEX_FILE=f"{index_directory}/index")
    for mode, object_id, path in list_tree(repository, commit):
        if mode == _SUBMODULE_MODE and (repository / path / ".git").exists():
            check_out_commit(repository / path, object_id, destination / path)
