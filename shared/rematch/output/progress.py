"""Shows progress on standard error: live bars on a terminal, and otherwise periodic log lines."""

import sys
import time
from collections.abc import Iterator

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from rematch.client import Client
from rematch.output.terminal import create_console, to_plain_text
from rematch_contracts.events import Status
from rematch_contracts.http.views import ExperimentView, SideView
from rematch_reporting.escaping import escape_control_characters
from rematch_reporting.summaries import format_side_label

_LOG_INTERVAL_SECONDS = 10


def watch_progress(client: Client, experiment_id: str, *, is_quiet: bool) -> Iterator[ExperimentView]:
    """Show and yield each update until the Experiment ends. With `is_quiet`, a log gets only new wait reasons."""
    if sys.stderr.isatty():
        with Live(console=create_console(stderr=True), transient=True, auto_refresh=False) as live:
            for view in client.follow(experiment_id):
                live.update(_render_bars(view), refresh=True)
                yield view
        return
    logged_wait_reasons: list[str] = []
    logged_at = time.monotonic()
    for view in client.follow(experiment_id, every=1):
        wait_reasons = [side.waiting_for for side in view.get_sides().values() if side.waiting_for]
        is_log_due = not is_quiet and time.monotonic() - logged_at > _LOG_INTERVAL_SECONDS
        if not view.status.is_terminal and (wait_reasons != logged_wait_reasons or is_log_due):
            logged_wait_reasons, logged_at = wait_reasons, time.monotonic()
            parts = (
                f"{format_side_label(view.kind, role)}: {side.status}, {_format_counts(side)}"
                for role, side in view.get_sides().items()
            )
            print(escape_control_characters(" | ".join(parts)), file=sys.stderr)
        yield view


def _format_counts(side: SideView) -> str:
    parts = []
    if side.to_replay:
        parts.append(f"{side.replayed:,}/{side.to_replay:,} replayed")
    if side.failed:
        parts.append(f"{side.failed:,} failed")
    if side.evaluations_due:
        parts.append(f"{side.evaluations:,}/{side.evaluations_due:,} scored")
    if side.waiting_for:
        parts.append(f"waiting for {side.waiting_for}")
    if side.status is Status.FAILED and side.error:
        parts.append(side.error)
    return ", ".join(parts)


def _render_bars(view: ExperimentView) -> Table:
    table = Table.grid(padding=(0, 2))
    for role, side in view.get_sides().items():
        completed_count = side.replayed + side.failed + side.evaluations
        total_count = side.to_replay + side.evaluations_due
        bar = ProgressBar(total_count or 1, completed_count, width=20, complete_style="blue", finished_style="blue")
        label = to_plain_text(format_side_label(view.kind, role), "bold")
        table.add_row(label, to_plain_text(side.status), bar, to_plain_text(_format_counts(side)))
    return table
