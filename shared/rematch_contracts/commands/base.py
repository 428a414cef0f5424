"""Base classes of commands, and selectors of catalogue entries."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from rematch_contracts.base import OTHER, TEXT, TEXT_OR_OTHER, Model, Name, ProjectDirectory

MAX_CHANGED_FILES = 100


class Command(Model):
    pass


class ProjectCommand(Command):
    """A command that references or saves catalogue entries."""

    project: ProjectDirectory | None = None
    """On the embedded stack, the project directory that scopes its entries. Empty for the shared entries."""


class EntrySelector(Model):
    name: Name
    version: Name | None = None
    """Defaults to the current version."""
    project: ProjectDirectory | None = None
    """The entry's project directory, if it differs from the command's."""


NameOrVersion = Annotated[
    EntrySelector,
    BeforeValidator(
        lambda value: {"name": value} if isinstance(value, str) else value, json_schema_input_type=str | EntrySelector
    ),
]


class VersionSelector(Model):
    pipeline: Name
    version: Name | None = None
    """Defaults to the pipeline's default version."""
    changed_files: list[str] = Field(default_factory=list, max_length=MAX_CHANGED_FILES)
    """Files of the version's snapshot that differ on the caller's disk. The plan and the results report them."""
    project: ProjectDirectory | None = None
    """The version's project directory, if it differs from the command's."""


BaselineSelector = Annotated[Annotated[Literal["recorded"], TEXT] | Annotated[VersionSelector, OTHER], TEXT_OR_OTHER]
