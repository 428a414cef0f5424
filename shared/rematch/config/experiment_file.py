"""The models of the experiment file."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator, ValidationError, model_validator

from rematch.config.yaml_file import read_model
from rematch.errors import RematchError
from rematch_contracts.base import OTHER, TEXT, TEXT_OR_OTHER, Description, Model, Name, format_validation_errors
from rematch_contracts.commands import Budget, Gates, RegisterEvaluator, Repetitions
from rematch_contracts.models.clusters import ClusterBy
from rematch_contracts.models.conversations import ReplayMode
from rematch_contracts.models.endpoint_config import OptionalEndpointConfig
from rematch_contracts.models.endpoints import SecretName
from rematch_contracts.models.evaluators import CodeScale, EvaluationScope, Judge
from rematch_contracts.models.imports import ImportOptions


def _validate_function_reference(raw_value: Any) -> Any:
    if callable(raw_value):
        return raw_value
    file, _, function_name = str(raw_value).rpartition(":")
    if not (isinstance(raw_value, str) and file.endswith(".py") and function_name.isidentifier()):
        raise ValueError("should name a file and a function, as metrics.py:correct")
    return raw_value


# The Python API also accepts the function itself.
FunctionReference = Annotated[
    str | Callable[..., Any],
    PlainValidator(_validate_function_reference, json_schema_input_type=str),
    PlainSerializer(lambda raw_value: raw_value if isinstance(raw_value, str) else "function", when_used="json"),
]


class Side(OptionalEndpointConfig):
    """A side without a provider refers to a version that is registered already."""

    pipeline: Name
    """Any name for the application. Its versions are listed under it."""
    version: Name | None = None
    """A name under which its conversations are reused. Without it or `git`, every run is a new version."""
    git: Name | None = None
    """A branch, tag or commit to run the `python` function from. Its version is the commit."""
    shared_files: list[str] | None = Field(default=None, exclude_if=lambda value: value is None)
    """Paths or globs that the `python` function may share with other versions: state, caches and ignored data."""
    description: Description = ""

    @model_validator(mode="after")
    def _check_git(self) -> Self:
        if self.git and not self.python:
            raise ValueError("git needs python: only a function can run from a commit")
        if self.shared_files is not None and not self.python:
            raise ValueError("shared_files needs python: only a function's files are tracked")
        if self.git and self.version:
            raise ValueError("has both git and version: the version of a side with git is its commit")
        return self


class Metric(CodeScale, OptionalEndpointConfig):
    """Has `code`, `judge`, or `use` for a ready-made one, whose options are keys beside it."""

    name: Name
    """With `use`, it defaults to the value of `use`."""
    code: FunctionReference | None = None
    """A file and a function in it, as `metrics.py:correct`."""
    judge: Judge | None = None
    use: str | None = None
    """The name of a ready-made Evaluator."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for `code`, or the options of `use`."""
    per: EvaluationScope = "conversation"
    """`turn` scores the conversation up to each of its replies, and aggregates those scores."""
    timeout: float | None = Field(default=None, gt=0, le=3600)
    """Seconds that `code` may take for one conversation."""
    env: list[SecretName] = Field(default_factory=list)
    """The caller's environment variables that `code` receives."""
    score_incomplete: bool | None = Field(default=None, exclude_if=lambda value: value is None)
    """Scores diverged conversations, which are otherwise missing results. By default true only for `tool_calls`."""

    @model_validator(mode="before")
    @classmethod
    def _collect_options(cls, raw_value: Any) -> Any:
        if not isinstance(raw_value, dict) or "use" not in raw_value:
            return raw_value
        fields = {name: value for name, value in raw_value.items() if name in cls.model_fields}
        options = {name: value for name, value in raw_value.items() if name not in fields}
        return {"name": raw_value["use"], "options": options} | fields

    def to_command(self) -> RegisterEvaluator:
        """Return the registration of a metric without `code`. The files of `code` must be read first."""
        return RegisterEvaluator(**{name: value for name, value in self if name not in ("timeout", "env")})

    @model_validator(mode="after")
    def _check_evaluator_type(self) -> Self:
        if self.code and (self.judge or self.use or self.list_providers()):
            raise ValueError("needs one of code, judge and use")
        self.check_scale(has_code=bool(self.code))
        if not self.code:
            if self.timeout or self.env:
                raise ValueError("timeout and env belong beside code")
            try:
                self.to_command()
            except ValidationError as error:
                raise ValueError(format_validation_errors(error.errors())) from None
        return self


def _check_unique_names(metrics: list[Metric]) -> list[Metric]:
    names = [metric.name for metric in metrics]
    if duplicate_names := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two metrics have the name {duplicate_names[0]!r}")
    return metrics


DatasetReference = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00-\x1f]*$")]
Baseline = Annotated[Annotated[Literal["recorded"], TEXT] | Annotated[Side, OTHER], TEXT_OR_OTHER]
Metrics = Annotated[
    Annotated[Name, TEXT] | Annotated[list[Metric], Field(max_length=100), AfterValidator(_check_unique_names), OTHER],
    TEXT_OR_OTHER,
]


class MetricsFile(Model):
    """An experiment file with only the fields that session scoring or a rescore requires."""

    name: Name
    """The name of the Experiment and of its Metric Group."""
    dataset: DatasetReference | None = None
    """A file, which is stored under its name without the extension, or the name of a stored Dataset."""
    sequential: bool = False
    """None of the Dataset's replays overlap."""
    reading: ImportOptions | None = Field(default=None, alias="import")
    """Options for parsing the Dataset file."""
    candidate: Side | None = None
    baseline: Baseline = "recorded"
    replay: ReplayMode = ReplayMode.FIRST_USER_MESSAGE
    """Which requests are sent. If it is omitted and most recordings have more turns, no gate passes."""
    repetitions: Repetitions = 1
    metrics: Metrics = Field(default_factory=list)
    """Evaluators, or the name of a stored Metric Group."""
    gates: Gates = Field(default_factory=list)
    stop_early: bool = False
    """Stop once every gate's outcome is decided."""
    cluster_by: ClusterBy | None = None
    """As `metadata.task_id`: test cases with the same value are one cluster. By default, those with the same task id
    in an imported format, or else with the same requests and inputs."""
    max_cost: Budget | None = None
    allow_identical: bool = False
    """Permits two sides with the same settings and code, to measure noise."""

    @property
    def explicit_mode(self) -> ReplayMode | None:
        """Return `replay`, or None if it was left at its default."""
        return self.replay if "replay" in self.model_fields_set else None


class PartialFile(MetricsFile):
    """An experiment file with only the fields that a replay or a trial requires."""

    dataset: DatasetReference
    candidate: Side


class ExperimentFile(PartialFile):
    """A Candidate against a Baseline, on one Dataset."""

    baseline: Baseline
    """`recorded` selects the Dataset's recorded conversations."""
    metrics: Metrics


FileT = TypeVar("FileT", bound=MetricsFile)


def read_file(path: Path, file_type: type[FileT], max_cost: float | None = None) -> FileT:
    """`max_cost`, unless it is None, overrides the file's."""
    file = read_model(path, file_type)
    if max_cost is not None:
        file.max_cost = max_cost
    return file


def set_git_refs(file: ExperimentFile, base: str | None, head: str | None) -> None:
    """Run the Python Baseline from `base` and the Python Candidate from `head`, overriding their versions."""
    changed_side_count = 0
    for role, option, ref in (("baseline", "base", base), ("candidate", "head", head)):
        side = getattr(file, role)
        if ref is None:
            continue
        if not ref.strip():  # Typically an unset shell variable.
            raise RematchError(f"{option} is empty. Name a branch, a tag or a commit.")
        if isinstance(side, Side) and side.python:
            setattr(file, role, Side.model_validate(dict(side) | {"git": ref, "version": None}))
            changed_side_count += 1
        else:
            print(f"{option} {ref!r} is not used, since the {role.title()} is not a Python function.", file=sys.stderr)
    if changed_side_count == 2:  # A pull request that changes no code is valid input.
        file.allow_identical = True
