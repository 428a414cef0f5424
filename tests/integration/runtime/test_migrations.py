import asyncio

from rematch_runtime.database import connections
from rematch_runtime.database.migrations import apply_migrations
from rematch_runtime.settings import Settings


async def test_concurrently_starting_replicas_apply_each_migration_once(system):
    settings = Settings(database_url=system.settings["REMATCH_DATABASE_URL"], kafka_servers="unused")
    for schema in (f"racing_{index}" for index in range(5)):
        pools = [(await connections.create_pools(settings, schema))[0] for _ in range(4)]
        try:
            for pool in pools:  # As at service startup. This fills the caches that the race depends on.
                await apply_migrations(pool, "store", "rematch_runtime", "migrations/store")
                await pool.execute("create schema if not exists store; select current_schema")
            await asyncio.gather(
                *(apply_migrations(pool, schema, "rematch_runtime", "migrations/outbox") for pool in pools)
            )
            assert await pools[0].fetchval("select count(*) from migrations") == 1
        finally:
            await asyncio.gather(*(pool.close() for pool in pools))
