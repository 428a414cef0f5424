"""Removes erased conversations from a service's jobs: checkpoints hold transcripts, and stored scores hold labels."""

from collections import defaultdict

from rematch_runtime.database.connections import Connection
from rematch_runtime.store.tombstones import list_tombstones_after

_TOMBSTONES_PER_PAGE = 200
_MARK_ERASED = """
update jobs set is_erased = true, checkpoint = null
where workspace = $1 and coalesce(result, request) like any($2::bytea[])
"""
_MARK_UNFINISHED_ERASED = f"{_MARK_ERASED} and finished_at is null and not blocked"
_MARK_CANCELLED_ERASED = f"{_MARK_ERASED} and withdrawn and result is null"
_ERASED_RESULTS = "from jobs where is_erased and finished_at is not null"


async def purge_erased_jobs(db: Connection, schema: str) -> None:
    """Apply new tombstones to the jobs in `schema`, which must be the search path. Without any, it writes nothing."""
    # Other services' results hold only hashes. A repeated score request finds no conversation, and makes no call.
    should_delete_results = schema == "scoring"
    queries = [_MARK_ERASED] if should_delete_results else [_MARK_UNFINISHED_ERASED, _MARK_CANCELLED_ERASED]
    position = await db.fetchval("select number from tombstone_position")
    while tombstones := await list_tombstones_after(db, position, _TOMBSTONES_PER_PAGE):
        patterns_by_workspace = defaultdict(list)
        for workspace, key, _ in tombstones:
            pattern = f'%"{key}"%' if "-" in key else f"%-{key}-%"  # A conversation's id, or a test case's hash.
            patterns_by_workspace[workspace].append(pattern.encode())
        for workspace, patterns in patterns_by_workspace.items():
            for query in queries:
                await db.execute(query, workspace, patterns)
        position = tombstones[-1].number
        await db.execute("update tombstone_position set number = greatest(number, $1)", position)
    if should_delete_results and await db.fetchval(f"select true {_ERASED_RESULTS} limit 1"):
        await db.execute(f"delete {_ERASED_RESULTS}")
