"""Signed, expiring tokens for browser sign-in. A token holds an API key's id, so the key never reaches the browser.

All tokens are signed with the operator's API key, so the stored digest of a workspace's key cannot forge one.
"""

import hashlib
import time
from typing import Literal

from itsdangerous import BadSignature, TimestampSigner

TokenPurpose = Literal["link", "cookie"]

TOKEN_LIFETIME_SECONDS: dict[TokenPurpose, int] = {"link": 3600, "cookie": 7 * 86400}
OPERATOR_KEY_ID = "operator"
"""Identifies the operator's API key, which has no stored id."""


def _create_signer(operator_key: str, purpose: TokenPurpose) -> TimestampSigner:
    return TimestampSigner(operator_key, salt=purpose, key_derivation="hmac", digest_method=hashlib.sha256)


def issue_token(operator_key: str, purpose: TokenPurpose, key_id: str = OPERATOR_KEY_ID) -> str:
    return _create_signer(operator_key, purpose).sign(key_id).decode()


def verify_token(operator_key: str, purpose: TokenPurpose, token: str) -> str | None:
    """Return the API key id in `token`, or None if `token` is invalid, expired or for another purpose."""
    try:
        # `max_age` would also reject a new token from a replica whose clock is ahead.
        key_id, issued_at = _create_signer(operator_key, purpose).unsign(token, return_timestamp=True)
    except BadSignature:
        return None
    return key_id.decode() if time.time() < issued_at.timestamp() + TOKEN_LIFETIME_SECONDS[purpose] else None


def build_sign_in_url(url: str, operator_key: str) -> str:
    return f"{url}/?pass={issue_token(operator_key, 'link')}"
