"""Evaluator definitions, their versions, and the environment that their code runs in."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rematch_contracts.base import Hash, Model, Name, Slug, compute_fingerprint
from rematch_contracts.models.endpoint_config import EndpointConfig
from rematch_contracts.models.endpoints import SecretName
from rematch_contracts.models.ready_made_versions import get_versioned_files

MAX_METRIC_KEYS = 50
MAX_SCORE_MAGNITUDE = 1e150
"""The largest magnitude of a score, which keeps sums of squares finite."""
BUILT_IN = "Built-in"
BUILT_IN_KEYS = ["duration", "input_tokens", "output_tokens", "cost", "replay_failed", "diverged"]
_CODE_CONCURRENCY_KEY_PREFIX = "code-"


class Code(Model):
    """A Python function, with the source of the project files that it imports."""

    file: Name
    """The key in `files` that defines the function."""
    function: Name
    files: dict[Name, str]
    """Source text by relative path, such as `metrics.py` or `helpers/text.py`."""
    roots: list[Name] = Field(default_factory=list)
    """Additional directories of `files` that contain top-level modules, such as `src`."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the function."""
    env: list[SecretName] = Field(default_factory=list)
    """The names of the caller's environment variables that it receives in a local run."""
    timeout: float = Field(default=30, gt=0, le=3600)
    """The timeout for one conversation, in seconds."""

    @model_validator(mode="after")
    def _validate_file(self) -> Self:
        if self.file not in self.files:
            raise ValueError("file should be one of the keys of files")
        return self


def _validate_labels_and_range(labels: list[str] | None, value_range: tuple[float, float] | None) -> None:
    if value_range and value_range[0] >= value_range[1]:
        raise ValueError("range should be [minimum, maximum], ordered from low to high")
    if labels and len({label.casefold() for label in labels}) < len(labels):
        raise ValueError("labels should differ from each other, ignoring case")


class CodeScale(Model):
    """The labels or the range that a code Evaluator declares."""

    labels: list[Name] | None = Field(default=None, min_length=2, max_length=50)
    """With `code`: the labels that it may return. Any other is an error."""
    range: tuple[float, float] | None = None
    """With `code`: the lowest and the highest number that it may return. Any other is an error."""

    def check_scale(self, *, has_code: bool) -> None:
        if (self.labels or self.range) and not has_code:
            raise ValueError("labels and range belong beside code, or under judge")
        if self.labels and self.range:
            raise ValueError("may have labels or range, but not both")
        if self.range and max(map(abs, self.range)) > MAX_SCORE_MAGNITUDE:
            raise ValueError(f"range should lie between {-MAX_SCORE_MAGNITUDE:g} and {MAX_SCORE_MAGNITUDE:g}")
        _validate_labels_and_range(self.labels, self.range)


class Judge(EndpointConfig):
    prompt: Annotated[str, Field(min_length=1)]
    """The criterion to judge by. `{{expected}}` and `{{metadata.KEY}}` are replaced with the test case's values."""
    labels: list[Name] | None = Field(default=None, min_length=2, max_length=50)
    """The labels that it may return. A judge has either this or `range`."""
    range: tuple[float, float] | None = None
    """The lowest and the highest score."""

    @model_validator(mode="after")
    def _validate_scale(self) -> Self:
        if (self.labels is None) == (self.range is None):
            raise ValueError("needs either labels or range")
        _validate_labels_and_range(self.labels, self.range)
        return self


EvaluationScope = Literal["conversation", "turn"]


class EvaluatorDefinition(CodeScale):
    code: Code | None = None
    judge: Judge | None = None
    per: EvaluationScope = "conversation"
    depends_on: str | None = None
    """An identifier for any other input that affects its scores, such as a Python judge's source or the values of
    `env`."""
    score_incomplete: bool = False
    """Scores diverged conversations, and lets a gate pass on its scores for capped ones."""

    @model_validator(mode="after")
    def _validate_definition(self) -> Self:
        if (self.code is None) == (self.judge is None):
            raise ValueError("needs either code or judge")
        self.check_scale(has_code=self.code is not None)
        return self

    def compute_version(self) -> Hash:
        """Return the hash of everything that affects scores. Stored scores are reused by this value."""
        settings: list[Any] = [self.per, self.depends_on]
        if self.score_incomplete:  # Hashed only if true, so that other Evaluators keep their versions.
            settings.append("score_incomplete")
        if self.labels or self.range:
            settings.append({"labels": sorted(self.labels) if self.labels else None, "range": self.range})
        if self.judge:
            return compute_fingerprint(self.judge.get_answer_settings(), *settings)
        assert self.code
        code = self.code.model_dump(exclude_defaults=True, exclude={"timeout"})
        if pinned_files := get_versioned_files(self.code.file, self.compute_concurrency_key()):
            code["files"] = pinned_files
        return compute_fingerprint(code, *settings)

    def compute_concurrency_key(self) -> Hash:
        """Return the judge's endpoint key, or a key shared by code with the same files, which runs in the same
        processes."""
        if self.judge:
            return self.judge.compute_concurrency_key()
        assert self.code
        return _CODE_CONCURRENCY_KEY_PREFIX + compute_fingerprint(self.code.files, self.code.roots, self.code.env)


def is_code_concurrency_key(concurrency_key: str) -> bool:
    return concurrency_key.startswith(_CODE_CONCURRENCY_KEY_PREFIX)


DigestText = Annotated[str, Field(max_length=2000, pattern=r"^[^\x00]*$")]


class FileDigests(Model):
    """The project files that an Evaluator has read."""

    evaluator_version: Name
    digests: dict[DigestText, DigestText]
    """Keyed by `OPERATION:PATH`, where the path is relative to the project directory."""


class LocalEnvironment(Model):
    """The environment that users' code runs in, when the caller is on the services' machine."""

    python: str
    directory: str
    """The working directory."""
    project: str
    """The directory that the paths of registered files are relative to."""
    file: str | None = None
    """The experiment file, which a rescore reads again."""
    path: list[str] = Field(default_factory=list)
    """Directories searched for modules after `directory` and `project`."""
    environment: str | None = None
    """The path of a file with the caller's environment variables, which keeps them out of the broker and the database.
    The client encrypts it."""
    credentials_digest: Slug | None = None
    """A keyed hash of the credentials among those variables. Runs share calls in flight only if it is equal."""
    token: str
    """Unique to each run, so that no process with modules loaded by an earlier run is reused."""
    file_log: str | None = None
    """Set by the scoring service: where an Evaluator's process logs the files that it reads."""


def matches_metric_name(name: str, evaluator: str, metric_key: str) -> bool:
    """Return True if `name` is the Metric's full or short name. `.` may replace ` · `, which is hard to type."""
    if name in (f"{evaluator} · {metric_key}", f"{evaluator}.{metric_key}"):
        return True
    if evaluator == BUILT_IN:
        return name == metric_key
    return metric_key == "value" and name == evaluator
