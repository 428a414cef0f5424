"""Sends one HTTP request under the address policy, and classifies its failure."""

import errno
import math
import socket
import time
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any

import aiohttp
from yarl import URL

from rematch_providers.errors import CallError, CallErrorKind, truncate_body
from rematch_providers.exchange import RawResponse
from rematch_providers.reported_errors import classify_status
from rematch_providers.secret_redaction import redact_error_body, redact_response_body
from rematch_providers.stalls import stall_meter
from rematch_runtime.sandbox.address_policy import AddressPolicy

_MAX_RESPONSE_BYTES = 32 * 2**20


@dataclass(slots=True)
class HttpRequest:
    url: str
    body: bytes | None
    """None for a GET."""
    headers: dict[str, str]
    secret: str | None = None
    """Redacted from the response and from errors."""
    display_name: str | None = None
    """Replaces the URL in error messages."""


def create_http_session(policy: AddressPolicy) -> aiohttp.ClientSession:
    def create_checked_socket(address_info: tuple[Any, ...]) -> socket.socket:
        """Check the resolved address of each connection, so that DNS rebinding cannot bypass `policy`."""
        family, socket_type, protocol, _, address = address_info
        if reason := policy.get_denial_reason(*address[:2]):
            raise PermissionError(errno.EACCES, reason)
        return socket.socket(family, socket_type, protocol)

    return aiohttp.ClientSession(
        # Close idle connections before servers do: a close by the server is indistinguishable from a dropped call.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=1.5, socket_factory=create_checked_socket),
        cookie_jar=aiohttp.DummyCookieJar(),  # Cookies would carry state from one replay to the next.
        headers={"Content-Type": "application/json", "User-Agent": "rematch"},
    )


async def send_request(
    http_session: aiohttp.ClientSession, policy: AddressPolicy, request: HttpRequest, timeout: float
) -> RawResponse:
    """Return the redacted body of a 2xx response. Raise `CallError` for any other outcome."""
    url, proxy = _resolve_route(request.url, policy)
    display_name = request.display_name or request.url.partition("?")[0]
    started_at = time.perf_counter()
    try:
        with stall_meter:
            initial_stall_seconds = stall_meter.read_seconds()
            async with http_session.request(
                "GET" if request.body is None else "POST",
                url,
                data=request.body,
                headers=request.headers,
                proxy=proxy,
                timeout=_build_client_timeout(timeout),
                allow_redirects=False,  # A redirect could send the conversation or the API key to another host.
            ) as response:
                body = await _read_body(response)
            stall_seconds = stall_meter.read_seconds() - initial_stall_seconds
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        if error.errno == errno.EACCES:
            raise _build_denial_error(display_name, error.strerror) from None
        raise CallError(f"cannot connect to {display_name}: {error}", CallErrorKind.UNREACHABLE) from None
    except TimeoutError:
        raise CallError(f"{display_name} gave no answer within {timeout:g} s", CallErrorKind.TIMED_OUT) from None
    except aiohttp.ClientError as error:
        cause = type(error).__name__  # The error's message can contain the request's headers.
        raise CallError(f"the call to {display_name} was interrupted ({cause})", CallErrorKind.SERVER_ERROR) from None
    seconds = time.perf_counter() - started_at
    if response.status >= 300:
        raise _build_status_error(display_name, response, body, request.secret)
    # A Python pipeline's server times the call itself, without its imports.
    seconds = _parse_seconds(response.headers.get("X-Rematch-Duration"), default=seconds, maximum=seconds)
    stall_seconds = _parse_seconds(response.headers.get("X-Rematch-Stall"), default=stall_seconds, maximum=math.inf)
    stall_seconds = min(max(stall_seconds, 0), seconds)
    content_type = response.headers.get("Content-Type", "")
    return RawResponse(redact_response_body(body, request.secret), seconds, stall_seconds, content_type)


def parse_retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """Return the requested delay in seconds. `retry-after-ms` is more precise than `Retry-After` and overrides it."""
    with suppress(ValueError):
        milliseconds = float(headers.get("retry-after-ms", ""))
        if milliseconds >= 0:
            return milliseconds / 1000
    header = headers.get("Retry-After")
    if not header:
        return None
    try:
        seconds = float(header) if header[0].isdigit() else parsedate_to_datetime(header).timestamp() - now
    except ValueError:
        return None
    return max(seconds, 0)


@lru_cache(maxsize=1024)
def _resolve_route(raw_url: str, policy: AddressPolicy) -> tuple[URL, str | None]:
    """Return the parsed URL and its proxy. aiohttp's `trust_env` would look up the proxy in a thread on every call."""
    url = URL(raw_url)
    is_direct = url.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.authority)
    proxy = None if is_direct else urllib.request.getproxies().get(url.scheme)
    if proxy:  # The proxy resolves host names, so only a numeric address can be checked here.
        with suppress(OSError, UnicodeError):
            for *_, address in socket.getaddrinfo(url.raw_host, url.port, flags=socket.AI_NUMERICHOST):
                if reason := policy.get_denial_reason(str(address[0]), int(address[1])):
                    raise _build_denial_error(str(url.origin()), reason)
    return url, proxy


@lru_cache(maxsize=64)
def _build_client_timeout(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=seconds, sock_connect=min(seconds, 5), ceil_threshold=float("inf"))


def _parse_seconds(header: str | None, *, default: float, maximum: float) -> float:
    """Return the value of `header`, or `default` unless it is a number from 0 to `maximum`."""
    if header:
        with suppress(ValueError):
            seconds = float(header)
            if 0 <= seconds <= maximum:
                return seconds
    return default


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    while chunk := await response.content.readany():
        body += chunk
        if len(body) > _MAX_RESPONSE_BYTES:
            raise CallError(f"the response is larger than {_MAX_RESPONSE_BYTES // 2**20} MiB")
    return bytes(body)


def _build_denial_error(display_name: str, reason: str | None) -> CallError:
    return CallError(f"this server may not call {display_name}: {reason}", CallErrorKind.MISCONFIGURED)


def _build_status_error(
    display_name: str, response: aiohttp.ClientResponse, body: bytes, secret: str | None
) -> CallError:
    detail = body or response.headers.get("Location", "").encode(errors="replace")
    retry_after = parse_retry_after(response.headers, time.time())
    return CallError(
        f"{display_name} answered {response.status}: {truncate_body(redact_error_body(detail, secret))}",
        classify_status(response.status, body, response.headers.get("x-should-retry"), retry_after),
        response.status,
        retry_after,
    )
