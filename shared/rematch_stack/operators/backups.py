"""Backup and restore. A backup is one consistent PostgreSQL dump; all Kafka messages can be republished."""

import asyncio
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import cast
from urllib.parse import unquote, urlsplit

import asyncpg

from rematch_contracts.envelope import WORK_TOPICS, Topic
from rematch_contracts.errors import RematchError
from rematch_runtime.database.connections import Connection
from rematch_runtime.jobs.erased_jobs import purge_erased_jobs
from rematch_runtime.messaging import kafka
from rematch_runtime.settings import Settings
from rematch_stack.embedded import postgres
from rematch_stack.operators import servers

_SCHEMAS = ("store", "coordinator", "replay", "guide", "scoring", "projection")
_GROUP_EXIT_TIMEOUT_SECONDS = 8
"""Longer than a killed service stays in its consumer group."""


def _run_postgres_program(settings: Settings, program: str, *arguments: str, needs_connection: bool = True) -> str:
    if settings.store_database_url:
        raise RematchError("With a database for each service, back up and restore the PostgreSQL server as a whole.")
    url = urlsplit(settings.database_url.get_secret_value())
    # Anyone on the machine can read a command line, so the password is passed in the environment.
    user_prefix = f"{url.username}@" if url.username else ""
    address = url._replace(netloc=user_prefix + url.netloc.rpartition("@")[2]).geturl()
    environment = os.environ | ({"PGPASSWORD": unquote(url.password)} if url.password else {})
    connection_options = [f"--dbname={address}"] if needs_connection else []
    command = [postgres.find_program(program), *connection_options, *arguments]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)
    if process.returncode:
        raise RematchError(process.stderr.strip()[-1000:])
    return process.stdout


def write_backup(settings: Settings, file: Path) -> None:
    """Dump the database and atomically replace `file`. Its mode is 0600, since it contains secrets."""
    asyncio.run(_purge_erased_jobs(settings))
    try:
        with tempfile.TemporaryDirectory(dir=file.parent) as temporary_directory:
            (temporary_path := Path(temporary_directory, "backup")).touch(0o600)
            _run_postgres_program(
                settings,
                "pg_dump",
                "--format=custom",
                f"--file={temporary_path}",
                *(f"--schema={name}" for name in _SCHEMAS),
            )
            temporary_path.replace(file)
    except OSError as error:
        raise RematchError(f"Could not write {file}: {error.strerror}") from None


async def _purge_erased_jobs(settings: Settings) -> None:
    """Purge the jobs of erased content. Workers do so every two seconds, but one may be stopped."""
    async with servers.connect_database(settings) as db:
        for schema in ("replay", "scoring"):
            await db.execute(f"set search_path = {schema}")
            with suppress(asyncpg.UndefinedTableError):  # The service has not run this version's migrations yet.
                await purge_erased_jobs(cast(Connection, db), schema)


def restore(settings: Settings, file: Path) -> None:
    """Restore `file` in one transaction, preserving later revocations and erasures. Services must be stopped."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        script = Path(temporary_directory, "restore.sql")
        options = "--no-owner", "--no-privileges", f"--file={script}", str(file.absolute())
        if "coordinator events" not in _run_postgres_program(
            settings, "pg_restore", "--list", options[-1], needs_connection=False
        ):
            raise RematchError(f"{file} is not a backup of Rematch.")
        _run_postgres_program(settings, "pg_restore", *options, needs_connection=False)
        asyncio.run(_delete_topics(settings))
        drop_statement = f"drop schema if exists {', '.join(_SCHEMAS)} cascade"
        psql_options = "--no-psqlrc", "--quiet", "--single-transaction", "--set=ON_ERROR_STOP=1"
        steps = (
            f"--file={resources.files('rematch_stack.operators') / 'restore_prepare.sql'}",
            f"--command={drop_statement}",
            f"--file={script}",
            f"--file={resources.files('rematch_runtime') / 'migrations/store/004_restore_records.sql'}",
            f"--file={resources.files('rematch_stack.operators') / 'restore_carry_over.sql'}",
        )
        _run_postgres_program(settings, "psql", *psql_options, *steps)


async def _delete_topics(settings: Settings) -> None:
    """Delete the topics: their events postdate the backup, and the restored log reuses their numbers."""
    async with servers.connect_kafka_admin(settings) as admin:
        topic_names = {settings.topic_prefix + topic for topic in Topic}
        if not (existing_topics := topic_names.intersection(await admin.list_topics())):
            return  # A new cluster cannot list groups yet. A running service would have created the topics.
        deadline = time.monotonic() + _GROUP_EXIT_TIMEOUT_SECONDS
        for service, topic in WORK_TOPICS.items():
            while await kafka.list_group_members(admin, kafka.get_group_id(settings, service, topic)):
                if time.monotonic() > deadline:
                    raise RematchError(f"The {service} service is running. Stop all five, restore, and start them.")
                await asyncio.sleep(0.2)
        for name, error_code in (await admin.delete_topics(list(existing_topics))).topic_error_codes:
            kafka.check_error_code(error_code, f"deleting {name}")
