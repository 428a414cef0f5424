"""The options and the summary of a file import."""

from typing import Any

from pydantic import Field

from rematch_contracts.base import Model, Name


class ImportOptions(Model):
    path: str | None = None
    """The path of the messages in a record, such as `traj`, optionally after the path of the records, such as
    `simulations[].messages`."""
    question_column: str | None = None
    """The column or field of the user's message, if it cannot be detected from the names."""
    answer_column: str | None = None
    """The column or field of `expected`, if it cannot be detected from the names."""
    reply_column: str | None = None
    """The column or field of the recorded reply, which `baseline: recorded` compares with."""
    encoding: str | None = None
    """The encoding of a text file that is not UTF-8, such as `cp1252` or `utf-16`."""
    sample: int | None = Field(default=None, ge=1)
    """Import a random sample of this many test cases."""
    seed: int = 0
    """The same seed and ids give the same sample."""
    redact: list[str] = Field(default_factory=list, max_length=50)
    """Regular expressions whose matches are replaced before anything is stored."""
    pipeline: Name | None = None
    """The pipeline that produced the recordings. Overrides the value in the file."""
    version: Name | None = None
    """That pipeline's version. Overrides the value in the file."""
    tags: list[Name] = Field(default_factory=list, max_length=50)
    """Added to each test case."""


class ImportSummary(Model):
    format: str = ""
    test_cases: int = 0
    user_turns: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    skipped: int = 0
    skipped_because: list[str] = Field(default_factory=list)
    """The reasons for the first skipped records, each with its location."""
    field_roles: dict[str, str] = Field(default_factory=dict)
    """What each column or field of a table or of flat records became, such as `question`, `expected` or `metadata`."""
    warnings: list[str] = Field(default_factory=list)
    """What the file has that was not used as its name suggests, such as assertions that cannot be run."""
    examples: list[dict[str, Any]] = Field(default_factory=list)
    """The first test cases, truncated."""
    cluster_by: str | None = None
    """The metadata key that holds the format's task id, by which the Dataset's test cases are clustered."""


class ImportResult(ImportSummary):
    counts: dict[str, int] | None = None
    """The number of test cases by outcome: `added`, `replaced`, `known` and `erased`. None for a dry run."""
