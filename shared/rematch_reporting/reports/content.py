"""The content that all report formats share."""

from dataclasses import dataclass, field

from rematch_contracts.events import Status
from rematch_contracts.http.views import GateResult, Results
from rematch_contracts.models.gates import VERDICTS_WORST_FIRST
from rematch_reporting import summaries
from rematch_reporting.escaping import escape_control_characters, truncate_middle
from rematch_reporting.transcripts import TranscriptLine


@dataclass
class Example:
    """A test case, with one conversation of each side."""

    id: str
    changes: list[str]
    gates: set[str]
    """The names of the gates under which this test case is a regression."""
    expected: list[TranscriptLine]
    sides: dict[str, list[TranscriptLine]]

    def format_transcripts(self, max_length: int) -> dict[str, str]:
        """Return each side's transcript as plain text of at most `max_length` characters.

        Continuation lines are indented, so that a reply cannot impersonate another speaker.
        """
        texts = {}
        for heading, lines in self.sides.items():
            formatted_lines = (
                escape_control_characters(f"{speaker}: {truncate_middle(text.strip(), max_length // 2)}")
                for speaker, text in [*lines, *self.expected]
            )
            texts[heading] = truncate_middle(
                "\n".join(line.replace("\n", "\n  ") for line in formatted_lines), max_length
            )
        return texts


@dataclass
class Report:
    results: Results
    regressions: list[Example] = field(default_factory=list)
    changes: list[Example] = field(default_factory=list)
    """The largest changes of ungated Metrics, for which neither direction is a regression."""

    @property
    def headline(self) -> str:
        if self.results.status is Status.FAILED:
            return "No verdict: the Experiment Failed."
        if not self.results.status.is_terminal:
            return "No verdict yet: the Experiment is still running."
        if not self.results.verdict:
            return "No verdict: there are no gates."
        return summaries.VERDICT_HEADLINES[self.results.verdict]

    @property
    def outcome(self) -> str:
        """The verdict, "none" without gates, or "error" if the Experiment did not finish."""
        return (self.results.verdict or "none") if self.results.status is Status.FINISHED else "error"

    @property
    def gates(self) -> list[GateResult]:
        return sort_gates_worst_first(self.results.gates)

    @property
    def alerts(self) -> list[str]:
        """The warnings, and the reason for an early stop."""
        return list(filter(None, [*summaries.iter_warnings(self.results), summaries.format_stop(self.results)]))

    @property
    def notes(self) -> list[str]:
        return list(summaries.iter_notes(self.results))

    @property
    def examples(self) -> dict[str, list[Example]]:
        sections = {"Worst regressions": self.regressions, "Largest changes": self.changes}
        return {heading: examples for heading, examples in sections.items() if examples}


def sort_gates_worst_first(gates: list[GateResult]) -> list[GateResult]:
    return sorted(gates, key=lambda gate: VERDICTS_WORST_FIRST.index(gate.outcome))
