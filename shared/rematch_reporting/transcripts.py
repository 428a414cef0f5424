"""Formats a conversation, its scores and its script logs as (speaker, text) lines."""

import json
from collections.abc import Iterator

from rematch_contracts.http.views import CaseDetail, ScoreView
from rematch_contracts.models.conversations import Conversation
from rematch_contracts.work import TurnScore
from rematch_reporting import formatting

TranscriptLine = tuple[str, str]


def format_expected(detail: CaseDetail) -> list[TranscriptLine]:
    value = detail.test_case.expected if detail.test_case else None
    return [] if value is None else [("expected", json.dumps(value, ensure_ascii=False))]


def iter_transcript_lines(
    transcript: Conversation | None, error: str | None, scores: list[ScoreView]
) -> Iterator[TranscriptLine]:
    conversation = transcript or Conversation(turns=[])
    if conversation.setup_log is not None:
        yield "setup log", conversation.setup_log
    for turn_index, turn in enumerate(conversation.turns):
        yield "user", turn.request
        if turn.reasoning:
            yield "reasoning", turn.reasoning
        for call in turn.tool_calls:
            result = "" if call.result is None else f" → {call.result}"
            yield "tool", f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)}){result}"
        yield from (("document", document.content) for document in turn.documents)
        yield "assistant", formatting.NO_VALUE if turn.reply is None else turn.reply
        for score in scores:
            if turn_index < len(score.turns):
                yield from _iter_score_lines(score.evaluator, score.turns[turn_index])
    if conversation.cut_off:
        yield "cut off", "The provider ended a reply, at a token limit or by a filter."
    if conversation.ending_reason:
        yield conversation.ending or "the guide ended it", conversation.ending_reason
    if error:
        yield "failed", error
    if conversation.cleanup_log is not None:
        yield "cleanup log", conversation.cleanup_log
    for score in scores:
        yield from ((f"prompt for {score.evaluator}", prompt) for prompt in score.prompts)
        yield from _iter_score_lines(f"{score.evaluator} overall" if score.turns else score.evaluator, score)
        if score.error or not score.values:
            yield score.evaluator, score.error or "not applicable"


def _iter_score_lines(evaluator: str, score: ScoreView | TurnScore) -> Iterator[TranscriptLine]:
    for metric_key, value in score.values.items():
        rationale = f" ({score.rationales[metric_key]})" if metric_key in score.rationales else ""
        yield (
            evaluator if metric_key == "value" else f"{evaluator} · {metric_key}",
            (value if isinstance(value, str) else formatting.format_number(value)) + rationale,
        )
