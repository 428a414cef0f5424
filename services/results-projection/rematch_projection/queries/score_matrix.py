"""Decodes an Experiment's score pages into Metrics."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Self

import numpy as np
import orjson
from numpy.typing import NDArray

from rematch_analysis.gates.ranges import infer_bool_range
from rematch_analysis.metrics import Metric
from rematch_analysis.score_pages import Column, ScorePage, ScoreStatus, build_column
from rematch_analysis.statistics.paired_tests import Values
from rematch_analysis.statistics.waves import CallTiming, assign_waves
from rematch_contracts import ready_made
from rematch_contracts.base import Hash
from rematch_contracts.experiment_progress import ExperimentProgress
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_contracts.models.experiments import ROLES, Plan, Role
from rematch_projection.queries.endings import Endings
from rematch_projection.queries.measurement_times import is_measured_apart
from rematch_runtime.catalogue.clusters import assign_clusters
from rematch_runtime.database.connections import Connection
from rematch_runtime.store import content


class ScoreMatrix:
    """All scores of an Experiment. Columns are decoded one Metric at a time, to bound memory use."""

    def __init__(
        self,
        progress: ExperimentProgress,
        compressed_pages: dict[tuple[str, str], list[tuple[int, bytes]]],
        cluster_ids: NDArray[np.intp] | None,
        endings: Endings,
    ) -> None:
        self.cluster_ids = cluster_ids
        self._progress = progress
        self._compressed_pages = compressed_pages
        self._endings = endings

    @classmethod
    async def load(cls, db: Connection, progress: ExperimentProgress) -> Self:
        compressed_pages = defaultdict(list)
        query = "select role, evaluator, page, cells from sheets where experiment = $1"
        for role, evaluator, page, cells in await db.fetch(query, progress.id):
            compressed_pages[role, evaluator].append((page, cells))
        cluster_ids = await _load_cluster_ids(db, progress.id, progress.plan)
        return cls(progress, compressed_pages, cluster_ids, await Endings.load(db, progress))

    def iter_metrics(self, *, exclude_capped: bool = False) -> Iterator[tuple[Hash, Metric]]:
        """Yield each Metric with its Evaluator's version: user-defined Metrics first, then the built-ins."""
        built_in_pages = self._decode_pages(BUILT_IN)
        replay_outcomes = self._build_columns(built_in_pages, "replay_failed", {})
        failed_replays = {
            role: (column.cells == ScoreStatus.NUMBER) & (column.values == 1)
            for role, column in replay_outcomes.items()
        }
        erased_replays = {role: column.cells == ScoreStatus.ERASED for role, column in replay_outcomes.items()}
        evaluators = [
            (
                evaluator.name,
                evaluator.version,
                evaluator.range or ready_made.get_range(evaluator.lane),
                bool(evaluator.labels),
            )
            for evaluator in self._progress.plan.evaluators
        ]
        for name, version, value_range, has_declared_labels in [*evaluators, (BUILT_IN, BUILT_IN, None, False)]:
            if version == BUILT_IN:
                score_pages, metric_keys = built_in_pages, self._endings.list_built_in_keys()
            else:
                score_pages, metric_keys = self._decode_pages(version), self._progress.keys.get(version) or ["value"]
            all_pages = [score_page for pages in score_pages.values() for _, score_page in pages]
            for metric_key in metric_keys:
                labels: dict[str, int] = {}
                columns = self._build_columns(score_pages, metric_key, labels)
                for role, column in columns.items():  # No score will arrive, so early stopping must not wait for one.
                    column.cells[erased_replays[role]] = ScoreStatus.ERASED
                full_name = name if metric_keys == ["value"] else f"{name} · {metric_key}"
                metric = Metric(
                    name, metric_key, full_name, columns, list(labels), failed_replays, value_range, has_declared_labels
                )
                metric.range = value_range or infer_bool_range(metric, all_pages)
                metric.cluster_ids = self.cluster_ids
                if (version, metric_key) == (BUILT_IN, "duration"):
                    self._set_timing(metric, built_in_pages)
                yield version, self._endings.mask_incomplete_results(version, metric, exclude_capped=exclude_capped)

    def round_down_to_cluster(self, count: int) -> int:
        """Return the largest prefix of `count` test cases that has only whole clusters, or `count` if it is empty."""
        if self.cluster_ids is None or self._progress.plan.cluster_ids is None or count >= len(self.cluster_ids):
            return count
        return int(np.searchsorted(self.cluster_ids, self.cluster_ids[count])) or count

    def _set_timing(self, duration: Metric, built_in_pages: dict[Role, list[tuple[int, ScorePage]]]) -> None:
        """Set `timing` and `is_measured_apart` on `duration`, from the built-in columns that are not Metrics."""

        def build_values(metric_key: str) -> dict[Role, Values]:
            columns = self._build_columns(built_in_pages, metric_key, {})
            return {
                role: np.where(column.cells == ScoreStatus.NUMBER, column.values, 0) for role, column in columns.items()
            }

        starts, ends = build_values("started_at"), build_values("finished_at")
        stalls = build_values("stall_seconds")
        duration.timing = CallTiming(
            wave_ids=np.column_stack([assign_waves(starts[role], ends[role]) for role in ROLES]),
            stall_seconds=np.column_stack([stalls[role].mean(axis=1) for role in ROLES]),
        )
        duration.is_measured_apart = is_measured_apart(self._progress, starts)

    def _decode_pages(self, version: Hash) -> dict[Role, list[tuple[int, ScorePage]]]:
        return {
            role: [
                (page, ScorePage.decode(content.decompress(cells)))
                for page, cells in self._compressed_pages[role, version]
            ]
            for role in ROLES
        }

    def _build_columns(
        self, score_pages: dict[Role, list[tuple[int, ScorePage]]], metric_key: str, labels: dict[str, int]
    ) -> dict[Role, Column]:
        """A run with one side has an empty Baseline."""
        plan = self._progress.plan
        return {
            role: build_column(
                score_pages[role],
                metric_key,
                (plan.dataset.test_cases, plan.sides[role].repetitions if role in plan.sides else 1),
                labels,
            )
            for role in ROLES
        }


async def _load_cluster_ids(db: Connection, experiment: str, plan: Plan) -> NDArray[np.intp] | None:
    """Return cluster ids by execution index; None if each test case is a cluster or there is no Baseline."""
    if plan.kind != "experiment" or (plan.clustering and plan.clustering.ids is None):
        return None
    workspace = await db.fetchval("select workspace from experiments where id = $1", experiment)
    if content_hash := plan.cluster_ids:
        return np.sort(
            np.array(orjson.loads((await content.load_content(db, workspace, [content_hash]))[content_hash]), np.intp)
        )
    # Version 0.1 pinned no clusters, and shuffled test cases without them.
    clusters = await assign_clusters(db, workspace, plan.dataset, plan.mode)
    if clusters.cluster_count == plan.dataset.test_cases:
        return None
    return np.array(clusters.ids, np.intp)[np.argsort(clusters.shuffle_keys, kind="stable")]
