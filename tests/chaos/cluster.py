"""Two replicas of each service, with methods that kill or pause them and duplicate their messages."""

import signal
from contextlib import contextmanager, suppress

import httpx
import psutil

from rematch_stack.embedded.stack_directory import SERVICES
from tests.support.system import System, wait_until

GUIDE_WORKSPACE = "guide"
WORKERS = ("replay", "guide", "scoring")
STARTUP_TIMEOUT_SECONDS = 180

_SETTINGS = {
    "REMATCH_TOPIC_PARTITIONS": "4",
    "REMATCH_OVERDUE_SECONDS": "8",
    "REMATCH_CODE_PROCESSES": "1",
    "SESSION_REPLAY_GUIDE_WORKSPACE_ID": GUIDE_WORKSPACE,
    "SESSION_REPLAY_GUIDE_TIMEOUT_SECONDS": "300",  # The mock withholds its replies while services restart.
}
_SHARED_SETTINGS = ("REMATCH_DATABASE_URL", "REMATCH_TOPIC_PREFIX", "REMATCH_API_KEY")
_SCHEMAS = ("coordinator", *WORKERS, "projection")
# The duplicate is sent in the relay's next batch, so it arrives among newer messages.
_CREATE_DUPLICATE_FUNCTION = """
create or replace function public.duplicate_message() returns trigger language plpgsql as $$ begin
    insert into outbox (topic, key, message, size, added_at)
    values (old.topic, old.key, old.message, old.size, 'epoch');
    return null;
end $$
"""


class ServiceCluster:
    def __init__(self, servers, directory, **settings):
        self.replicas = []
        for name in ("first", "second"):
            (directory / name).mkdir()
            shared_settings = {key: replica.settings[key] for replica in self.replicas for key in _SHARED_SETTINGS}
            self.replicas.append(System(servers, directory / name, **_SETTINGS | shared_settings | settings))
        self.first_replica = self.replicas[0]
        self.execute_sql = self.first_replica.execute_sql
        self._initial_cpu_seconds = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in SERVICES:
            self.kill(name, self.list_running_replicas(name))

    def list_running_replicas(self, name):
        return [replica for replica in self.replicas if name in replica.processes]

    def spawn_missing_services(self):
        """Spawn each service process that is not running, as a supervisor would."""
        for replica in self.replicas:
            for name in SERVICES.keys() - replica.processes.keys():
                replica.spawn(name)

    def is_ready(self, *names):
        for replica in self.replicas:
            exited_services = [name for name, process in replica.processes.items() if process.poll() is not None]
            assert not exited_services, f"{exited_services} exited unexpectedly:\n{replica.read_logs()[-4000:]}"
        with suppress(httpx.TransportError):
            return all(replica.get_probe(name, "ready").is_success for name in names for replica in self.replicas)

    def start_all_services(self):
        self.spawn_missing_services()
        for name in SERVICES:
            wait_until(lambda name=name: self.is_ready(name), STARTUP_TIMEOUT_SECONDS)
        for replica in self.replicas:
            self._initial_cpu_seconds |= {process: _get_cpu_seconds(process) for process in replica.processes.values()}

    def get_busiest_replica(self, name):
        """Return the replica with the most CPU time since all were ready. A fault in an idle one tests nothing."""

        def get_cpu_seconds_since_ready(replica):
            process = replica.processes[name]
            if process not in self._initial_cpu_seconds:
                return 0
            return _get_cpu_seconds(process) - self._initial_cpu_seconds[process]

        return max(self.list_running_replicas(name), key=get_cpu_seconds_since_ready)

    def kill(self, name, replicas):
        for replica in replicas:
            replica.stop(name, signal_number=signal.SIGKILL)

    @contextmanager
    def pause(self, name, replica):
        process = replica.processes[name]
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    @contextmanager
    def duplicate_messages(self):
        self.execute_sql(_CREATE_DUPLICATE_FUNCTION)
        for schema in _SCHEMAS:
            condition = "for each row when (old.added_at > 'epoch')"
            self.execute_sql(
                f"create trigger duplicate_message after delete on {schema}.outbox {condition}"
                " execute function duplicate_message()"
            )
        try:
            yield
        finally:
            self.execute_sql("drop function duplicate_message cascade")

    def list_unfinished_jobs(self, workspace):
        query = "select id from {}.jobs where workspace = $1 and finished_at is null"
        return self.execute_sql(" union all ".join(map(query.format, WORKERS)), workspace)


def _get_cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])
