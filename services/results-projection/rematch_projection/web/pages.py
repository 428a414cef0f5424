"""A route for each page.

A run's status is read before its results: a page that says it has ended stops updating, so it must be complete.
"""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from rematch_contracts import ready_made
from rematch_contracts.base import Name, ProjectDirectory, Slug
from rematch_contracts.envelope import DEFAULT_WORKSPACE
from rematch_contracts.events import CommandResult
from rematch_contracts.http.views import EntryView, ExperimentView
from rematch_contracts.models.catalogue import (
    SHARED_PROJECT,
    CatalogueEntry,
    Dataset,
    Evaluator,
    MetricGroup,
    PipelineVersion,
)
from rematch_contracts.models.experiments import ExperimentKind, Role
from rematch_contracts.models.imports import ImportResult
from rematch_projection.api import catalogue, experiments, replays, sessions
from rematch_projection.api.bodies import StrictRoute
from rematch_projection.api.context import Context, ContextDependency, Workspace
from rematch_projection.api.grants import GrantDependency
from rematch_projection.api.paging import Cursor, EventCursor
from rematch_projection.errors import ApiError
from rematch_projection.web.rendering import render_page
from rematch_reporting import summaries

root_router = APIRouter(include_in_schema=False)
router = APIRouter(prefix="/w/{workspace}", include_in_schema=False, route_class=StrictRoute)

IndexParameter = Annotated[int, Query(ge=0, lt=2**31)]

_PAGE_SIZE = 50


@root_router.get("/")
async def redirect_to_experiments(grant: GrantDependency) -> RedirectResponse:
    return RedirectResponse(f"/w/{grant.workspace or DEFAULT_WORKSPACE}/experiments", 303)


async def _load_entries(context: Context, workspace: str, entry_type: type[CatalogueEntry]) -> list[EntryView]:
    """Return all versions of pipelines, and only the current version of other entry types."""
    entry_page = await catalogue.load_entry_page(
        context, workspace, entry_type, None, 500, None, only_current=entry_type is not PipelineVersion
    )
    return entry_page.items


async def _load_form_choices(context: Context, workspace: str) -> dict[str, Any]:
    entry_types: dict[str, type[CatalogueEntry]] = {
        "versions": PipelineVersion,
        "datasets": Dataset,
        "evaluators": Evaluator,
        "groups": MetricGroup,
    }
    return {name: await _load_entries(context, workspace, entry_type) for name, entry_type in entry_types.items()}


@router.get("/workspaces")
async def show_workspaces(
    request: Request, workspace: Workspace, context: ContextDependency, grant: GrantDependency
) -> HTMLResponse:
    return render_page(request, "workspaces", page=await catalogue.list_workspaces(context, grant, 500), grant=grant)


@router.get("/experiments")
async def show_experiments(
    request: Request, workspace: Workspace, context: ContextDependency, cursor: EventCursor = None
) -> HTMLResponse:
    return render_page(
        request,
        "experiments",
        page=await experiments.list_experiments(workspace, context, "experiment", _PAGE_SIZE, cursor),
    )


@router.get("/new")
async def show_experiment_form(request: Request, workspace: Workspace, context: ContextDependency) -> HTMLResponse:
    return render_page(request, "new", **await _load_form_choices(context, workspace))


@router.post("/account")
async def show_command_preview(request: Request, workspace: Workspace, command_result: CommandResult) -> HTMLResponse:
    """Render a command's preview with the same text as the command line."""
    return render_page(request, "account", summary_text=summaries.format_command_result(command_result), examples=[])


@router.post("/account/upload")
async def show_upload_preview(request: Request, workspace: Workspace, import_result: ImportResult) -> HTMLResponse:
    return render_page(
        request,
        "account",
        summary_text=summaries.format_import_summary(import_result, with_examples=False),
        examples=import_result.examples,
    )


@router.get("/experiments/{experiment}")
async def show_experiment(
    request: Request, workspace: Workspace, experiment: Slug, context: ContextDependency
) -> HTMLResponse:
    view = await experiments.get_experiment(workspace, experiment, context)
    if view.kind == "run":
        scorecards = await sessions.get_scorecards(workspace, experiment, context)
        return render_page(
            request,
            "run",
            run=scorecards.run,
            cards=scorecards.metrics,
            runs=await sessions.get_runs(workspace, view.name, context, view.project),
        )
    if view.kind == "trial":
        rows = await experiments.list_case_results(workspace, experiment, experiments.CaseQuery(), context)
        case_details = [await experiments.get_case_result(workspace, experiment, row.id, context) for row in rows.items]
        return render_page(request, "trial", run=view, case_details=case_details)
    if view.baseline is None:
        return await show_scoring_grid(request, workspace, experiment, "candidate", context)
    summary = None
    with suppress(ApiError):  # No summary was requested.
        summary = await experiments.get_summary(workspace, experiment, context)
    results = await experiments.get_results(workspace, experiment, context)
    return render_page(
        request,
        "experiment",
        run=results,
        summary=summary,
        versions=await _load_entries(context, workspace, PipelineVersion),
    )


@router.get("/experiments/{experiment}/test-cases")
async def show_cases(
    request: Request,
    workspace: Workspace,
    experiment: Slug,
    query: Annotated[experiments.CaseQuery, Query()],
    context: ContextDependency,
) -> HTMLResponse:
    query.limit = 25
    run = await experiments.get_experiment(workspace, experiment, context)
    case_page = await experiments.list_case_results(workspace, experiment, query, context)
    return render_page(request, "cases", run=run, page=case_page)


@router.get("/experiments/{experiment}/test-cases/{case:path}")
async def show_case(
    request: Request,
    workspace: Workspace,
    experiment: Slug,
    case: Name,
    context: ContextDependency,
    turn: IndexParameter = 0,
    repetition: IndexParameter = 0,
) -> HTMLResponse:
    case_detail = await experiments.get_case_result(workspace, experiment, case, context)
    run = await experiments.get_experiment(workspace, experiment, context)
    return render_page(request, "case", run=run, case=case_detail, start=turn, repetition=repetition)


@router.get("/experiments/{experiment}/grids/{role}")
async def show_scoring_grid(
    request: Request,
    workspace: Workspace,
    experiment: Slug,
    role: Role,
    context: ContextDependency,
    pipeline: Name | None = None,
    cursor: Cursor = None,
) -> HTMLResponse:
    run = await experiments.get_experiment(workspace, experiment, context)
    scoring_grid = await experiments.get_scoring_grid(workspace, experiment, role, context, pipeline, 20, cursor)
    return render_page(request, "grid", run=run, role=role, grid=scoring_grid)


@router.get("/replays")
async def show_replays(
    request: Request, workspace: Workspace, context: ContextDependency, cursor: EventCursor = None
) -> HTMLResponse:
    replay_page = await replays.list_replays(workspace, context, None, None, _PAGE_SIZE, cursor)
    return render_page(
        request,
        "replays",
        page=replay_page,
        suites=await _load_recent_runs(context, workspace, "suite"),
        **await _load_form_choices(context, workspace),
    )


async def _load_recent_runs(context: Context, workspace: str, kind: ExperimentKind) -> list[ExperimentView]:
    return (await experiments.list_experiments(workspace, context, kind, 20)).items


@router.get("/replays/{replay}")
async def show_replay(
    request: Request, workspace: Workspace, replay: Slug, context: ContextDependency, turn: IndexParameter = 0
) -> HTMLResponse:
    return render_page(request, "replay", replay=await replays.get_replay(workspace, replay, context), start=turn)


@router.get("/sessions")
async def show_sessions(
    request: Request, workspace: Workspace, query: Annotated[sessions.SessionQuery, Query()], context: ContextDependency
) -> HTMLResponse:
    session_page = await sessions.search_sessions(context, workspace, query, timeout_seconds=0.15)
    return render_page(
        request,
        "sessions",
        page=session_page,
        runs=await _load_recent_runs(context, workspace, "run"),
        **await _load_form_choices(context, workspace),
    )


@router.get("/sessions/{key}")
async def show_session(
    request: Request, workspace: Workspace, key: Slug, context: ContextDependency, turn: IndexParameter = 0
) -> HTMLResponse:
    return render_page(request, "session", session=await sessions.get_session(workspace, key, context), start=turn)


@router.get("/datasets/{name:path}")
async def show_dataset(
    request: Request,
    workspace: Workspace,
    name: Name,
    context: ContextDependency,
    cursor: Cursor = None,
    project: ProjectDirectory | None = None,
) -> HTMLResponse:
    async with context.service.pool.acquire() as db:
        project = (await catalogue.load_current_dataset(db, workspace, name, project)).project or SHARED_PROJECT
    case_page = await catalogue.list_test_cases(workspace, name, context, 25, cursor, project)
    return render_page(
        request,
        "dataset",
        name=name,
        project=project,
        page=case_page,
        versions=await _load_entries(context, workspace, PipelineVersion),
    )


@router.get("/datasets")
@router.get("/metrics")
@router.get("/pipelines")
async def show_catalogue(request: Request, workspace: Workspace, context: ContextDependency) -> HTMLResponse:
    template = request.scope["path"].rpartition("/")[2]
    return render_page(
        request, template, ready_made=ready_made.list_names(), **await _load_form_choices(context, workspace)
    )
