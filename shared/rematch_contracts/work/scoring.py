"""Requests for evaluations, and their results."""

from typing import Literal

from pydantic import Field

from rematch_contracts.base import Hash, Model
from rematch_contracts.work.base import CaseRequest


class ScoreRequest(CaseRequest):
    conversation: str
    attempt: int
    transcript: Hash | None = None
    """The transcript's content hash. None for the test case's recording."""
    evaluators: dict[Hash, Hash]
    """The content hashes of the definitions, by Evaluator version."""
    keep_prompts: bool | None = None


ScoreError = Literal["code", "temporary", "keys"]


class Score(Model):
    """One Evaluator's result for one conversation. A key without a value is not applicable."""

    values: dict[str, float | str] = Field(default_factory=dict)
    invalid: list[str] | None = None
    """Keys whose value was unusable, such as NaN."""
    error: ScoreError | None = None
    """`code`: a fault in the Evaluator. `temporary`: a rerun may succeed. `keys`: it returned too many Metrics."""
    notes: Hash | None = None
    """The content hash of the `ScoreDetails`."""
    cost: float | None = None
    """The cost of the judge's calls."""
    bool_keys: list[str] | None = None
    """Keys whose values were bools, and so have the range 0 to 1. None if the types were not recorded."""
    skipped: Literal["diverged", "erased"] | None = None
    """Why keys without a value are missing, not inapplicable: the Evaluator did not run, or a key was erased."""

    @property
    def failed(self) -> bool:
        return bool(self.error or self.invalid)


class TurnScore(Model):
    values: dict[str, float | str]
    rationales: dict[str, str]


class ScoreDetails(Model):
    rationales: dict[str, str] = Field(default_factory=dict)
    error: str | None = None
    turns: list[TurnScore] = Field(default_factory=list)
    """Per-turn scores, from an Evaluator with `per: turn`."""
    prompts: list[str] = Field(default_factory=list)


class ScoreResult(Model):
    conversation: str
    attempt: int
    scores: dict[Hash, Score]
    """By Evaluator version."""


class RunScores(Model):
    requests: list[ScoreRequest]


class ScoresDone(Model):
    results: list[ScoreResult]
