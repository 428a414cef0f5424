"""Runs an Experiment and injects the faults of a schedule."""

import math
import time
from contextlib import nullcontext

from tests.chaos.cluster import STARTUP_TIMEOUT_SECONDS, WORKERS
from tests.support.system import wait_until

BUDGET = 0.001
"""About a quarter of what the Experiment costs."""
LEASE_EXPIRY_SECONDS = 8
_CALL_MARGIN = 30
"""Calls that are answered beyond a step's `after_calls`. Later calls block, so the run cannot end before the step."""


class FaultInjector:
    def __init__(self, experiment, kafka, postgres):
        self._experiment, self._cluster, self._calls = experiment, experiment.cluster, experiment.calls
        self._servers = {"kafka": kafka, "postgres": postgres}
        self._next_limit = math.inf

    def run_schedule(self, schedule):
        with self._cluster.duplicate_messages() if schedule.has_duplicate_messages else nullcontext():
            self._run_steps(schedule.scenario, schedule.steps)
            return self._experiment.wait_for_outcome()

    def _run_steps(self, scenario, steps):
        experiment, calls = self._experiment, self._calls
        if scenario == "rescore":  # A rescore requires an Experiment that has ended.
            experiment.start()
            experiment.wait_for_end()
            calls.rescore_count += 1
        initial_call_count = len(calls.received)
        first_limit, *limits = [*(initial_call_count + step.after_calls + _CALL_MARGIN for step in steps), math.inf]
        calls.response_limit = first_limit
        if scenario == "rescore":
            experiment.run_action("rescore")
        else:
            budget = BUDGET if scenario == "budget" else None
            experiment.start(
                has_draft_baseline=scenario == "change", stop_early=scenario == "stop_early", max_cost=budget
            )
        for step, self._next_limit in zip(steps, limits, strict=True):
            experiment.wait_for_calls(initial_call_count + step.after_calls)
            getattr(self, f"_inject_{step.kind}")(step.target)
            self._release_calls()
        if scenario == "budget":
            view = experiment.wait_for_end()
            assert view["stopped"]["reason"] == "budget", view["stopped"]
            assert view["spent"] <= BUDGET, f"Spent {view['spent']} with a budget of {BUDGET}"
            experiment.run_action("continue", max_cost=1)

    def _release_calls(self):
        self._calls.response_limit = self._next_limit

    def _inject_kill(self, service, replicas=None):
        self._cluster.kill(service, replicas or [self._cluster.get_busiest_replica(service)])
        self._experiment.record_in_flight(service)
        self._cluster.spawn_missing_services()

    def _inject_kill_in_recovery(self, service):
        """Kill both replicas, and kill their replacements as soon as they have resumed the work."""
        self._inject_kill(service, self._cluster.replicas)
        call_count = self._calls.count_calls(service)
        self._release_calls()
        wait_until(lambda: self._cluster.is_ready(service), STARTUP_TIMEOUT_SECONDS)
        if service in WORKERS:
            deadline = time.monotonic() + 2  # The worker may have no pending call.
            wait_until(lambda: self._calls.count_calls(service) > call_count or time.monotonic() > deadline)
        self._inject_kill(service, self._cluster.replicas)

    def _inject_pause(self, service):
        if service in WORKERS:  # A partly sent request would be in flight without the mock recording it.
            self._calls.response_limit = len(self._calls.received)
            self._wait_until_calls_stop()
        with self._cluster.pause(service, self._cluster.get_busiest_replica(service)):
            self._experiment.record_in_flight(service)
            self._release_calls()
            time.sleep(LEASE_EXPIRY_SECONDS)
        self._wait_until_calls_stop()  # Calls of the resumed replica count even if the Experiment has ended.

    def _wait_until_calls_stop(self):
        call_count = None
        while call_count != len(self._calls.received):
            call_count = len(self._calls.received)
            time.sleep(0.6)

    def _inject_restart(self, server, while_stopped=lambda: None):
        self._servers[server].crash()
        self._release_calls()
        while_stopped()
        self._servers[server].start()

    def _inject_wipe(self, server):
        self._inject_restart(server, self._servers[server].wipe)

    def _inject_outage(self, server):
        self._inject_restart(server, lambda: time.sleep(LEASE_EXPIRY_SECONDS))

    def _inject_cancel(self, _):
        self._experiment.run_action("cancel")
        self._experiment.run_action("continue")

    def _inject_change(self, _):
        self._experiment.replace_draft_baseline()
