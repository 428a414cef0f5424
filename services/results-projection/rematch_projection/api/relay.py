"""Sends a command to the coordinator, and waits until its outcome is projected."""

import uuid
from typing import Annotated

from fastapi import Depends, Header

from rematch_contracts import commands
from rematch_contracts.base import Slug
from rematch_contracts.envelope import MAX_MESSAGE_BYTES, Topic, TraceContext, decode_message, parse_traceparent
from rematch_contracts.events import CommandAccepted, CommandRejected
from rematch_projection.api.bodies import build_too_large_error
from rematch_projection.api.context import Context, ContextDependency
from rematch_projection.errors import ApiError

_MAX_SEND_ATTEMPTS = 6
_ATTEMPT_TIMEOUT_SECONDS = 10
_HTTP_STATUS_BY_CODE = {
    "not_found": 404,
    "version_taken": 409,
    "id_taken": 409,
    "still_running": 409,
    "needs_confirmation": 409,
}


async def wait_for_outcome(context: Context, workspace: str, command_id: str, timeout_seconds: float) -> bytes | None:
    query = "select message from outcomes where workspace = $1 and command = $2"
    pool = context.service.pool
    return await context.event_consumer.wait_until(
        command_id, lambda: pool.fetchval(query, workspace, command_id), timeout_seconds
    )


class CommandRelay:
    def __init__(self, context: Context, command_id: str | None, traceparent: str | None = None) -> None:
        self._context = context
        self._trace_context = TraceContext(traceparent=parse_traceparent(traceparent))
        self._command_id = command_id or uuid.uuid4().hex
        self._has_idempotency_key = command_id is not None

    async def __call__(self, workspace: str, command: commands.Command) -> CommandAccepted:
        context = self._context
        message = context.service.build_message(
            Topic.COMMANDS, workspace, command, self._command_id, self._trace_context
        )
        if len(message.message) > MAX_MESSAGE_BYTES:
            raise build_too_large_error()
        outcome_message = (
            await wait_for_outcome(context, workspace, self._command_id, 0) if self._has_idempotency_key else None
        )
        for _ in range(_MAX_SEND_ATTEMPTS):  # Retried in case the broker loses the message.
            if not outcome_message:
                await context.service.publish([message])
                outcome_message = await wait_for_outcome(context, workspace, self._command_id, _ATTEMPT_TIMEOUT_SECONDS)
        if not outcome_message:
            unavailable_services = (
                " and ".join(await context.outages.list_unavailable_services()) or "the experiment-coordinator"
            )
            raise ApiError(
                503,
                "no_outcome",
                f"The command {self._command_id} is queued but has no outcome yet: check {unavailable_services}."
                " Send it again with that id as its Idempotency-Key to get the outcome.",
            )
        outcome: CommandAccepted | CommandRejected = decode_message(Topic.EVENTS, outcome_message).data
        if isinstance(outcome, CommandRejected):
            raise ApiError(_HTTP_STATUS_BY_CODE.get(outcome.code, 422), outcome.code, outcome.reason)
        return outcome


async def _create_relay(
    context: ContextDependency,
    idempotency_key: Annotated[Slug | None, Header()] = None,
    traceparent: Annotated[str | None, Header()] = None,
) -> CommandRelay:
    return CommandRelay(context, idempotency_key, traceparent)


RelayDependency = Annotated[CommandRelay, Depends(_create_relay)]
