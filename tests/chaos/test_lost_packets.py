"""An unreachable server closes no connection. The timeouts here are far below TCP's own."""

import asyncio
import time
from contextlib import closing

import pytest

from rematch_runtime.database import connections
from rematch_runtime.database.connections import open_transaction
from rematch_runtime.loops import retry_on_outage
from rematch_runtime.settings import Settings
from rematch_stack.embedded import jars
from rematch_stack.embedded.stack_directory import SERVICES
from tests.chaos.network import enter_network_namespace
from tests.chaos.servers import Kafka, Postgres
from tests.support.models import ModelServer
from tests.support.project import Project, ReplayCounts, build_case, get_replay_counts
from tests.support.system import System, allocate_port, wait_until

pytestmark = pytest.mark.slow
TIMEOUT_SECONDS = 100
ARE_BOTH_TRANSACTIONS_OPEN = """
select count(*) = 2 and bool_or(wait_event = 'PgSleep')
from pg_locks join pg_stat_activity using (pid) where locktype = 'advisory'
"""


@pytest.fixture(scope="module")
def network():
    jars.fetch_jars(jars.list_jars(), jars.get_cache_directory())  # The namespace has no external route.
    with enter_network_namespace() as network:
        yield network


@pytest.fixture(scope="module")
def postgres(network, tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("servers") / "postgres") as postgres:
        postgres.start()
        yield postgres


@pytest.fixture(scope="module")
def kafka(network, tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("servers") / "kafka") as kafka:
        kafka.start()
        yield kafka


@pytest.fixture
def system(kafka, postgres, tmp_path):
    with closing(System(kafka.settings | {"REMATCH_DATABASE_URL": postgres.url}, tmp_path)) as system:
        system.start()
        wait_until(lambda: is_ready(system))
        yield system


@pytest.fixture
def models(network):
    with closing(ModelServer()) as server:
        yield server


def is_ready(system):
    # Probe every service, since a probe is what detects a dead connection.
    responses = [system.get_probe(name, "ready") for name in SERVICES]
    return all(response.is_success for response in responses)


async def create_pool(url):
    pool, _ = await connections.create_pools(Settings(database_url=url, kafka_servers="unused"), "public")
    return pool


async def test_lost_connections_are_replaced_and_release_their_locks(network, postgres):
    """One connection waits for a response, one sends after the loss, and the others are idle in the pool."""
    pool, connections_lost = await create_pool(postgres.url), asyncio.Event()
    await asyncio.gather(*(pool.execute("select pg_sleep(0.1)") for _ in range(8)))

    async def run_with_lock(lock_id, statement):
        async with open_transaction(pool) as db:
            await db.execute("select pg_advisory_xact_lock($1)", lock_id)
            if not connections_lost.is_set():
                await statement(db)

    async def send_after_loss(db):
        await connections_lost.wait()
        await db.execute("select")

    async with asyncio.timeout(TIMEOUT_SECONDS):
        transactions = asyncio.gather(
            retry_on_outage("wait", lambda: run_with_lock(1, lambda db: db.execute("select pg_sleep(280)"))),
            retry_on_outage("send", lambda: run_with_lock(2, send_after_loss)),
        )
        while not await pool.fetchval(ARE_BOTH_TRANSACTIONS_OPEN):
            await asyncio.sleep(0.03)
        with network.drop_existing_connections(postgres.port):
            connections_lost.set()
            await transactions  # Each retry acquires its lock again.
    pool.terminate()


async def test_a_long_statement_without_traffic_is_not_interrupted(postgres):
    pool = await create_pool(postgres.url)
    assert await pool.fetchval("select true from pg_sleep(40)")
    pool.terminate()


async def test_the_next_host_in_the_url_is_tried_when_the_first_is_unreachable(network, postgres):
    unreachable_port = allocate_port()
    pool = await create_pool(postgres.url.replace("@", f"@127.0.0.1:{unreachable_port},"))
    with network.drop_packets(unreachable_port):
        assert await asyncio.wait_for(pool.fetchval("select true"), TIMEOUT_SECONDS)
    pool.terminate()


@pytest.mark.parametrize("server", ["postgres", "kafka"])
def test_an_experiment_ends_and_services_are_ready_after_all_connections_were_lost(
    server, request, network, system, models, tmp_path, report
):
    project, model = Project(tmp_path, system), models.add("yes")
    project.write_cases(build_case(index, "no") for index in range(80))
    model.can_respond.clear()
    experiment_id = project.start(model.build_side(concurrency=4), "recorded")
    wait_until(lambda: len(model.calls) == 4)

    def get_finished_results():
        response = system.http.get(f"{project.base_path}/experiments/{experiment_id}/results")
        if response.is_success and response.json()["status"] == "Finished":
            return response.json()
        return None

    with network.drop_existing_connections(request.getfixturevalue(server).port):
        lost_at = time.monotonic()
        model.can_respond.set()
        results = wait_until(get_finished_results, TIMEOUT_SECONDS)
        assert get_replay_counts(results["candidate"]) == ReplayCounts(replayed=80)
        elapsed_seconds = time.monotonic() - lost_at
        wait_until(lambda: is_ready(system), TIMEOUT_SECONDS)
        ready_seconds = time.monotonic() - lost_at
        report(f"connections to {server} lost: ended after {elapsed_seconds:.0f} s, ready {ready_seconds:.0f} s")
    assert len(model.calls) == 80


@pytest.mark.parametrize("server", ["postgres", "kafka"])
def test_services_stop_cleanly_while_a_server_is_unreachable(server, request, network, system, report):
    with network.drop_packets(request.getfixturevalue(server).port):
        lost_at = time.monotonic()
        assert system.stop(*SERVICES) == [0] * len(SERVICES), system.read_logs()
        report(f"{server} unreachable: SIGTERM took {time.monotonic() - lost_at:.0f} s")
