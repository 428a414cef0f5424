"""API keys. Only the SHA-256 digest of each key is stored."""

import hashlib
from secrets import token_hex
from typing import NamedTuple

from rematch_contracts.http.api_keys import AccessLevel, ApiKey
from rematch_runtime.database.connections import Connection, get_store_connection

_PUBLIC_COLUMNS = "id, name, level, created_at"


class ApiKeyScope(NamedTuple):
    id: str
    level: AccessLevel
    workspace: str


async def add_api_key(db: Connection, workspace: str, api_key: str, *, name: str, level: AccessLevel) -> ApiKey:
    """Store the digest of `api_key` under a new random id."""
    query = f"insert into store.keys values ($1, $2, $3, $4, $5) returning {_PUBLIC_COLUMNS}"
    [row] = await get_store_connection(db).fetch(query, token_hex(6), _compute_digest(api_key), workspace, level, name)
    return ApiKey(**row)


async def list_api_keys(db: Connection, workspace: str) -> list[ApiKey]:
    """Return the API keys of `workspace`, oldest first."""
    query = f"select {_PUBLIC_COLUMNS} from store.keys where workspace = $1 order by created_at"
    return [ApiKey(**row) for row in await get_store_connection(db).fetch(query, workspace)]


async def revoke_api_key(db: Connection, workspace: str, key_id: str) -> bool:
    """Return False if `workspace` has no API key with `key_id`."""
    query = "delete from store.keys where id = $2 and workspace = $1 returning true"
    return bool(await get_store_connection(db).fetchval(query, workspace, key_id))


async def find_scope_by_api_key(db: Connection, api_key: str) -> ApiKeyScope | None:
    return await _find_scope(db, "digest", _compute_digest(api_key))


async def find_scope_by_id(db: Connection, key_id: str) -> ApiKeyScope | None:
    return await _find_scope(db, "id", key_id)


async def _find_scope(db: Connection, column: str, value: str | bytes) -> ApiKeyScope | None:
    query = f"select id, level, workspace from store.keys where {column} = $1"
    row = await get_store_connection(db).fetchrow(query, value)
    return ApiKeyScope(*row) if row else None


def _compute_digest(api_key: str) -> bytes:
    # API keys are long and random, so a slow hash would add nothing.
    return hashlib.sha256(api_key.encode()).digest()
