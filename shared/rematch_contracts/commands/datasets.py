"""Commands on Datasets and their test cases."""

from typing import Any, Literal

from pydantic import Field

from rematch_contracts.base import Description, Name, Slug
from rematch_contracts.commands.base import Command, ProjectCommand
from rematch_contracts.models.clusters import ClusterBy
from rematch_contracts.models.conversations import TestCase
from rematch_contracts.models.sessions import SessionSelector

MAX_TEST_CASES = 1_000_000


class UploadTestCases(Command):
    """Uploads one chunk of a Dataset that is too large for one message. It takes effect when `SaveDataset` references
    it."""

    test_cases: list[TestCase]


class CaseListCommand(ProjectCommand):
    """The test cases are those of `chunks`, followed by `test_cases`."""

    chunks: list[Slug] = Field(default_factory=list, max_length=100_000)
    """The ids of earlier `UploadTestCases` commands."""
    test_cases: list[TestCase] = Field(default_factory=list)


class SaveDataset(CaseListCommand):
    """Saves these test cases as the Dataset's current version."""

    name: Name
    description: Description = ""
    sequential: bool = False
    """If true, its replays run one at a time."""
    cluster_by: ClusterBy | None = None
    """The default `cluster_by` for its Experiments."""


class ImportTestCases(CaseListCommand):
    """Stores test cases as sessions, and adds the new ones to the Dataset, which is created if it does not exist."""

    dataset: Name | None = None
    replace: bool = False
    """Allows a test case to replace an existing one with the same id."""
    cluster_by: ClusterBy | None = None
    """Becomes the default `cluster_by` for the Dataset's Experiments."""


class AddSessions(ProjectCommand):
    """Adds the selected sessions to a Dataset."""

    dataset: Name
    sessions: SessionSelector
    replace: bool = False


class EditTestCase(ProjectCommand):
    """Changes a test case, in a new version of its Dataset."""

    dataset: Name
    id: Name
    changes: dict[
        Literal["messages", "expected", "metadata", "tags", "inputs", "setup", "cleanup", "script_timeout", "tools"],
        Any,
    ]
    """New values by field. Null removes the field's value."""


class RemoveTestCases(ProjectCommand):
    """Removes test cases, in a new version of their Dataset."""

    dataset: Name
    ids: list[Name] = Field(min_length=1)
