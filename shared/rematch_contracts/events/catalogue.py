"""Events of a workspace and its catalogue."""

from rematch_contracts.events.base import Event
from rematch_contracts.models.catalogue import CatalogueEntry, Dataset, Evaluator, MetricGroup, PipelineVersion


class WorkspaceCreated(Event):
    """The envelope's workspace was created."""

    description: str = ""


class CatalogueEvent(Event):
    entry: CatalogueEntry
    current: bool = True
    """True if it becomes the current version of its name."""
    for_all_projects: bool = False
    """True if the entry is shared, and also replaces the current version in every project that has this name."""


class PipelineVersionRegistered(CatalogueEvent):
    """A pipeline version was registered with its endpoint configuration."""

    entry: PipelineVersion


class DatasetSaved(CatalogueEvent):
    """A Dataset version was saved with its complete manifest."""

    entry: Dataset


class EvaluatorRegistered(CatalogueEvent):
    """An Evaluator version was registered."""

    entry: Evaluator


class MetricGroupSaved(CatalogueEvent):
    """A Metric Group version was saved."""

    entry: MetricGroup
