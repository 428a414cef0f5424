"""Which calls in flight a run may share.

A call is made with the credentials of the run that requested it. Another run waits for it only if its credentials are
equal. Otherwise it would depend on an API key that may be invalid, and spend on it after that key's run is cancelled.
"""

from rematch_contracts.base import Hash
from rematch_contracts.models.catalogue import Evaluator
from rematch_contracts.models.credentials import RunCredentials
from rematch_contracts.models.endpoints import SecretReference
from rematch_contracts.models.experiments import Plan, Role
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_coordinator.domain.conversation_state import NOT_REQUESTED, ConversationState

_NO_CREDENTIALS = RunCredentials()


def _get_credentials(plan: Plan) -> RunCredentials:
    return plan.credentials or _NO_CREDENTIALS


def _has_same_secret(plan: Plan, other_plan: Plan, secret: SecretReference | None) -> bool:
    return _get_credentials(plan).get_identity(secret) == _get_credentials(other_plan).get_identity(secret)


def can_share_replay(aggregate: WorkspaceAggregate, plan: Plan, role: Role, conversation: ConversationState) -> bool:
    """Return False if `conversation` is being replayed with other credentials than those of `plan`."""
    if conversation.result or not conversation.references:
        return True
    other_plan = aggregate.experiments[conversation.references[0].experiment].plan
    credentials, other_credentials = _get_credentials(plan), _get_credentials(other_plan)
    pipeline = plan.sides[role].pipeline
    assert pipeline
    if conversation.has_scripts and credentials.environment != other_credentials.environment:
        return False
    return _has_same_secret(plan, other_plan, pipeline.secret) and credentials.guide == other_credentials.guide


def find_shareable_attempts(
    aggregate: WorkspaceAggregate, plan: Plan, evaluators: dict[Hash, Evaluator], conversation: ConversationState
) -> dict[Hash, int]:
    """Return the score attempts in flight that `plan` may wait for, by Evaluator version."""
    attempts = {}
    for reference in conversation.references:
        for version, attempt in reference.pending_scores.items():
            if attempt == NOT_REQUESTED or version not in evaluators:
                continue
            evaluator, other_plan = evaluators[version], aggregate.experiments[reference.experiment].plan
            # The environment variables of a code Evaluator are part of its version.
            if evaluator.kind == "code" or _has_same_secret(plan, other_plan, evaluator.secret):
                attempts[version] = attempt
    return attempts
