"""Authentication and authorization. It runs before routing, so it covers every route and no body is read first."""

import re

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rematch_contracts.base import compute_fingerprint
from rematch_projection.api.errors import build_problem_response
from rematch_projection.api.grants import Authenticator, Grant
from rematch_projection.errors import ApiError
from rematch_projection.web.rendering import is_page_request, render_sign_in_page
from rematch_runtime.database.connections import Pool
from rematch_runtime.secrets import sign_in_tokens

_PUBLIC_PATHS = ("/health", "/openapi.json")
_WORKSPACE_PATH = re.compile("/(?:api/v1/workspaces|w)/([^/]+)")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
    " connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def _get_request_workspace(request: Request, grant: Grant) -> str | None:
    """Return the workspace that `request` addresses, or None for a path that only the operator may use."""
    path = request.scope["path"]
    if match := _WORKSPACE_PATH.match(path):
        return match[1]
    if path == "/v1/traces":
        return request.headers.get("x-rematch-workspace", grant.workspace)
    # These two routes filter by the API key's workspace.
    return grant.workspace if path in ("/", "/api/v1/workspaces") else None


class AccessMiddleware:
    def __init__(self, app: ASGIApp, pool: Pool, operator_key: str) -> None:
        self._app = app
        self._authenticator = Authenticator(pool, operator_key)
        # Browsers share cookies across ports, and two stacks on one machine must not sign each other out.
        self._cookie_name = f"rematch-{compute_fingerprint(operator_key)[:6]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        response = await self._intercept_request(Request(scope))
        handler = self._app if response is None else response
        await handler(scope, receive, send_with_headers)

    async def _intercept_request(self, request: Request) -> Response | None:
        """Return a sign-in or error response, or None to pass the authorized `request` to its route."""
        path, is_read = request.scope["path"], request.method in ("GET", "HEAD")
        if path in _PUBLIC_PATHS or path.startswith("/static/"):
            return None
        is_page_load = is_read and is_page_request(request)
        if is_page_load and (
            link_grant := await self._authenticator.verify_token("link", request.query_params.get("pass", ""))
        ):
            return self._set_sign_in_cookie(request, link_grant, RedirectResponse(path, 303))
        try:
            request.state.grant = grant = await self._authenticate_request(request, is_read)
            if path == "/sign-in":
                return self._set_sign_in_cookie(request, grant, Response(status_code=204))
            if path == "/sign-in/link":
                return JSONResponse(
                    {"pass": self._authenticator.issue_token(grant, "link")}, headers={"Cache-Control": "no-store"}
                )
            grant.require_access("read" if is_read else "write", _get_request_workspace(request, grant))
        except ApiError as error:
            if is_page_load:
                return render_sign_in_page(error.status, str(error) if error.status == 403 else "")
            challenge = {"WWW-Authenticate": "Bearer"} if error.status == 401 else None
            return build_problem_response(error.status, error.code, str(error), challenge)
        return None

    async def _authenticate_request(self, request: Request, is_read: bool) -> Grant:
        scheme, _, api_key = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (grant := await self._authenticator.verify_api_key(api_key)):
            return grant
        # Sign-in requires the API key; otherwise a cookie could renew itself indefinitely.
        cookie = "" if request.scope["path"].startswith("/sign-in") else request.cookies.get(self._cookie_name, "")
        if grant := await self._authenticator.verify_token("cookie", cookie):
            # Another site can make a browser send the cookie, but not this header.
            if is_read or request.headers.get("x-rematch-page") == "1":
                return grant
            raise ApiError(403, "cross_site", "A write with a cookie must come from Rematch's own pages.")
        raise ApiError(401, "unauthorized", "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'.")

    def _set_sign_in_cookie(self, request: Request, grant: Grant, response: Response) -> Response:
        cookie, is_https = self._authenticator.issue_token(grant, "cookie"), request.url.scheme == "https"
        response.set_cookie(
            self._cookie_name,
            cookie,
            sign_in_tokens.TOKEN_LIFETIME_SECONDS["cookie"],
            httponly=True,
            samesite="lax",
            secure=is_https,
        )
        return response
