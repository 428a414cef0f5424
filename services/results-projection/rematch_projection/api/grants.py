"""The permissions of an API key, and the verification of API keys and sign-in tokens."""

import hmac
from dataclasses import dataclass
from typing import Annotated, get_args

from fastapi import Depends, Request

from rematch_contracts.http.api_keys import AccessLevel
from rematch_projection.errors import ApiError
from rematch_runtime.database.connections import Pool
from rematch_runtime.secrets import sign_in_tokens
from rematch_runtime.store import api_keys

KEY_PREFIX = "rematch_"


@dataclass(frozen=True)
class Grant:
    id: str
    level: AccessLevel
    workspace: str | None
    """None grants access to all workspaces."""

    def require_access(self, level: AccessLevel, workspace: str | None) -> None:
        """Raise a 403 error unless this grant has `level` in `workspace`, without revealing whether it exists."""
        if self.workspace not in (None, workspace):
            raise ApiError(403, "forbidden", f"This key is only for the workspace {self.workspace!r}.")
        if get_args(AccessLevel).index(self.level) < get_args(AccessLevel).index(level):
            raise ApiError(403, "forbidden", f"This request needs the level {level}, but the key has {self.level}.")


OPERATOR = Grant(sign_in_tokens.OPERATOR_KEY_ID, "admin", None)


class Authenticator:
    """Resolves credentials to grants. Nothing is cached, so a revocation takes effect at once on every replica."""

    def __init__(self, pool: Pool, operator_key: str) -> None:
        self._pool = pool
        self._operator_key = operator_key

    async def verify_api_key(self, api_key: str) -> Grant | None:
        if hmac.compare_digest(api_key.encode(), self._operator_key.encode()):
            return OPERATOR
        if not api_key.startswith(KEY_PREFIX):
            return None
        async with self._pool.acquire() as db:
            scope = await api_keys.find_scope_by_api_key(db, api_key)
        return Grant(scope.id, scope.level, scope.workspace) if scope else None

    async def verify_token(self, purpose: sign_in_tokens.TokenPurpose, token: str) -> Grant | None:
        if (key_id := sign_in_tokens.verify_token(self._operator_key, purpose, token)) is None:
            return None
        if key_id == OPERATOR.id:
            return OPERATOR
        async with self._pool.acquire() as db:
            scope = await api_keys.find_scope_by_id(db, key_id)
        return Grant(scope.id, scope.level, scope.workspace) if scope else None

    def issue_token(self, grant: Grant, purpose: sign_in_tokens.TokenPurpose) -> str:
        return sign_in_tokens.issue_token(self._operator_key, purpose, grant.id)


async def _get_grant(request: Request) -> Grant:
    grant: Grant = request.state.grant
    return grant


GrantDependency = Annotated[Grant, Depends(_get_grant)]
