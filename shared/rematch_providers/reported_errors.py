"""Classifies the errors that an endpoint reports, by HTTP status or in the body of a 200 response."""

from typing import Any

from pydantic_core import to_json

from rematch_providers.errors import CallError, CallErrorKind, truncate_body

_QUOTA_ERROR_CODES = (b"insufficient_quota", b"spend_limit_reached")
"""OpenAI and Anthropic send these with status 429 too, but a retry cannot succeed."""
_IN_FLIGHT_BUDGET_CODE = b"in_flight_budget"
_STATUSES_BY_ERROR_NAME = {
    "rate_limit": 429,
    "too_many_requests": 429,
    "overloaded": 529,
    "authentication": 401,
    "invalid_api_key": 401,
    "billing": 402,
    "permission": 403,
    "model_not_found": 404,
    "not_found_error": 404,
    "invalid_": 400,
    "context_length": 400,
    "content_filter": 400,
    "_policy": 400,
    "image_": 400,
}
"""The equivalent HTTP status of an error whose `code` or `type` contains the key. The first match applies."""


def classify_status(
    status: int, body: bytes, should_retry_header: str | None = None, retry_after: float | None = None
) -> CallErrorKind:
    if status == 402 and (retry_after is not None or _IN_FLIGHT_BUDGET_CODE in body):
        return CallErrorKind.RATE_LIMITED  # OpenRouter: calls in flight have reserved the remaining credit.
    if status < 400 or status in (401, 402, 403, 404, 405) or any(code in body for code in _QUOTA_ERROR_CODES):
        return CallErrorKind.MISCONFIGURED
    if should_retry_header == "false":
        return CallErrorKind.PERMANENT
    if status in (429, 529):
        return CallErrorKind.RATE_LIMITED
    if status in (408, 409) or status >= 500 or should_retry_header == "true":
        return CallErrorKind.SERVER_ERROR
    return CallErrorKind.PERMANENT


def find_reported_error(payload: Any) -> Any:
    """Return the error that a response body or stream event reports, or None."""
    if not isinstance(payload, dict):
        return None
    if error := payload.get("error"):
        return error
    return payload if "error" in (payload.get("type"), payload.get("object"), payload.get("event")) else None


def build_reported_error(error: Any, *, has_output: bool = False) -> CallError:
    """Classify an `error` in a 200 response by the status that it names. Any other counts as a server error.

    If `has_output`, the endpoint has processed the request, so the error is not a rate limit.
    """
    body = to_json(error)
    status = _find_status(error) if isinstance(error, dict) else None
    kind = classify_status(status or 500, body)
    if has_output and kind is CallErrorKind.RATE_LIMITED:
        kind = CallErrorKind.SERVER_ERROR
    return CallError(f"the response reported an error: {truncate_body(body)}", kind, status)


def _find_status(error: dict[str, Any]) -> int | None:
    codes = [str(error.get(field)) for field in ("code", "status", "status_code", "type")]
    for code in codes:
        if len(code) == 3 and code.isdecimal() and 400 <= int(code) < 600:
            return int(code)
    names = " ".join(codes).lower()
    return next((status for name, status in _STATUSES_BY_ERROR_NAME.items() if name in names), None)
