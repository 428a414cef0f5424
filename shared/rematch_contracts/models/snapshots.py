"""Identifies the code behind a Python pipeline version, and the git revision behind a run."""

from typing import Annotated

from pydantic import Field

from rematch_contracts.base import Model

HexId = Annotated[str, Field(pattern=r"^[0-9a-f]{16,64}$")]


class CodeSnapshot(Model):
    """The project files that a Python version runs from. They stay on the caller's machine."""

    store: str
    """The directory of the snapshot store."""
    manifest: HexId
    """The id of the file list in that store."""
    access_log: HexId
    """The id of the list of files that the version has read."""
    digest: HexId
    """Equal for equal code, whether it comes from a commit or from the working tree."""
    commit: HexId | None = None
    """Set for a side with `git`."""


class GitRevision(Model):
    """The state of the caller's working tree when a run started."""

    commit: HexId
    dirty: bool = False
    """The working tree had uncommitted changes or untracked files."""
