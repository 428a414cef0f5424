"""Mutual exclusion of jobs that share an exclusion key, across concurrency keys, replicas and crashes."""

from rematch_runtime.database.connections import Pool, open_transaction
from rematch_runtime.jobs import SQL


async def unblock_exclusive_jobs(pool: Pool) -> set[str]:
    """Unblock, oldest first, the jobs whose exclusion keys are all unlocked. Return their concurrency keys."""
    if not await pool.fetchval("select true from jobs where finished_at is null and exclusive is not null limit 1"):
        return set()
    async with open_transaction(pool) as db:
        await db.execute("select pg_advisory_xact_lock(hashtext('rematch exclusion ' || current_schema))")
        jobs = await db.fetch(SQL["list_exclusive_jobs"])
        locked_keys = {key for job in jobs if not job["blocked"] for key in job["exclusive"]}
        unblocked_jobs = []
        for job in jobs:
            if job["blocked"] and locked_keys.isdisjoint(job["exclusive"]):
                locked_keys.update(job["exclusive"])
                unblocked_jobs.append(job)
        await db.execute("update jobs set blocked = false where id = any($1)", [job["id"] for job in unblocked_jobs])
    return {job["lane"] for job in unblocked_jobs}
