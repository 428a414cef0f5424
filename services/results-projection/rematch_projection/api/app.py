"""Assembles the API and the pages."""

import warnings
from importlib.metadata import version
from typing import Any

import asyncpg
from fastapi import APIRouter, Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from pydantic.warnings import UnsupportedFieldAttributeWarning
from starlette.exceptions import HTTPException

from rematch_contracts.envelope import DEFAULT_WORKSPACE
from rematch_contracts.http import views
from rematch_projection.api import admin, catalogue, commands, experiments, exports, replays, sessions, uploads
from rematch_projection.api.access import AccessMiddleware
from rematch_projection.api.context import Context
from rematch_projection.api.errors import PROBLEM_MEDIA_TYPE, handle_error
from rematch_projection.errors import ApiError
from rematch_projection.web import pages


def create_app(context: Context, operator_key: str) -> FastAPI:
    error_responses: dict[int | str, dict[str, Any]] = {
        status: {
            "description": "A problem",
            "content": {PROBLEM_MEDIA_TYPE: {"schema": views.Problem.model_json_schema()}},
        }
        for status in ("4XX", "5XX")
    }
    app = FastAPI(
        title="Rematch", version=version("rematch-eval"), docs_url=None, redoc_url=None, responses=error_responses
    )
    app.state.context = context
    # FastAPI silences this about its own fields, but not for models that are built when first used.
    warnings.filterwarnings("ignore", category=UnsupportedFieldAttributeWarning)
    api = APIRouter(prefix="/api/v1", dependencies=[Depends(HTTPBearer(auto_error=False))])  # Only for OpenAPI.
    for routes in (commands, admin, uploads, exports, catalogue, experiments, replays, sessions):
        api.include_router(routes.router)
    app.include_router(api)
    app.include_router(uploads.otlp_router, dependencies=api.dependencies)
    app.include_router(pages.root_router)
    app.include_router(pages.router)
    app.mount("/static", StaticFiles(packages=[("rematch_projection.web", "static")]))
    app.add_middleware(AccessMiddleware, pool=context.service.pool, operator_key=operator_key)
    for error_type in (ApiError, RequestValidationError, HTTPException, asyncpg.UndefinedTableError, Exception):
        app.add_exception_handler(error_type, handle_error)

    @app.get("/health", status_code=204)
    async def health() -> None:
        """Answers 204 once the projection has reached the start of the log. It needs no key."""
        if not await context.service.pool.fetchval("select true from workspaces where name = $1", DEFAULT_WORKSPACE):
            raise ApiError(503, "starting", "Waiting for the experiment-coordinator's first event.")

    return app
