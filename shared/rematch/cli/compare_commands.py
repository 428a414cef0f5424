"""`compare` and `demo`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from rematch.cli import run_monitor
from rematch.client import Client
from rematch.errors import ExitStatus, RematchError
from rematch.experiment import Experiment
from rematch.submission import ExperimentSubmitter
from rematch_reporting import reports


def run_experiment(
    *,
    file: Path,
    is_preview: bool,
    is_fresh: bool,
    max_cost: float | None,
    report_files: Sequence[Path],
    base: str | None,
    head: str | None,
    as_json: bool,
    workspace: str | None,
) -> ExitStatus:
    if is_preview and report_files:
        raise RematchError("A preview has no results to report. Omit --preview or --report.")
    for report_file in report_files:
        reports.check_report_path(report_file)
    experiment = Experiment.from_file(file, max_cost=max_cost, workspace=workspace, base=base, head=head)
    if is_preview:
        run_monitor.print_preview(experiment.preview(fresh=is_fresh), as_json)
        return ExitStatus.FINISHED
    run = experiment.start(fresh=is_fresh)
    run_monitor.print_start_notice(run.plan, as_json)
    return run_monitor.follow_run(run.client, run.id, as_json, report_files)


def run_demo(*, as_json: bool, workspace: str | None) -> ExitStatus:
    from rematch import demo

    print("Both pipelines of this demo are scripted: no model is called. The rest is the real system.", file=sys.stderr)
    client = Client.connect(workspace)
    with demo.serve_agent() as base_url:
        command_result = ExperimentSubmitter(demo.build_experiment_file(base_url), demo.DIRECTORY).start(client)
        assert command_result.experiment
        run_monitor.print_start_notice(command_result.plan, as_json)
        return run_monitor.follow_run(client, command_result.experiment, as_json)
