"""Reads request bodies with a size limit, and accepts only JSON that can be stored."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic_core import from_json

from rematch_contracts.envelope import MAX_MESSAGE_BYTES
from rematch_projection.errors import ApiError

_RESERVED_NESTING_LEVELS = 100
"""Of the parser's limit of 200, so that a body can still be parsed when nested in a message or a transcript."""


class _StrictRequest(Request):
    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            if int(self.headers.get("content-length", 0)) > MAX_MESSAGE_BYTES:
                raise build_too_large_error()
            body = bytearray()
            async for chunk in self.stream():
                body += chunk
                if len(body) > MAX_MESSAGE_BYTES:
                    raise build_too_large_error()
            self._body = bytes(body)
        return self._body

    async def json(self) -> Any:
        return parse_json_body(await self.body())


def parse_json_body(body: bytes) -> Any:
    """Parse `body`, or raise a 400 error for invalid JSON, NaN, lone surrogates or excessive nesting.

    The standard library's parser accepts the last three, which cannot be stored.
    """
    with suppress(ValueError, TypeError):
        value = from_json(b"[" * _RESERVED_NESTING_LEVELS + body + b"]" * _RESERVED_NESTING_LEVELS, allow_inf_nan=False)
        for _ in range(_RESERVED_NESTING_LEVELS):
            [value] = value
        return value
    try:
        from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(400, "invalid", f"The body is not valid JSON: {error}") from None
    raise ApiError(400, "invalid", "The body is nested more than 100 levels deep.")


def build_too_large_error() -> ApiError:
    limit = MAX_MESSAGE_BYTES // 2**20
    return ApiError(413, "too_large", f"A command may be up to {limit} MiB. Send a large Dataset in chunks.")


class StrictRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_strictly(request: Request) -> Response:
            return await handle(_StrictRequest(request.scope, request.receive))

        return handle_strictly
