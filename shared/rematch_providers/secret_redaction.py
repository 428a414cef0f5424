"""Redacts a secret from response bodies: some servers echo the API key that they received."""

import re
from functools import lru_cache

from rematch_runtime.sandbox.rematch_redaction import build_pattern, is_placeholder_key, redact_numeric_secret

_is_placeholder_key = lru_cache(maxsize=256)(is_placeholder_key)


@lru_cache(maxsize=256)
def _compile_pattern(secret: str) -> re.Pattern[bytes]:
    return re.compile(build_pattern(secret).encode())


def redact_error_body(body: bytes, secret: str | None) -> bytes:
    secret = (secret or "").strip()  # Servers strip the whitespace around a header value.
    return _compile_pattern(secret).sub(b"[secret]", body) if secret else body


def redact_response_body(body: bytes, secret: str | None) -> bytes:
    """Skip a placeholder `secret`, such as "none" or "not-needed", which an answer may legitimately contain."""
    secret = (secret or "").strip()
    if _is_placeholder_key(secret):
        return body
    if secret.isdigit():
        return redact_numeric_secret(body.decode(errors="surrogateescape"), secret).encode(errors="surrogateescape")
    return redact_error_body(body, secret)
