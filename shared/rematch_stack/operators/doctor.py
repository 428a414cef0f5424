"""Checks each component of a deployment, and suggests a remedy for each failure."""

import shutil
from collections.abc import AsyncIterator
from typing import NamedTuple

from rematch_contracts.envelope import WORK_TOPICS, Topic
from rematch_contracts.errors import RematchError
from rematch_runtime.messaging import kafka
from rematch_runtime.secrets import maintenance
from rematch_runtime.settings import Settings
from rematch_stack.embedded import jars
from rematch_stack.embedded.disk import get_disk_error
from rematch_stack.embedded.stack_directory import StackDirectory
from rematch_stack.operators import dead_letters, secret_keys, servers

_MIN_FREE_GB = 1
_MAX_OUTBOX_AGE_SECONDS = 30
_MAX_CONSUMER_LAG = 1000


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str


def check_embedded_stack(home: StackDirectory) -> list[Check]:
    free_gb = shutil.disk_usage(next(path for path in (home.path, *home.path.parents) if path.exists())).free / 2**30
    has_jars = all((jars.get_cache_directory() / jar.file_name).exists() for jar in jars.list_jars())
    error = home.read("state").get("error")
    state = "running" if home.is_running() else error or "not running; any command starts it"
    disk_error = get_disk_error(home)
    return [
        Check(
            "disk", free_gb >= _MIN_FREE_GB and not disk_error, disk_error or f"{free_gb:,.1f} GB free for {home.path}"
        ),
        Check("Kafka's jars", True, "fetched" if has_jars else "not fetched yet; the first start needs Maven Central"),
        Check("embedded stack", not error, state),
    ]


async def check_servers(settings: Settings) -> list[Check]:
    checks = []
    for name, run_checks in (("PostgreSQL", _check_database), ("Kafka", _check_broker)):
        try:
            checks += [check async for check in run_checks(settings)]
        except RematchError as error:
            checks.append(Check(name, False, str(error)))
    return checks


async def _check_database(settings: Settings) -> AsyncIterator[Check]:
    async with servers.connect_database(settings) as db:
        is_durable = await db.fetchval("select current_setting('fsync') = 'on'")
        warning = "" if is_durable else "; fsync is off, so a crash can lose data"
        yield Check("PostgreSQL", is_durable, f"version {db.get_server_version().major}{warning}")
        for (schema,) in await db.fetch(
            "select quote_ident(table_schema) from information_schema.columns"
            " where table_name = 'outbox' and column_name = 'added_at' order by 1"
        ):
            age_seconds = await db.fetchval(
                f"select coalesce(extract(epoch from now() - min(added_at)), 0) from {schema}.outbox"
            )
            if age_seconds > _MAX_OUTBOX_AGE_SECONDS:
                yield Check(
                    f"{schema} outbox", False, f"a message has waited {age_seconds:,.0f} s; check that service's log"
                )
    if maintenance.create_cipher(settings).has_key():  # An operator's machine need not have the services' key.
        warning = await secret_keys.describe_undecryptable_secrets(settings) or ""
        yield Check("secrets", not warning, warning or "all can be decrypted")


async def _check_broker(settings: Settings) -> AsyncIterator[Check]:
    async with servers.connect_kafka_admin(settings) as admin:
        if missing_topics := {settings.topic_prefix + topic for topic in Topic} - set(await admin.list_topics()):
            raise RematchError(f"The topic {min(missing_topics)} is missing. Any service creates it at startup.")
        yield Check("Kafka", True, f"brokers: {len((await admin.describe_cluster())['brokers'])}")
        for service, topic in WORK_TOPICS.items():
            replica_count = len(await kafka.list_group_members(admin, kafka.get_group_id(settings, service, topic)))
            lag = (await kafka.measure_lag(settings, admin, service, [topic]))[topic]
            state = f"replicas: {replica_count}" if replica_count else "down; start it"
            yield Check(
                service, bool(replica_count) and lag <= _MAX_CONSUMER_LAG, f"{state}; messages waiting: {lag:,}"
            )
    dead_letter_count = len(await dead_letters.list_dead_letters(settings))
    yield Check(
        "dead letters", True, f"{dead_letter_count:,}; see `rematch dead-letters`" if dead_letter_count else "none"
    )
