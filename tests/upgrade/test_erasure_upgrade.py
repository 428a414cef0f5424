"""Erasures and revocations in data that release 0.1 wrote. `record_erasure.py` describes the backup."""

from contextlib import closing
from pathlib import Path

from rematch.client import Client
from tests.support.erasure import find_tables_with
from tests.support.project import get_metric
from tests.support.system import Shell, System, wait_until

BACKUP = Path(__file__).with_name("erasure-0.1.dump")


def test_an_upgrade_completes_old_erasures_and_new_erasures_cover_the_old_log(servers, tmp_path):
    with closing(System(servers, tmp_path)) as system:
        operator = Shell(tmp_path / "home", **system.settings)
        operator("restore", BACKUP, "--yes")
        assert "coordinator.events" in find_tables_with(system, "private-0")
        assert "store.content" in find_tables_with(system, "private-late")
        [[workspace]] = system.execute_sql("delete from store.keys returning workspace")  # How release 0.1 revokes.
        operator("restore", BACKUP, "--yes")
        assert system.execute_sql("select id from store.keys") == []

        system.start()

        wait_until(lambda: not (find_tables_with(system, "private-0") or find_tables_with(system, "private-late")))
        client = Client(system.url, system.api_key, workspace)
        path = f"experiments/{client.request('GET', 'experiments').json()['items'][-1]['id']}"
        session_key = client.request("GET", f"{path}/test-cases/q1").json()["session"]
        client.request("POST", "erasures", json={"conversation": session_key})
        wait_until(lambda: not find_tables_with(system, "private-1"))
        results = client.request("GET", f"{path}/results").json()
        assert get_metric(results, "quote")["candidate"]["labels"] == {"private-2": 1, "private-3": 1}
