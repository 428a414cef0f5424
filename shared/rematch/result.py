"""An Experiment's results, with their conversions to text, HTML, DataFrames and reports."""

import io
import os
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rematch.client import Client, build_experiment_path
from rematch.errors import ExitStatus, RematchError, convert_input_errors
from rematch.output import frames, report_examples, terminal_report
from rematch.output.terminal import create_text_console
from rematch_contracts.events import Status
from rematch_contracts.http.views import CaseDetail, Results
from rematch_reporting import reports
from rematch_reporting.reports.content import Report

if TYPE_CHECKING:
    from pandas import DataFrame


class Result(Results):
    """The results document: `verdict`, `gates`, `metrics`, `stopped` and the rest are its fields."""

    _client: Client

    @classmethod
    def of(cls, experiment: str, client: Client | None = None) -> Self:
        """Fetch the results of the Experiment with the id `experiment`."""
        client = client or Client.connect()
        result = client.get(cls, build_experiment_path(experiment, "results"))
        result._client = client
        return result

    @property
    def exit_status(self) -> ExitStatus:
        """The exit status of `rematch compare` for these results."""
        if self.status is Status.FAILED:
            return ExitStatus.FAILED
        if self.verdict == "fail":
            return ExitStatus.GATE_FAILED
        return ExitStatus.INCONCLUSIVE if self.verdict == "inconclusive" else ExitStatus.FINISHED

    def case(self, test_case: str) -> CaseDetail:
        """Fetch both sides' conversations, scores and rationales for the id `test_case`."""
        return self._client.get_test_case(self.id, test_case)

    def metrics_frame(self) -> "DataFrame":
        """Return a row for each Metric, or for each of its labels."""
        return frames.build_metrics_frame(self.metrics)

    def cases_frame(self) -> "DataFrame":
        """Return a row for each test case and Metric."""
        return frames.build_cases_frame(self._client.iter_case_rows(self.id))

    def write(self, *files: str | os.PathLike[str]) -> None:
        """Write a report to each file, in the format of its suffix: `.md`, `.xml` for JUnit, or `.html`."""
        if not files:
            return
        if self.baseline is None:
            raise RematchError(f"A report compares two sides, and {self.id} has one.")
        report = report_examples.build_report(self, self._client)
        with convert_input_errors():
            for file in files:
                reports.write_report(report, Path(file))

    def __repr__(self) -> str:
        buffer = io.StringIO()
        terminal_report.print_results(self, create_text_console(buffer))
        return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())

    __str__ = __repr__

    def _repr_html_(self) -> str:
        from rematch_reporting.reports import html

        return html.render_fragment(Report(self))
