"""A statement timeout is retried a limited number of times, unlike an outage."""

import asyncpg
import httpx
import pytest
from pydantic import SecretStr

from rematch_runtime.database import connections
from rematch_runtime.loops import retry_on_outage
from rematch_runtime.settings import Settings
from tests.support.project import build_case


@pytest.mark.parametrize(("configured", "expected"), [("0", "4min"), ("1h", "4min"), ("5s", "5s")])
async def test_connections_cap_the_statement_timeout(servers, configured, expected):
    url = str(httpx.URL(servers["REMATCH_DATABASE_URL"]).copy_add_param("statement_timeout", configured))
    pool, _ = await connections.create_pools(Settings.model_construct(database_url=SecretStr(url)), "public")
    async with pool:
        assert await pool.fetchval("show statement_timeout") == expected


async def test_a_statement_timeout_is_raised_after_three_attempts(servers):
    db = await asyncpg.connect(servers["REMATCH_DATABASE_URL"], server_settings={"statement_timeout": "50ms"})
    attempt_count = 0

    async def run_slow_statement():
        nonlocal attempt_count
        attempt_count += 1
        await db.execute("select pg_sleep(5)")

    with pytest.raises(asyncpg.QueryCanceledError):
        await retry_on_outage("run a slow statement", run_slow_statement)
    await db.close()
    assert attempt_count == 3


def test_a_command_that_always_times_out_is_rejected_and_does_not_block_the_next(project, system):
    system.execute_sql(
        "create function cancel_statement() returns trigger language plpgsql as"
        " $$ begin perform pg_cancel_backend(pg_backend_pid()), pg_sleep(5); return new; end $$"
    )
    system.execute_sql(
        "create trigger cancel_statement before insert on coordinator.catalogue for each row"
        f" when (new.workspace = '{project.workspace}' and new.name = 'slow') execute function cancel_statement()"
    )
    try:
        response = project.post("imports", {"dataset": "slow", "test_cases": [build_case(0)]})
    finally:
        system.execute_sql("drop function cancel_statement cascade")

    assert "statement_timeout" in response.json()["detail"]
    assert project.post("imports", {"dataset": "fast", "test_cases": [build_case(0)]}).is_success
