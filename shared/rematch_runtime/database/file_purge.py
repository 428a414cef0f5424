"""Removes deleted rows from PostgreSQL's files. It needs a superuser."""

import asyncio
import logging
import shutil
from functools import partial

import asyncpg

from rematch_runtime.database.connections import Pool
from rematch_runtime.loops import retry_on_outage

log = logging.getLogger(__name__)

_REWRITE_TIMEOUT_SECONDS = 3600
_MIN_FREE_BYTES = 2**28
_LIST_TABLES = """
select oid, format('%s.%I', relnamespace::regnamespace, relname) as name, pg_total_relation_size(oid) as size
from pg_class where relkind = 'r' and relnamespace::regnamespace::text not in ('pg_catalog', 'information_schema')
"""
_HAS_OLDER_TRANSACTION = """
select true from pg_stat_activity where datname = current_database() and backend_type = 'client backend'
and xact_start < $1 limit 1
"""


class InsufficientSpaceError(Exception):
    """The disk has too little free space for a table's copy."""


async def rewrite_tables(pool: Pool) -> None:
    """Copy each table's live rows to a new file. A plain VACUUM leaves the bytes of dead rows in their pages.

    The server must be on this machine. Raises `InsufficientSpaceError` before a rewrite could fill its disk.
    """
    tables = await pool.fetch(_LIST_TABLES)
    required_bytes = 2 * max(table["size"] for table in tables) + _MIN_FREE_BYTES  # The copy, and its WAL.
    if shutil.disk_usage(await pool.fetchval("show data_directory")).free < required_bytes:
        raise InsufficientSpaceError(f"Rewriting the tables needs {required_bytes // 2**20:,} MiB of free disk space")
    # Statistics sample rows, and ANALYZE keeps the previous sample of a table that is empty now.
    await pool.execute("delete from pg_statistic where starelid = any($1)", [table["oid"] for table in tables])
    started_at = await pool.fetchval("select now()")
    while await pool.fetchval(_HAS_OLDER_TRANSACTION, started_at):  # A rewrite keeps the rows that it can still see.
        await asyncio.sleep(0.2)
    for table in tables:
        await retry_on_outage(f"rewrite {table['name']}", partial(_rewrite_table, pool, table["name"]))


async def _rewrite_table(pool: Pool, name: str) -> None:
    async with pool.acquire() as db:
        # While it waits for the lock, as behind a backup, every other query on the table waits too.
        await db.execute("set lock_timeout = '200ms'; set statement_timeout = 0")
        try:
            await db.execute(f"vacuum (full, analyze) {name}", timeout=_REWRITE_TIMEOUT_SECONDS)
        finally:
            db.terminate()  # The pool does not reset a connection's settings.


async def purge_wal(pool: Pool) -> None:
    """Remove PostgreSQL's other copies of deleted rows: planner statistics, and current and recycled WAL segments."""
    async with pool.acquire() as db:
        try:
            await db.execute("alter system set wal_recycle = off")
        except asyncpg.InsufficientPrivilegeError:
            log.warning("REMATCH_PURGE_WAL needs a superuser: PostgreSQL's write-ahead log still holds the secrets")
            return
        await db.execute("select pg_reload_conf()")
        await db.execute("vacuum full pg_statistic")
        last_segment = await db.fetchval("select max(name) from pg_ls_waldir() where length(name) = 24")
        while await db.fetchval("select pg_walfile_name(pg_current_wal_insert_lsn()) <= $1", last_segment):
            # A switch has no effect on a segment that is empty.
            await db.execute("select pg_logical_emit_message(false, 'rematch', ''), pg_switch_wal()")
        await db.execute("checkpoint")
        await db.execute("alter system reset wal_recycle")
        await db.execute("select pg_reload_conf()")
