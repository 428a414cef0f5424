"""Erases conversations, and searches the whole database for their text."""

import asyncpg
import zstandard

from tests.support.system import run_async

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_SELECT_TABLE_NAMES = """
select format('%I.%I', schemaname, tablename) from pg_tables
where schemaname not in ('pg_catalog', 'information_schema')
"""


def get_case_key(project, experiment_id, case_id="q0"):
    return project.get(f"experiments/{experiment_id}/test-cases/{case_id}")["session"]


def erase_conversation(project, key):
    response = project.post("erasures", {"conversation": key})
    assert response.is_success, response.text


def _to_bytes(value):
    if isinstance(value, bytes):
        return zstandard.decompress(value) if value.startswith(_ZSTD_MAGIC) else value
    return str(value).encode()


def find_tables_with(system, text):
    """Return the names of the tables in which a value contains `text`, also under compression."""

    async def search_tables():
        db = await asyncpg.connect(system.settings["REMATCH_DATABASE_URL"])
        try:
            return {
                table
                for [table] in await db.fetch(_SELECT_TABLE_NAMES)
                if any(text.encode() in _to_bytes(value) for row in await db.fetch(f"table {table}") for value in row)
            }
        finally:
            await db.close()

    return run_async(search_tables())
