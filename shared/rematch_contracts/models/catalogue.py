"""The entries of a workspace's catalogue. Entries are immutable, and an Experiment pins those that it uses."""

from typing import ClassVar, Literal, NamedTuple

from pydantic import Field, TypeAdapter

from rematch_contracts.base import Hash, Model
from rematch_contracts.models.conversations import RecordingSource, ReplayMode, Span, UsageMetrics
from rematch_contracts.models.endpoints import Price, SecretReference
from rematch_contracts.models.evaluators import EvaluationScope
from rematch_contracts.models.snapshots import CodeSnapshot

SHARED_PROJECT = ""
"""The value of a command's `project` that selects the entries that belong to no project directory."""


class CatalogueEntry(Model):
    catalogue_kind: ClassVar[str]
    """Stored in the `kind` column of the catalogue tables, so its value must not change."""
    noun: ClassVar[str]

    name: str
    version: str
    description: str = ""
    project: str | None = None
    """The project directory that it belongs to. None if the whole workspace shares it."""


class PipelineVersion(CatalogueEntry):
    catalogue_kind = "PipelineVersion"
    noun = "pipeline"

    definition: Hash
    """The content hash of the `EndpointConfig`."""
    shape: Hash
    """The config hash, which covers every setting that can affect its answers."""
    lane: Hash
    """The concurrency key."""
    secret: SecretReference | None = None
    prices: dict[str, Price] = Field(default_factory=dict)
    snapshot: CodeSnapshot | None = None
    """The code of a Python version. Without it, the function runs from the files on disk."""
    origin: Hash | None = None
    """Separates the conversations of Python versions that have the same name. A project that adopts a version inherits
    it."""


class Dataset(CatalogueEntry):
    catalogue_kind = "Dataset"
    noun = "Dataset"

    chunks: list[Hash]
    """The manifest: content hashes of lists of `ManifestEntry`."""
    test_cases: int
    sequential: bool = False
    """If true, its replays run one at a time."""
    cluster_by: str | None = None
    """The default `cluster_by` for its Experiments."""


class Evaluator(CatalogueEntry):
    catalogue_kind = "Evaluator"
    noun = "Evaluator"

    kind: Literal["code", "judge"]
    definition: Hash
    """The content hash of the `EvaluatorDefinition`."""
    lane: Hash
    """The concurrency key."""
    per: EvaluationScope = "conversation"
    secret: SecretReference | None = None
    range: tuple[float, float] | None = None
    labels: list[str] | None = None
    score_incomplete: bool = False


class VersionedReference(Model):
    name: str
    version: str | None = None
    """Defaults to the current version."""
    project: str | None = None


class MetricGroup(CatalogueEntry):
    catalogue_kind = "MetricGroup"
    noun = "Metric Group"

    evaluators: list[VersionedReference]


class ManifestEntry(NamedTuple):
    """A test case's entry in a Dataset's manifest. It is stored as a JSON array, so the field order must not change."""

    id: str
    content: Hash
    tags: list[str]
    turns: int
    first_reply: int | None
    """The index of the first turn that has a recorded reply."""
    has_scripts: bool
    question: Hash
    session: Hash
    """The session key. It is unchanged when the test case is edited or its live session grows."""
    source: RecordingSource
    measures: tuple[UsageMetrics, UsageMetrics] | None
    """The usage metrics of the recording's first turn, and of the whole recording."""
    spans: list[Hash]
    """Content hashes of lists of `Span`."""
    deduplication_hash: Hash
    """The hash of its content without the id, which detects a copy under another id."""


MANIFEST_ADAPTER = TypeAdapter(list[ManifestEntry], config={"defer_build": True})
MANIFEST_ENTRY_ADAPTER = TypeAdapter(ManifestEntry, config={"defer_build": True})
SPANS_ADAPTER = TypeAdapter(list[Span], config={"defer_build": True})


def has_recorded_reply(first_reply: int | None, mode: ReplayMode) -> bool:
    """Return True if a turn that `mode` replays has a recorded reply. `first_reply` is as in `ManifestEntry`."""
    return first_reply == 0 if mode is ReplayMode.FIRST_USER_MESSAGE else first_reply is not None
