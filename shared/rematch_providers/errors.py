"""Call failures, classified by whether a retry is safe and useful."""

from enum import Enum

_MAX_EXCERPT_LENGTH = 1000


class CallErrorKind(Enum):
    """The values are the `fault` label of `rematch_failed_calls`, which alerts and dashboards select on."""

    UNREACHABLE = "unreachable"
    """The connection failed, so nothing was sent."""
    RATE_LIMITED = "refused"
    """The endpoint did not process the request."""
    TIMED_OUT = "timed_out"
    SERVER_ERROR = "broke"
    """A server error or a dropped connection. The request may have had its effect."""
    MISCONFIGURED = "misconfigured"
    PERMANENT = "final"
    """This request fails however often it is sent."""


class CallError(Exception):
    def __init__(
        self,
        message: str,
        kind: CallErrorKind = CallErrorKind.PERMANENT,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        """The HTTP status code."""
        self.retry_after = retry_after
        """The delay that the endpoint requested, in seconds."""

    @property
    def is_misconfigured(self) -> bool:
        """True if other requests to this endpoint are expected to fail too."""
        return self.kind in (CallErrorKind.UNREACHABLE, CallErrorKind.MISCONFIGURED)


def truncate_body(body: bytes | str) -> str:
    """Return an excerpt of `body` for an error message."""
    text = (body.decode(errors="replace") if isinstance(body, bytes) else body).strip()
    return f"{text[:_MAX_EXCERPT_LENGTH]}…" if len(text) > _MAX_EXCERPT_LENGTH else text
