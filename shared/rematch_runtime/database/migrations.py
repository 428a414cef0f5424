"""Applies SQL migrations, and records them in each schema's `migrations` table."""

from importlib import resources

from rematch_runtime.database.connections import Pool, open_transaction

MIGRATION_KEYS = {
    ("rematch_coordinator", "migrations"): "rematch_coordinator/migrations",
    ("rematch_projection", "migrations"): "rematch_projection/migrations",
    ("rematch_replay", "migrations"): "rematch_replay/migrations",
    ("rematch_runtime", "migrations/jobs"): "rematch_runtime/migrations/jobs",
    ("rematch_runtime", "migrations/outbox"): "rematch_runtime/migrations/outbox",
    ("rematch_runtime", "migrations/sessions"): "rematch_runtime/migrations/sessions",
    ("rematch_runtime", "migrations/store"): "rematch_runtime/migrations/store",
}
"""The key stored in `migrations.folder`, by package and directory.

When files move, change the left side only: a new key would run `001_*.sql` again on existing tables.
"""

_MIGRATION_TIMEOUT_SECONDS = 86_400


async def apply_migrations(pool: Pool, schema: str, package: str, directory: str = "migrations") -> None:
    """Run the `.sql` files in `directory` that have not been applied to `schema`, in order of name.

    Raises `KeyError` if `MIGRATION_KEYS` has no entry for `package` and `directory`.
    """
    migration_key = MIGRATION_KEYS[package, directory]
    files = (resources.files(package) / directory).iterdir()
    scripts = {file.name: file for file in files if file.name.endswith(".sql")}
    async with open_transaction(pool) as db:
        await db.execute("set local statement_timeout = 0")  # Index builds take time in proportion to the table.
        await db.execute("select pg_advisory_xact_lock(hashtext('rematch migrations'))")
        # `if not exists` reads a catalog cache, which misses a schema created while this replica waited for the lock.
        if not await db.fetchval("select true from pg_namespace where nspname = $1", schema):
            await db.execute(f"create schema {schema}")
        await db.execute(f"set local search_path = {schema}")
        await db.execute("create table if not exists migrations (folder text, name text, primary key (folder, name))")
        rows = await db.fetch("select name from migrations where folder = $1", migration_key)
        applied_names = {row["name"] for row in rows}
        if unknown := applied_names - scripts.keys():
            raise SystemExit(f"The schema {schema} is from a newer Rematch ({max(unknown)}): upgrade this service.")
        for name in sorted(scripts.keys() - applied_names):
            await db.execute(scripts[name].read_text("utf-8"), timeout=_MIGRATION_TIMEOUT_SECONDS)
            await db.execute("insert into migrations values ($1, $2)", migration_key, name)
