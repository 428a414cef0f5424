"""Prints a run's plan, progress and results. The modules that display them are imported after the run has started."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from rematch.client import Client
from rematch.errors import ExitStatus
from rematch_contracts.events import CommandResult, Status
from rematch_contracts.models.experiments import Plan
from rematch_reporting import summaries
from rematch_reporting.escaping import escape_control_characters

if TYPE_CHECKING:
    from rematch.result import Result


def print_preview(plan: Plan | None, as_json: bool) -> None:
    assert plan
    print(plan.model_dump_json(indent=2) if as_json else escape_control_characters(summaries.format_plan(plan)))


def print_start_notice(plan: Plan | None, as_json: bool) -> None:
    """`plan` is None if the command re-attached to an unfinished run."""
    if not as_json or sys.stderr.isatty():
        notice = summaries.format_plan(plan) if plan else "Already running: re-attaching."
        print(escape_control_characters(notice), file=sys.stderr)


def print_plan(command_result: CommandResult, as_json: bool) -> None:
    """Print the plan of a start command: to standard output for a preview, and otherwise to standard error."""
    if command_result.experiment is None:
        print_preview(command_result.plan, as_json)
    else:
        print_start_notice(command_result.plan, as_json)


def print_result(result: "Result", as_json: bool) -> None:
    from rematch.output import terminal, terminal_report

    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        print()
        terminal_report.print_results(result, terminal.create_console())


def wait_for_run(client: Client, experiment_id: str, *, is_quiet: bool = False) -> ExitStatus:
    """Show progress until the run ends. The returned status ignores gates."""
    from rematch.run import Run

    try:
        experiment = Run(client, experiment_id).wait(quiet=is_quiet)
    except KeyboardInterrupt:
        hint = f"The same command re-attaches, and `rematch cancel {experiment_id}` stops it."
        print(f"\nThe run continues. {hint}", file=sys.stderr)
        raise
    return ExitStatus.FAILED if experiment.status is Status.FAILED else ExitStatus.FINISHED


def follow_run(client: Client, experiment_id: str, as_json: bool, report_files: Iterable[Path] = ()) -> ExitStatus:
    """Show progress until the run ends, then print its results and write `report_files`."""
    wait_for_run(client, experiment_id, is_quiet=as_json)
    from rematch.result import Result

    result = Result.of(experiment_id, client)
    print_result(result, as_json)
    result.write(*report_files)
    if sys.stdout.isatty() and not as_json:  # The link is a credential, so it must not reach a log.
        print(f"In the browser: {client.create_sign_in_link(experiment_id)}")
    return result.exit_status
