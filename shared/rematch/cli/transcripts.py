"""Prints conversations, with their scores and script logs."""

from collections.abc import Iterable, Iterator

from rich.padding import Padding

from rematch.output.terminal import create_console, to_plain_text
from rematch_contracts.http.views import CaseDetail, ReplayDetail, SessionDetail
from rematch_contracts.models.conversations import Span
from rematch_reporting import formatting, transcripts
from rematch_reporting.transcripts import TranscriptLine


def print_case(detail: CaseDetail) -> None:
    heading = f"Test case {detail.id} (key {detail.session})"
    _print_section(heading if detail.test_case else f"{heading}, erased", transcripts.format_expected(detail))
    for role, conversations in detail.conversations.items():
        heading = role.title() if len(detail.conversations) > 1 else "Conversation"
        for conversation in conversations:
            lines = transcripts.iter_transcript_lines(conversation.transcript, conversation.error, conversation.scores)
            _print_section(f"{heading} (reused)" if conversation.reused else heading, lines)


def print_session(session: SessionDetail) -> None:
    _print_section(f"Session {session.id}", transcripts.iter_transcript_lines(session.transcript, None, []))
    for turn_number, turn in enumerate(session.transcript.turns, start=1):
        if spans := [span for span in session.test_case.spans if span.trace_id == turn.trace_id]:
            _print_section(f"Spans of turn {turn_number}", _iter_span_lines(spans))


def print_replay(replay: ReplayDetail, as_json: bool = False) -> None:
    if as_json:
        print(replay.model_dump_json(indent=2))
    else:
        lines = transcripts.iter_transcript_lines(replay.transcript, replay.error, [])
        _print_section(f"{replay.test_case} on {replay.pipeline} {replay.version}", lines)


def _iter_span_lines(spans: list[Span]) -> Iterator[TranscriptLine]:
    """Yield a line for each span in start order, indented by its depth in the trace."""
    depths: dict[str | None, int] = {}
    for span in sorted(spans, key=lambda span: span.start):
        depths[span.id] = depths.get(span.parent_id, -1) + 1
        duration = formatting.format_amount(span.end - span.start, "duration")
        yield "  " * depths[span.id] + span.name, f"{duration} {span.error or ''}"


def _print_section(heading: str, lines: Iterable[TranscriptLine]) -> None:
    console = create_console()
    console.print(to_plain_text(f"\n{heading}", "bold"))
    for speaker, text in lines:
        line = to_plain_text(f"{speaker}: ", "dim") + to_plain_text(text.rstrip())
        console.print(Padding(line, (0, 0, 0, 2), expand=False))
