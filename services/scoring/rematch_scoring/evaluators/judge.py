"""Runs judge Evaluators: calls the model until it gives a valid verdict."""

import re
import uuid
from typing import Any

from rematch_contracts.base import Hash
from rematch_contracts.models import judge_context
from rematch_contracts.models.conversations import ReplayMode, TestCase, extract_text
from rematch_contracts.models.endpoints import ChatModel
from rematch_contracts.models.evaluators import EvaluatorDefinition, Judge
from rematch_contracts.models.templates import as_text
from rematch_contracts.work import Score, ScoreDetails, ScoreRequest
from rematch_providers.errors import CallError
from rematch_providers.exchange import PipelineRequest
from rematch_providers.transport import JobTransport
from rematch_scoring.evaluators.judge_prompt import JudgePrompt, build_prompt, build_verdict_schema
from rematch_scoring.evaluators.results import EvaluationResult, sum_known_costs
from rematch_scoring.evaluators.unplayed_turns import EvaluatedConversation
from rematch_scoring.evaluators.verdicts import InvalidVerdictError, parse_verdict

_MAX_ATTEMPTS = 2
"""The maximum number of responses requested to obtain a valid verdict."""
_MAX_STORED_REPLY_LENGTH = 20_000
_SCHEMA_REJECTION_STATUSES = (400, 404, 415, 422, 500, 501)
"""OpenRouter answers 404 if no provider supports structured output, and LiteLLM answers 500."""
_SCHEMA_REJECTION_MESSAGE = re.compile(r"response_format|json_schema|output_config|structured.output", re.IGNORECASE)
_OUTDATED_PLAN_ERROR = (
    "This Experiment was started by a release whose judges received no system prompt, attachment or variable, so this"
    " score would follow other rules than the earlier ones. Rerun the failed evaluations: that scores both sides again."
)


async def run_judge(
    transport: JobTransport,
    request: ScoreRequest,
    definition: EvaluatorDefinition,
    version: Hash,
    transcript: bytes,
    case_json: bytes,
) -> EvaluationResult:
    """Return the score of the judge in `definition`. A test case that it cannot receive whole is errored, unsent."""
    judge = definition.judge
    assert judge
    if version in request.evaluators and (
        judge_context.has_placeholders(judge.prompt) or judge_context.has_context(case_json)
    ):
        return Score(error="temporary"), ScoreDetails(error=_OUTDATED_PLAN_ERROR)
    conversation = EvaluatedConversation.model_validate_json(transcript)
    case = TestCase.model_validate_json(case_json)
    is_guided = request.transcript is not None and request.mode is ReplayMode.FIRST_USER_MESSAGE_AUTO_APPROVE
    try:
        prompt = build_prompt(judge, conversation, case, definition.per, is_guided=is_guided)
    except ValueError as error:
        return Score(error="code"), ScoreDetails(error=f"Not judged: {error}")
    return await _request_verdict(transport, judge, prompt, store_prompt=bool(request.keep_prompts))


async def _request_verdict(
    transport: JobTransport, judge: Judge, prompt: JudgePrompt, *, store_prompt: bool
) -> EvaluationResult:
    """A failed call or an invalid verdict gives a score with a temporary error."""
    details = ScoreDetails(prompts=[prompt.text] if store_prompt else [])
    schema: dict[str, Any] | None = build_verdict_schema(judge)
    costs: list[float | None] = []
    while True:
        request = PipelineRequest([prompt.to_message()], uuid.uuid4().hex, schema=schema)
        try:
            response = await transport.call_endpoint(judge, request)
        except CallError as error:
            if schema and _should_retry_without_schema(judge, error):
                schema = None
                continue
            details.error = str(error)
            if prompt.attachments:
                details.error += " (the request included the user's attachments)"
            return Score(error="temporary", cost=sum_known_costs(costs)), details
        costs.append(response.cost)
        text = extract_text(response.message.content) if response.message else ""
        reply = text or response.output
        try:
            value, rationale = parse_verdict(judge, reply, prompt.judge_input, is_truncated=response.is_truncated)
        except InvalidVerdictError as error:
            if len(costs) < _MAX_ATTEMPTS:
                continue
            details.error = f"{error}. Its reply: {as_text(reply)[:_MAX_STORED_REPLY_LENGTH]}"
            return Score(error="temporary", cost=sum_known_costs(costs)), details
        details.rationales = {"value": rationale} if rationale else {}
        score = Score(values={} if value is None else {"value": value}, cost=sum_known_costs(costs))
        return score, (details if rationale or store_prompt else None)


def _should_retry_without_schema(judge: Judge, error: CallError) -> bool:
    """Return True if the request may succeed without structured output, and can be sent again."""
    if not isinstance(judge.endpoint, ChatModel):
        return False
    if judge.endpoint.side_effects and (error.status or 500) >= 500:
        return False
    return error.status in _SCHEMA_REJECTION_STATUSES or bool(_SCHEMA_REJECTION_MESSAGE.search(str(error)))
