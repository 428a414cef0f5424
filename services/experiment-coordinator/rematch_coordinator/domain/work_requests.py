"""Builds the requests to workers: for a replay, for scores or for a summary."""

from collections.abc import Iterator

from rematch_contracts.base import Hash, compute_fingerprint
from rematch_contracts.experiment_progress import Summary
from rematch_contracts.models.catalogue import Evaluator
from rematch_contracts.models.erasure import format_summary_id
from rematch_contracts.models.experiments import Plan, Role
from rematch_contracts.work import ReplayRequest, ScoreRequest, SummaryRequest, get_test_case_hash
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_coordinator.domain.conversation_state import ConversationState
from rematch_coordinator.domain.decision import Decision, ExperimentRequest


def decide_resend(aggregate: WorkspaceAggregate, conversations: list[ConversationState]) -> Decision:
    """Repeat the requests without a result: those of `conversations`, and the loaded Experiments' summaries."""
    decision = Decision()
    for conversation in conversations:
        decision.requests += _iter_pending_requests(aggregate, conversation)
    for experiment in aggregate.experiments.values():
        summary = experiment.summary
        if summary and summary.brief and not summary.result:
            decision.requests.append((experiment.id, build_summary_request(experiment.id, summary, summary.brief)))
    return decision


def _iter_pending_requests(
    aggregate: WorkspaceAggregate, conversation: ConversationState
) -> Iterator[ExperimentRequest]:
    if conversation.result is None:
        requester = conversation.references[0]
        plan = aggregate.experiments[requester.experiment].plan
        request = build_replay_request(
            aggregate.workspace, plan, requester.role, requester.result_index, conversation.id, conversation.has_scripts
        )
        yield requester.experiment, request
    for attempt in conversation.pending_attempts:
        references = [
            reference for reference in conversation.references if attempt in reference.pending_scores.values()
        ]
        if not references:
            continue
        evaluators = {
            version: aggregate.experiments[reference.experiment].plan.get_evaluators_by_version()[version]
            for reference in references
            for version, pending_attempt in reference.pending_scores.items()
            if pending_attempt == attempt
        }
        requester = references[0]
        plan = aggregate.experiments[requester.experiment].plan
        score_request = build_score_request(
            plan, requester.role, requester.result_index, conversation, attempt, list(evaluators.values())
        )
        yield requester.experiment, score_request


def build_summary_request(experiment_id: str, summary: Summary, summary_input: Hash) -> SummaryRequest:
    return SummaryRequest(
        id=format_summary_id(experiment_id, summary.number),
        lane=summary.model.lane,
        experiment=experiment_id,
        summary=summary.number,
        model=summary.model.definition,
        brief=summary_input,
    )


def build_replay_request(
    workspace: str, plan: Plan, role: Role, result_index: int, conversation_id: str, has_scripts: bool
) -> ReplayRequest:
    side, test_case_hash = plan.sides[role], get_test_case_hash(conversation_id)
    assert side.pipeline
    exclusion_keys = [compute_fingerprint(workspace, "test case", test_case_hash)] if has_scripts else []
    if plan.dataset.sequential:
        exclusion_keys.append(compute_fingerprint(workspace, "Dataset", plan.dataset.name))
    credentials, guide = plan.credentials, plan.guide
    if guide and credentials and credentials.guide:
        guide = guide.model_copy(update={"secret_version": credentials.guide})
    return ReplayRequest(
        id=conversation_id,
        lane=side.pipeline.lane,
        rank=result_index // side.repetitions,
        exclusive=exclusion_keys or None,
        test_case=test_case_hash,
        mode=plan.mode,
        local=plan.local,
        pipeline=side.pipeline.definition,
        snapshot=side.pipeline.snapshot,
        secret_version=credentials.get_version(side.pipeline.secret) if credentials else None,
        guide=guide,
    )


def format_score_request_id(conversation_id: str, attempt: int) -> str:
    return f"{conversation_id}.{attempt}"


def build_score_request(
    plan: Plan,
    role: Role,
    result_index: int,
    conversation: ConversationState,
    attempt: int,
    evaluators: list[Evaluator],
) -> ScoreRequest:
    """All `evaluators` must have the same concurrency key and the same secret."""
    assert conversation.result
    return ScoreRequest(
        id=format_score_request_id(conversation.id, attempt),
        lane=evaluators[0].lane,
        rank=result_index // plan.sides[role].repetitions,
        test_case=get_test_case_hash(conversation.id),
        mode=plan.mode,
        conversation=conversation.id,
        attempt=attempt,
        transcript=conversation.result.transcript,
        evaluators={evaluator.version: evaluator.definition for evaluator in evaluators},
        keep_prompts=True if plan.kind == "trial" else None,
        local=plan.local,
        secret_version=plan.credentials.get_version(evaluators[0].secret) if plan.credentials else None,
    )
