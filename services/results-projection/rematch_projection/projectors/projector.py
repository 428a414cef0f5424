"""Applies one workspace's events to the read tables, with batched writes in one transaction."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from rematch_analysis.score_pages import RESULTS_PER_PAGE, ScorePage, build_built_in_score
from rematch_contracts.base import Hash
from rematch_contracts.envelope import Envelope
from rematch_contracts.events import (
    CatalogueEvent,
    CommandAccepted,
    CommandRejected,
    ConversationErased,
    ConversationsImported,
    ConversationsRecorded,
    EndpointWaiting,
    ExperimentDeleted,
    ExperimentEvent,
    ExperimentStarted,
    LeftoversExpired,
    ScoresRecorded,
    ScoresRedacted,
    SessionsRecorded,
    SideChanged,
    SideEvent,
    UnclaimedWorkRecorded,
    WorkQueued,
    WorkspaceCreated,
)
from rematch_contracts.experiment_progress import ExperimentProgress
from rematch_contracts.models.catalogue import MANIFEST_ENTRY_ADAPTER, SHARED_PROJECT, Dataset, VersionedReference
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_contracts.models.experiments import Plan
from rematch_contracts.work import ReplayResult, Score
from rematch_projection.projectors.score_page_redaction import redact_score_pages
from rematch_projection.sql import SQL
from rematch_runtime.catalogue import sessions
from rematch_runtime.database.connections import Connection, transpose_rows
from rematch_runtime.store import content

_RESULT_TABLES = ("slots", "sheets", "notes")
_REPLAYS_PER_EVENT = 10_000
"""Exceeds the number of replays in any event, so that replay numbers follow the order of the log."""


class Projector:
    def __init__(self, db: Connection, workspace: str) -> None:
        self._db = db
        self._workspace = workspace
        self._experiments: dict[str, tuple[ExperimentProgress, datetime | None]] = {}
        self._conversation_rows: dict[tuple[str, str, int], tuple[object, ...]] = {}
        self._score_detail_rows: dict[tuple[str, str, int, str], tuple[object, ...]] = {}
        self._score_changes: defaultdict[tuple[str, str, str, int], list[tuple[int, Score | None]]] = defaultdict(list)
        self._replay_rows: list[tuple[str, int, bytes]] = []
        self.needs_summary_input = self.needs_interim_analysis = False
        self.completed_ids: list[str] = []
        """The ids of commands that have an outcome, and of Experiments that ended or were deleted."""

    async def apply_event(self, message: Envelope) -> None:
        db, workspace = self._db, self._workspace
        match event := message.data:
            case WorkspaceCreated():
                row = workspace, event.description.encode(), message.time
                await db.execute("insert into workspaces values ($1, $2, $3)", *row)
            case CommandAccepted() | CommandRejected():
                await db.execute("insert into outcomes values ($1, $2, $3)", workspace, event.command, message.encode())
                self.completed_ids.append(event.command)
            case LeftoversExpired(uploads=uploads):
                await db.execute("delete from outcomes where workspace = $1 and command = any($2)", workspace, uploads)
            case CatalogueEvent(entry=entry):
                entry_key = workspace, entry.catalogue_kind, entry.name, entry.version
                values = event.current, entry.to_canonical_json(), message.number, message.time
                await db.execute(
                    SQL["save_entry"], *entry_key, *values, entry.project or SHARED_PROJECT, event.for_all_projects
                )
            case EndpointWaiting():
                await db.execute(SQL["save_endpoint_wait"], workspace, event.lane, event.reason, event.until)
            case SessionsRecorded() | ConversationErased() if message.time:
                await sessions.apply_session_event(db, workspace, event, message.time)
            case ConversationsImported(pipeline=VersionedReference() as pipeline):
                await db.execute(SQL["save_replay_config"], event.source, pipeline.name, pipeline.version, event.mode)
                self._buffer_replays(message, (item.result for item in event.conversations))
            case UnclaimedWorkRecorded():
                self._buffer_replays(message, event.replays)
            case ExperimentStarted():
                experiment_row = event.experiment, workspace, event.plan.kind, message.number, message.time
                query = "insert into experiments values ($1, $2, $3, $4, $5, $5, false, $6)"
                await db.execute(query, *experiment_row, ExperimentProgress.from_event(event).to_canonical_json())
                await self._insert_dataset_cases(event.plan.ordered_dataset, event.plan.cluster_ids)
                await self._save_replay_configs(event.plan)
            case ExperimentDeleted():
                await self.flush()
                for table in _RESULT_TABLES:
                    await db.execute(f"delete from {table} where experiment = $1", event.experiment)
                await db.execute("delete from experiments where id = $1", event.experiment)
                self.completed_ids.append(event.experiment)
            case ExperimentEvent():
                await self._apply_experiment_event(event, message)

    async def _save_replay_configs(self, plan: Plan) -> None:
        for side in plan.sides.values():
            if side.pipeline:
                replay_config = side.source, side.pipeline.name, side.pipeline.version, plan.mode
                await self._db.execute(SQL["save_replay_config"], *replay_config)

    def _buffer_replays(self, message: Envelope, results: Iterable[ReplayResult]) -> None:
        first_number = (message.number or 0) * _REPLAYS_PER_EVENT
        self._replay_rows += (
            (result.id, number, result.to_canonical_json()) for number, result in enumerate(results, first_number)
        )

    async def _insert_dataset_cases(self, dataset: Dataset, cluster_ids: Hash | None = None) -> None:
        if await self._db.fetchval(
            "select true from dataset_cases where dataset = $1 and position = 0", dataset.version
        ):
            return
        async for cases in content.iter_manifests_with_execution_indexes(
            self._db, self._workspace, dataset.chunks, cluster_ids
        ):
            rows = (
                (
                    dataset.version,
                    position,
                    execution_index,
                    case.id,
                    case.tags,
                    case.source.pipeline,
                    case.source.version,
                    case.source.origin,
                    case.first_reply,
                    MANIFEST_ENTRY_ADAPTER.dump_json(case, exclude_defaults=True),
                )
                for position, execution_index, case in cases
            )
            await self._db.copy_records_to_table("dataset_cases", records=rows)

    async def _apply_experiment_event(self, event: ExperimentEvent, message: Envelope) -> None:
        if event.experiment in self._experiments:
            progress = self._experiments[event.experiment][0]
        else:
            progress_json = await self._db.fetchval("select progress from experiments where id = $1", event.experiment)
            progress = ExperimentProgress.model_validate_json(progress_json)
        self._experiments[event.experiment] = progress, message.time
        progress.apply(event)
        match event:
            case ConversationsRecorded():
                pipeline = progress.plan.sides[event.role].pipeline
                for item in event.conversations:
                    ending = None if item.result.error else item.result.ending
                    self._conversation_rows[event.experiment, event.role, item.slot] = (
                        item.reused,
                        item.result.id,
                        ending,
                    )
                    self._buffer_score(
                        event,
                        BUILT_IN,
                        item.slot,
                        build_built_in_score(item.result, pipeline.prices if pipeline else {}),
                    )
                self._buffer_replays(message, (item.result for item in event.conversations if not item.reused))
            case SideChanged():
                await self.flush()
                await self._save_replay_configs(progress.plan)
                for table in _RESULT_TABLES:
                    query = f"delete from {table} where experiment = $1 and role = $2"
                    await self._db.execute(query, event.experiment, event.role)
            case WorkQueued():
                await self.flush()
                await self._clear_queued_results(event)
            case ScoresRedacted():
                await self.flush()
                await redact_score_pages(self._db, event)
            case ScoresRecorded():
                for scored in event.results:
                    for version, score in scored.scores.items():
                        self._buffer_score(event, version, scored.slot, score)
                        if score.notes or score.error:
                            self._score_detail_rows[event.experiment, event.role, scored.slot, version] = (
                                score.failed,
                                score.notes,
                            )

    async def _clear_queued_results(self, event: WorkQueued) -> None:
        """Mark the results that `event` queues again as not scored, so that their previous values are not shown."""
        for result_index in (result_index for item in event.replays for result_index in item.slots):
            self._buffer_score(event, BUILT_IN, result_index, None)
        if queued_scores := [(item.slot, version) for item in event.scores for version in item.evaluators]:
            await self._db.execute(
                SQL["delete_score_details"], event.experiment, event.role, *transpose_rows(queued_scores)
            )
        for result_index, version in queued_scores:
            self._buffer_score(event, version, result_index, None)

    def _buffer_score(self, side: SideEvent, evaluator: str, result_index: int, score: Score | None) -> None:
        page, index = divmod(result_index, RESULTS_PER_PAGE)
        self._score_changes[side.experiment, side.role, evaluator, page].append((index, score))

    async def flush(self) -> None:
        """Write the buffered changes, and clear the buffers."""
        db = self._db
        if self._conversation_rows:
            await db.execute(
                SQL["save_conversation_results"],
                *transpose_rows((*key, *row) for key, row in self._conversation_rows.items()),
            )
        if self._replay_rows:
            await db.execute(SQL["save_replays"], self._workspace, *transpose_rows(self._replay_rows))
        if self._score_detail_rows:
            await db.execute(
                SQL["save_score_details"], *transpose_rows((*key, *row) for key, row in self._score_detail_rows.items())
            )
        if self._score_changes:
            await self._save_score_pages()
        for progress, updated_at in self._experiments.values():
            has_ended, summary = progress.is_idle, progress.summary
            query = "update experiments set progress = $2, ended = $3, updated_at = $4 where id = $1"
            await db.execute(query, progress.id, progress.to_canonical_json(), has_ended, updated_at)
            self.needs_summary_input |= bool(summary and not summary.brief)
            self.needs_interim_analysis |= progress.can_stop_early
            if has_ended:
                self.completed_ids.append(progress.id)
        for buffer in (
            self._conversation_rows,
            self._replay_rows,
            self._score_detail_rows,
            self._score_changes,
            self._experiments,
        ):
            buffer.clear()

    async def _save_score_pages(self) -> None:
        pages = {(experiment, role, page) for experiment, role, _, page in self._score_changes}
        stored_pages = {
            row[:4]: row["cells"] for row in await self._db.fetch(SQL["list_score_pages"], *transpose_rows(pages))
        }
        rows = []
        for page_key, changes in self._score_changes.items():
            score_page = (
                ScorePage.decode(content.decompress(stored_pages[page_key]))
                if page_key in stored_pages
                else ScorePage()
            )
            for index, score in changes:
                score_page.put(index, score)
            rows.append((*page_key, content.compress(score_page.encode())))
        await self._db.execute(SQL["save_score_pages"], *transpose_rows(rows))
