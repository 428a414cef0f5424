from types import SimpleNamespace

import pytest

from rematch_runtime.secrets import sign_in_tokens
from rematch_runtime.secrets.sign_in_tokens import issue_token, verify_token

OPERATOR_KEY = "operator-key"


@pytest.mark.parametrize(
    ("purpose", "age_seconds", "expected_key_id"),
    [
        ("link", 3590, "a1"),
        ("link", 3610, None),
        ("cookie", 7 * 86400 - 10, "a1"),
        ("cookie", 7 * 86400 + 10, None),
        ("link", -30, "a1"),  # The issuer's clock is ahead.
    ],
)
def test_a_token_is_valid_for_the_lifetime_of_its_purpose(monkeypatch, purpose, age_seconds, expected_key_id):
    token = issue_token(OPERATOR_KEY, purpose, "a1")
    now = sign_in_tokens.time.time() + age_seconds
    monkeypatch.setattr(sign_in_tokens, "time", SimpleNamespace(time=lambda: now))

    assert verify_token(OPERATOR_KEY, purpose, token) == expected_key_id


def test_a_token_is_bound_to_its_operator_key_purpose_and_key_id():
    token = issue_token(OPERATOR_KEY, "link", "a1")

    assert verify_token("another-key", "link", token) is None
    assert verify_token(OPERATOR_KEY, "cookie", token) is None
    assert verify_token(OPERATOR_KEY, "link", token.replace("a1", "operator", 1)) is None


@pytest.mark.parametrize("token", ["", ".", "..", "1.0", "é.é.é", "a.________.b", f"9999999999.operator.{'0' * 32}"])
def test_a_malformed_token_is_invalid(token):
    assert verify_token(OPERATOR_KEY, "link", token) is None
