"""Routes that export files: Datasets, conversations, results and bundles."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query
from fastapi.responses import FileResponse
from pydantic_core import from_json, to_json
from starlette.background import BackgroundTask

from rematch_contracts.base import Name, ProjectDirectory, Slug
from rematch_contracts.http.views import CaseMetric
from rematch_contracts.models.conversations import RecordingSource, TestCase
from rematch_contracts.models.experiments import Role
from rematch_contracts.models.sessions import SessionFilter
from rematch_importers import bundles as bundle_files
from rematch_importers import exporters
from rematch_importers.errors import InvalidFileError
from rematch_projection.api.catalogue import load_current_dataset
from rematch_projection.api.context import ContextDependency, Workspace
from rematch_projection.api.experiments import open_experiment_snapshot
from rematch_projection.api.paging import MAX_EVENT_CURSOR
from rematch_projection.errors import ApiError, build_not_found_error
from rematch_projection.queries import bundles, cases, replays
from rematch_projection.queries.score_matrix import ScoreMatrix
from rematch_projection.sql import SQL
from rematch_reporting import formatting
from rematch_runtime.catalogue import sessions
from rematch_runtime.database.connections import open_transaction
from rematch_runtime.messaging.outbox import iter_batches
from rematch_runtime.store import content


async def _limit_concurrent_exports(context: ContextDependency) -> AsyncIterator[None]:
    async with context.export_semaphore:
        yield


router = APIRouter(
    prefix="/workspaces/{workspace}/exports",
    tags=["exports"],
    default_response_class=FileResponse,
    dependencies=[Depends(_limit_concurrent_exports, scope="function")],
)

Format = Literal["jsonl", "csv", "xlsx"]


async def _build_file_response(
    filename: str, lines: AsyncIterator[bytes], write_file: Callable[[Iterable[bytes], Path], None]
) -> FileResponse:
    """Spool `lines` to disk, convert them with `write_file` in a thread, and return the file.

    Memory use is constant, and the writer does not block the event loop.
    """
    output_directory = Path(tempfile.mkdtemp(prefix="rematch-"))
    try:
        with tempfile.TemporaryFile() as spool:
            async for line in lines:
                spool.write(line + b"\n")
            spool.seek(0)
            await asyncio.to_thread(write_file, spool, output_directory / filename)
    except BaseException as error:
        shutil.rmtree(output_directory)
        if isinstance(error, InvalidFileError):
            raise ApiError(422, "too_large", str(error).replace(f"{output_directory}/", "")) from None
        raise
    return FileResponse(
        output_directory / filename, filename=filename, background=BackgroundTask(shutil.rmtree, output_directory)
    )


async def _export_test_cases(name: str, format: Format, test_cases: AsyncIterator[TestCase]) -> FileResponse:
    lines = (case.model_dump_json(exclude_defaults=True).encode() async for case in test_cases)
    return await _build_file_response(
        f"{name}.{format}",
        lines,
        lambda spool, path: exporters.write_test_cases(map(TestCase.model_validate_json, spool), path, format),
    )


@router.get("/dataset")
async def export_dataset(
    workspace: Workspace,
    name: Name,
    context: ContextDependency,
    format: Format = "jsonl",
    project: ProjectDirectory | None = None,
) -> FileResponse:
    """Exports the Dataset's current version as a file."""
    async with open_transaction(context.service.pool, snapshot=True) as db:
        dataset = await load_current_dataset(db, workspace, name, project)
        test_cases = (
            case
            async for chunk in content.iter_manifests(db, workspace, dataset.chunks)
            for page in iter_batches(chunk, 200)
            for case in await cases.load_cases(db, workspace, page, with_spans=True)
        )
        return await _export_test_cases("dataset", format, test_cases)


class SessionExport(SessionFilter):
    format: Format = "jsonl"


@router.get("/sessions")
async def export_sessions(
    workspace: Workspace, query: Annotated[SessionExport, Query()], context: ContextDependency
) -> FileResponse:
    """Exports the selected sessions as a file of test cases."""
    async with open_transaction(context.service.pool, snapshot=True) as db:
        test_cases = (
            case
            async for page, _ in sessions.iter_session_pages(db, workspace, query)
            for case in await cases.load_cases(db, workspace, [session.entry for session in page], with_spans=True)
        )
        return await _export_test_cases("sessions", query.format, test_cases)


@router.get("/replays")
async def export_replays(
    workspace: Workspace,
    context: ContextDependency,
    pipeline: Name | None = None,
    version: Name | None = None,
    format: Format = "jsonl",
) -> FileResponse:
    """Exports the replays that neither failed nor diverged as a file of test cases."""

    async def iter_test_cases() -> AsyncIterator[TestCase]:
        cursor = MAX_EVENT_CURSOR
        async with context.service.pool.acquire() as db:
            while rows := await db.fetch(SQL["list_replays"], workspace, cursor, pipeline, version, 200):
                cursor = rows[-1]["number"]
                for replay in (await replays.load_replays_by_id(db, workspace, [row["id"] for row in rows])).values():
                    # A test case has no ending, so a diverged replay would be imported and scored as complete.
                    if replay.transcript and not replay.error and replay.facts.ending != "diverged":
                        source = RecordingSource(
                            pipeline=replay.pipeline, version=replay.version, started_at=replay.facts.finished_at
                        )
                        case = replay.transcript.as_test_case(replay.id, source)
                        yield case.model_copy(update={"metadata": {"test_case": replay.test_case}})

    return await _export_test_cases("replays", format, iter_test_cases())


@router.get("/results")
async def export_results(
    workspace: Workspace, experiment: Slug, context: ContextDependency, format: Format = "jsonl"
) -> FileResponse:
    """Exports a row for each test case, with each side's value and the change for each Metric."""
    async with open_experiment_snapshot(context, workspace, experiment) as (db, progress, view):
        metrics = [metric for _, metric in (await ScoreMatrix.load(db, progress)).iter_metrics()]
        column_names = ["candidate", "baseline", "change"] if view.baseline else ["candidate"]
        headings = [
            "id",
            "tags",
            *(f"{metric.name} ({column_name})" for metric in metrics for column_name in column_names),
        ]
        lines = (
            to_json(
                [
                    row.id,
                    ", ".join(row.tags),
                    *(cell for metric in row.metrics for cell in _build_metric_cells(metric)[: len(column_names)]),
                ]
            )
            async for rows in cases.iter_case_batches(db, progress.plan.ordered_dataset)
            for row in (cases.build_case_row(case_row, metrics) for case_row in rows)
        )
        return await _build_file_response(
            f"results.{format}",
            lines,
            lambda spool, path: exporters.write_rows(headings, map(from_json, spool), path, format),
        )


def _build_metric_cells(metric: CaseMetric) -> list[object]:
    sides = metric.candidate, metric.baseline
    return [*(formatting.format_case_value(side, None) if side.labels else side.mean for side in sides), metric.change]


@router.get("/bundle")
async def export_bundle(
    workspace: Workspace, experiment: Slug, context: ContextDependency, role: Role | None = None
) -> FileResponse:
    """Exports the Experiment's conversations and scores, for `rematch unbundle` on another stack."""
    async with open_experiment_snapshot(context, workspace, experiment) as (db, progress, _):
        if role and role not in progress.sides:
            raise build_not_found_error("side", role)
        lines = (
            bundle_files.encode_bundle_line(command)
            for side in ([role] if role else progress.sides)
            async for command in bundles.iter_bundle_commands(db, workspace, progress, side)
        )
        return await _build_file_response("bundle.jsonl.gz", lines, bundle_files.write_bundle)
