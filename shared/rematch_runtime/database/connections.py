"""Connection pools, transactions, named queries and error classification."""

import re
import socket
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from importlib import resources
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import asyncpg
from pydantic import SecretStr

from rematch_runtime.settings import Settings

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.pool.PoolConnectionProxy[asyncpg.Record]
    Pool: TypeAlias = asyncpg.Pool[asyncpg.Record]
else:
    Connection = Pool = Any

# An unreachable host closes no connection, so both ends use TCP keepalive and disconnect after 15 s without a reply.
# A busy or paused process stays connected, since its kernel answers the probes.
_KEEPALIVE_IDLE_SECONDS = 6
_KEEPALIVE_INTERVAL_SECONDS = 3
_KEEPALIVE_PROBE_COUNT = 3
_TCP_USER_TIMEOUT_MS = 1000 * (_KEEPALIVE_IDLE_SECONDS + _KEEPALIVE_PROBE_COUNT * _KEEPALIVE_INTERVAL_SECONDS)
_CONNECT_TIMEOUT_SECONDS = 10
_COMMAND_TIMEOUT_SECONDS = 300
# Below the client's timeout, so that a slow statement is distinguishable from a hung server. A lower setting stays.
_CAP_STATEMENT_TIMEOUT = """
select set_config('statement_timeout', '240s', false)
where current_setting('statement_timeout')::interval not between '1ms' and '240s'
"""
_TCP_OPTIONS = {
    "TCP_KEEPIDLE": _KEEPALIVE_IDLE_SECONDS,
    "TCP_KEEPALIVE": _KEEPALIVE_IDLE_SECONDS,  # The macOS name of TCP_KEEPIDLE.
    "TCP_KEEPINTVL": _KEEPALIVE_INTERVAL_SECONDS,
    "TCP_KEEPCNT": _KEEPALIVE_PROBE_COUNT,
    "TCP_USER_TIMEOUT": _TCP_USER_TIMEOUT_MS,  # No probes are sent while data is unacknowledged. Linux only.
}
# Every query is a key lookup, on tables that grow faster than their statistics are updated. With stale statistics,
# the planner would scan a whole table for each batch.
_SERVER_SETTINGS = {
    "enable_seqscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
    # Limits how long a paused process keeps its locks. Code that takes longer between two statements never commits.
    "idle_in_transaction_session_timeout": "60s",
    "tcp_keepalives_idle": str(_KEEPALIVE_IDLE_SECONDS),
    "tcp_keepalives_interval": str(_KEEPALIVE_INTERVAL_SECONDS),
    "tcp_keepalives_count": str(_KEEPALIVE_PROBE_COUNT),
    "tcp_user_timeout": str(_TCP_USER_TIMEOUT_MS),
}
_store_transactions: dict[Connection, Connection] = {}


class ConnectionRejectedError(ConnectionError):
    """The URL or the credentials are invalid. For a running service, as after a password change, this is an outage."""


def _split_url_by_host(url: str) -> list[str]:
    match = re.fullmatch(r"(\w+://(?:[^/?]*@)?)([^/?]*)(.*)", url)
    return [match[1] + host + match[3] for host in match[2].split(",")] if match else [url]


async def _connect_with_failover(dsn: Any = None, **options: Any) -> Any:
    """Try each host of `dsn` in turn. asyncpg has one timeout for all hosts, which an unreachable one would use up."""
    *preferred_urls, last_url = _split_url_by_host(dsn)
    try:
        for url in preferred_urls:
            with suppress(OSError, asyncpg.CannotConnectNowError, asyncpg.TargetServerAttributeNotMatched):
                return await asyncpg.connect(url, timeout=_CONNECT_TIMEOUT_SECONDS, **options)
        return await asyncpg.connect(last_url, timeout=_CONNECT_TIMEOUT_SECONDS, **options)
    except (asyncpg.PostgresError, ValueError) as error:
        if is_outage(error):
            raise
        raise ConnectionRejectedError(str(error)) from error


async def _enable_tcp_keepalive(db: Any) -> None:
    sock = db._transport.get_extra_info("socket")  # asyncpg has no keepalive option and no public socket.
    if sock and sock.family != socket.AF_UNIX:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _TCP_OPTIONS.items():
            if hasattr(socket, name):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    # Otherwise a disconnected client's statement runs to completion and keeps its locks. Not every server supports it.
    with suppress(asyncpg.UndefinedObjectError, asyncpg.InvalidParameterValueError):
        await db.execute(f"set client_connection_check_interval = '{_KEEPALIVE_INTERVAL_SECONDS}s'")


async def _initialize_connection(db: Any) -> None:
    await _enable_tcp_keepalive(db)
    await db.execute(_CAP_STATEMENT_TIMEOUT)


async def create_pools(settings: Settings, schema: str) -> tuple[Pool, Pool]:
    """Return the service's pool and the `store` schema's, which by default are the same. They connect lazily."""

    async def skip_reset(_: object) -> None:
        """Avoid asyncpg's reset query, a round trip at every release. asyncpg still rolls back an open transaction."""

    async def create_pool(url: SecretStr, store_pool: Pool | None = None) -> Pool:
        return await asyncpg.create_pool(
            url.get_secret_value(),
            min_size=0,
            max_size=8,
            command_timeout=_COMMAND_TIMEOUT_SECONDS,  # For a server that hangs while its host still answers.
            connect=_connect_with_failover,
            init=_initialize_connection,
            reset=skip_reset,
            connection_class=type("Connection", (asyncpg.Connection,), {"store": store_pool}),
            server_settings={**_SERVER_SETTINGS, "search_path": schema},
        )

    store_pool = await create_pool(settings.store_database_url) if settings.store_database_url else None
    service_pool = await create_pool(settings.database_url, store_pool)
    return service_pool, store_pool or service_pool


def get_store_connection(db: Connection) -> "Connection | Pool":
    """Return the connection or pool for the `store` schema, which may be in a separate database."""
    return _store_transactions.get(db) or getattr(db, "store", None) or db


@asynccontextmanager
async def _begin_transaction(
    pool: Pool, isolation: Literal["repeatable_read"] | None, can_idle: bool
) -> AsyncIterator[Connection]:
    try:
        async with pool.acquire() as db, db.transaction(isolation=isolation):
            if can_idle:  # A reader blocks no writer, and an export stays open while its file is written.
                await db.execute("set local idle_in_transaction_session_timeout = '15min'")
            yield db
    except asyncpg.ReadOnlySQLTransactionError:
        await pool.expire_connections()  # After a failover they still point to the old primary.
        raise


@asynccontextmanager
async def open_transaction(pool: Pool, *, snapshot: bool = False) -> AsyncIterator[Connection]:
    """Open a transaction, which with `snapshot` has repeatable-read isolation.

    A separate store database commits first, so that no committed row refers to missing content.
    """
    async with _begin_transaction(pool, "repeatable_read" if snapshot else None, can_idle=snapshot) as db:
        if (store_pool := getattr(db, "store", None)) is None:
            yield db
            return
        try:
            async with _begin_transaction(store_pool, None, can_idle=snapshot) as _store_transactions[db]:
                yield db
        finally:
            _store_transactions.pop(db, None)


@asynccontextmanager
async def open_savepoint(db: Connection) -> AsyncIterator[None]:
    store_db = _store_transactions.get(db)
    async with db.transaction(), store_db.transaction() if store_db else nullcontext():
        yield


def load_queries(package: str) -> dict[str, str]:
    """Return the statements in the `queries.sql` of `package`, keyed by their `-- name:` lines."""
    text = (resources.files(package) / "queries.sql").read_text("utf-8")
    parts = re.split(r"^-- name: (\w+)$", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def transpose_rows(rows: Iterable[Sequence[Any]]) -> Iterable[Sequence[Any]]:
    """Return one array per column, for a single statement over `unnest`."""
    return zip(*rows, strict=True)


def is_statement_timeout(error: BaseException) -> bool:
    """Return True if PostgreSQL cancelled the statement. An administrator's cancellation has the same SQLSTATE."""
    return isinstance(error, asyncpg.QueryCanceledError)


def is_outage(error: BaseException) -> bool:
    """Return True if `error` is transient, so that a retry of the same operation may succeed."""
    if is_statement_timeout(error):
        return False
    if isinstance(error, asyncpg.InvalidCachedStatementError):
        return True  # A table changed under a prepared statement, which asyncpg has now evicted.
    if isinstance(error, asyncpg.InFailedSQLTransactionError):
        return False  # The caller continued after an error, and would do so on a retry.
    if isinstance(error, asyncpg.PostgresError):
        # SQLSTATE classes: connection, transaction state, rollback, resources, locks, operator, system.
        return str(getattr(error, "sqlstate", ""))[:2] in ("08", "25", "40", "53", "55", "57", "58")
    if isinstance(error, asyncpg.InterfaceError | asyncpg.InternalClientError):
        return not isinstance(error, ValueError)  # Raised on a connection that was lost earlier.
    return isinstance(error, OSError)
