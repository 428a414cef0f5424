"""Converts exceptions to RFC 9457 problem details, or to an error page for a browser."""

from collections.abc import Mapping
from http import HTTPStatus

import asyncpg
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from rematch_contracts.base import format_validation_errors
from rematch_contracts.http import views
from rematch_projection.errors import ApiError
from rematch_projection.web.rendering import is_page_request, render_page
from rematch_runtime.database.connections import is_outage, is_statement_timeout

PROBLEM_MEDIA_TYPE = "application/problem+json"


def build_problem_response(status: int, code: str, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    body = views.Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, code=code)
    return Response(body.model_dump_json(), status, headers, media_type=PROBLEM_MEDIA_TYPE)


async def handle_error(request: Request, error: Exception) -> Response:
    response = _convert_error(error)
    if request.method == "GET" and is_page_request(request):
        details = views.Problem.model_validate_json(bytes(response.body))
        response = render_page(request, "problem", details.status, title=details.title, detail=details.detail)
    if response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
        # uvicorn closes the connection after an unhandled exception, which would reset a client's next request.
        response.headers["Connection"] = "close"
    return response


def _convert_error(error: Exception) -> Response:
    cause = error.__cause__ if isinstance(error.__cause__, ApiError) else error  # FastAPI wraps errors from a body.
    if isinstance(cause, ApiError):
        return build_problem_response(cause.status, cause.code, str(cause))
    if isinstance(error, RequestValidationError):
        validation_errors = (
            {**validation_error, "loc": validation_error["loc"][1:] or validation_error["loc"]}
            for validation_error in error.errors()
        )
        return build_problem_response(422, "invalid", format_validation_errors(validation_errors))
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).name.lower()
        return build_problem_response(
            error.status_code, code, f"{error.detail}. The routes are in /openapi.json.", error.headers
        )
    if isinstance(error, asyncpg.UndefinedTableError):
        return build_problem_response(503, "unavailable", "The projection is being rebuilt. Try again shortly.")
    if is_statement_timeout(error):
        return build_problem_response(500, "internal", "A database statement exceeded PostgreSQL's statement_timeout.")
    if isinstance(error, asyncpg.DiskFullError):
        return build_problem_response(
            503, "unavailable", "The database's disk is full. Work resumes once there is space."
        )
    if is_outage(error):
        return build_problem_response(503, "unavailable", "The database is not answering. Try again shortly.")
    return build_problem_response(500, "internal", "Rematch failed on this request; see the results-projection's log.")
