"""Deletes content by its owner, and records tombstones so that content which arrives later is never stored."""

from collections.abc import Collection
from typing import NamedTuple

from rematch_contracts.base import Hash
from rematch_contracts.work import get_test_case_hash
from rematch_runtime.database.connections import Connection, get_store_connection

# The first lock makes tombstone numbers rise in commit order. The second excludes `store.save_content`.
_ACQUIRE_LOCKS = """
select pg_advisory_xact_lock(hashtext('rematch tombstones')),
       pg_advisory_xact_lock(hashtext('rematch content'), hashtext($1))
"""
_INSERT_TOMBSTONES = "insert into store.tombstones select $1, * from unnest($2::text[]) on conflict do nothing"
_DELETE_OWNED = """
delete from store.content where workspace = $1 and hash = any(array(
    select hash from store.find_owned_content($1, $2) where $3::text is null or split_part(about, '.', 1) = $3
))
"""


class Tombstone(NamedTuple):
    workspace: str
    key: str
    number: int
    """Rises in commit order, across workspaces."""


async def add_tombstones(db: Connection, workspace: str, keys: Collection[str]) -> None:
    """Block content that derives from `keys`, which may include work ids. Call this before deleting content."""
    await get_store_connection(db).execute(_ACQUIRE_LOCKS, workspace)
    await get_store_connection(db).execute(_INSERT_TOMBSTONES, workspace, list(keys))


async def list_tombstones_after(db: Connection, number: int, limit: int) -> list[Tombstone]:
    query = "select workspace, key, number from store.tombstones where number > $1 order by number limit $2"
    return [Tombstone(*row) for row in await get_store_connection(db).fetch(query, number, limit)]


async def delete_owned_content(db: Connection, workspace: str, owner_keys: Collection[str]) -> None:
    await get_store_connection(db).execute(_DELETE_OWNED, workspace, list(owner_keys), None)


async def delete_replay_content(db: Connection, workspace: str, replay_id: str) -> None:
    await get_store_connection(db).execute(_DELETE_OWNED, workspace, [get_test_case_hash(replay_id)], replay_id)


async def find_erased_conversations(db: Connection, workspace: str, conversation_ids: Collection[str]) -> set[str]:
    """Return the ids in `conversation_ids` that were erased, singly or with their test case."""
    if not conversation_ids:
        return set()
    query = "select key from store.tombstones where key = any($2) and workspace = $1"
    rows = await get_store_connection(db).fetch(
        query, workspace, list({*conversation_ids, *map(get_test_case_hash, conversation_ids)})
    )
    erased_keys: set[Hash] = {row["key"] for row in rows}
    return {
        conversation_id
        for conversation_id in conversation_ids
        if conversation_id in erased_keys or get_test_case_hash(conversation_id) in erased_keys
    }
