"""One Experiment that uses every service, in its own workspace."""

import time
from contextlib import suppress
from itertools import pairwise

from rematch.errors import Unreachable
from rematch_contracts.commands import RegisterPipelineVersion
from tests.chaos.calls import CallRecorder
from tests.chaos.cluster import GUIDE_WORKSPACE
from tests.support.fixtures import GuideWorkspace
from tests.support.project import Project, build_case
from tests.support.system import wait_until

# More than early stopping dispatches ahead of an interim analysis, so the run cannot finish before it stops.
CASE_COUNT = 90
_METRIC_SOURCE = "def correct(conversation, case):\n    return 'right' in conversation.answer\n"
_VERSIONS = {"candidate": "new", "baseline": "old"}
_TIMEOUT_SECONDS = 240


class ChaosExperiment:
    def __init__(self, cluster, models, directory):
        cluster.start_all_services()
        self.cluster, self.calls = cluster, CallRecorder(models)
        self._project = Project(directory, cluster.first_replica)
        self._baseline = self.calls.build_side("old", wrong_every=30)
        self._barrier_model = models.add()
        self._id = None
        self.longest_stall_seconds = 0

    def start(self, *, has_draft_baseline=False, **fields):
        project, calls, replica = self._project, self.calls, self.cluster.first_replica
        GuideWorkspace(replica.url, replica.api_key, GUIDE_WORKSPACE).set_default_version(calls.build_guide_endpoint())
        project.client.send(RegisterPipelineVersion(**self._baseline))
        project.write_cases(map(build_case, range(CASE_COUNT)))
        judge = {"name": "good", "judge": {"prompt": "Is it good?", "range": [1, 5], **calls.build_judge_endpoint()}}
        self._id = project.start(
            calls.build_side("new", wrong_every=1),
            calls.build_side("draft", wrong_every=2) if has_draft_baseline else self._baseline,
            replay="FIRST_USER_MESSAGE_AUTO_APPROVE",
            metrics=[*project.write_metrics(_METRIC_SOURCE, "correct"), judge],
            gates=[{"metric": "correct", "max_drop": 0.02}],
            **fields,
        )

    def _send_request(self, method, path="", **options):
        client = self._project.client
        client.url = self.cluster.list_running_replicas("results-projection")[0].url

        def send_request():
            with suppress(Unreachable):  # On a busy machine, a restart can outlast the client's own retries.
                return client.request(method, f"experiments/{self._id}/{path}", **options)

        return wait_until(send_request, _TIMEOUT_SECONDS).json()

    def run_action(self, action, **options):
        self._send_request("POST", action, json=options, headers={"Idempotency-Key": f"{action}-{self._id}"})

    def replace_draft_baseline(self):
        self.run_action("change-side", role="baseline", to={"pipeline": "support", "version": "old"}, confirm=True)

    def record_in_flight(self, service):
        time.sleep(0.1)  # Requests may still be in transit to the mock.
        # The mock has one event loop, so a round trip on a new connection ends after it has read earlier requests.
        self.cluster.first_replica.http.post(
            f"{self._barrier_model.url}/chat/completions", json={}, headers={"Connection": "close"}
        )
        self.calls.record_in_flight(service, self.cluster.execute_sql, self._project.workspace)

    def wait_for_calls(self, call_count):
        wait_until(lambda: len(self.calls.received) >= call_count, _TIMEOUT_SECONDS)

    def wait_for_end(self):
        started_at = time.monotonic()
        progress_times = {None: started_at}
        while True:
            view = self._send_request("GET", params={"wait": 0.25})
            progress_times.setdefault(sum(view[role]["evaluations"] for role in _VERSIONS), time.monotonic())
            if view["status"] in ("Finished", "Failed"):
                self.longest_stall_seconds = max(
                    later - earlier for earlier, later in pairwise(progress_times.values())
                )
                return view
            assert time.monotonic() - started_at < _TIMEOUT_SECONDS, f"Not ended after {_TIMEOUT_SECONDS} s: {view}"

    def _list_test_cases(self):
        return self._send_request("GET", "test-cases", params={"limit": CASE_COUNT})["items"]

    def wait_for_outcome(self):
        """Wait until every job has ended, and return the results that do not depend on timing."""
        self.wait_for_end()
        wait_until(lambda: not self.cluster.list_unfinished_jobs(self._project.workspace))
        results = self._send_request("GET", "results")
        outcome = {name: results[name] for name in ("status", "has_failures", "verdict", "gates", "compared")}
        outcome["metrics"] = _filter_deterministic_metrics(results["metrics"])
        if not results["stopped"]:  # The amount of work done after a stop depends on timing.
            count_fields = ("turns", "approvals", "evaluations", "failed", "failed_evaluations")
            outcome |= {role: {name: results[role][name] for name in count_fields} for role in _VERSIONS}
            outcome |= {row["id"]: _filter_deterministic_metrics(row["metrics"]) for row in self._list_test_cases()}
        return outcome

    def get_cost(self):
        return self._send_request("GET")["spent"]


def _filter_deterministic_metrics(metrics):
    """Omit the duration Metric and Evaluator versions. A judge's version depends on its mock's URL."""
    return [metric | {"evaluator": None} for metric in metrics if metric["name"] != "Built-in · duration"]
