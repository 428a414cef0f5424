"""Parsing of HTTP response headers."""

import pytest

from rematch_providers.http_request import parse_retry_after


@pytest.mark.parametrize(
    ("header", "expected"),
    [("2", 2), ("0.5", 0.5), ("Thu, 01 Jan 1970 00:01:40 GMT", 60), ("soon", None), (None, None)],
)
def test_retry_after_is_seconds_or_a_date(header, expected):
    assert parse_retry_after({"Retry-After": header, "retry-after-ms": "nan"}, now=40) == expected
