"""Clusters: test cases that are not independent of each other."""

from typing import Annotated

from pydantic import AfterValidator, Field

from rematch_contracts.base import Hash, Model

METADATA_PREFIX = "metadata."


def _validate_cluster_by(cluster_by: str) -> str:
    if not cluster_by.startswith(METADATA_PREFIX) or cluster_by == METADATA_PREFIX or not cluster_by.isprintable():
        raise ValueError("should be metadata.KEY, such as metadata.task_id")
    return cluster_by


ClusterBy = Annotated[str, Field(max_length=200), AfterValidator(_validate_cluster_by)]


class Clustering(Model):
    """How an Experiment's test cases are clustered."""

    cluster_by: str | None = None
    """None if test cases are clustered by their requests and inputs."""
    count: int
    ids: Hash | None = None
    """The content hash of a JSON list of cluster ids, in Dataset order. None if each test case is a separate
    cluster."""
