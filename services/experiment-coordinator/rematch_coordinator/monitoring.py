"""The coordinator's log lines and Prometheus metrics."""

import logging

from prometheus_client import Counter, Gauge

from rematch_contracts.events import ExperimentStopped, SideStopped, StatusChanged
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_runtime.observability import logs

log = logging.getLogger(__name__)

RUNNING_EXPERIMENTS = Gauge("rematch_experiments_running", "Experiments that have not ended.")
_SPEND = Counter("rematch_spend_usd", "Priced calls of replays, judges and the guide.", ["workspace"])


def report_commit(aggregate: WorkspaceAggregate) -> None:
    """Count the cost and log the status changes of the transaction that has just committed."""
    if aggregate.experiments or aggregate.uncommitted_cost:
        _SPEND.labels(aggregate.workspace).inc(aggregate.uncommitted_cost)
    for event in aggregate.uncommitted.events:
        match event:
            case StatusChanged():
                message = f"The Experiment is {event.status}"
            case SideStopped():
                message = f"The {event.role.title()} stopped: {event.reason}"
            case ExperimentStopped():
                message = f"The Experiment stopped early, for its {event.reason}"
            case _:
                continue
        trace_context = aggregate.get_trace_context(event.experiment)
        log.info("%s", message, extra=logs.build_log_extra(aggregate.workspace, trace_context))
