"""A replay as a state machine: the next step, and the transition for each outcome. No I/O."""

from datetime import datetime
from enum import StrEnum, auto
from typing import Any, Self

from pydantic import ConfigDict, Field

from rematch_contracts.base import Model
from rematch_contracts.models.conversations import (
    Conversation,
    Document,
    Message,
    ReplayMode,
    TestCase,
    ToolCall,
    Turn,
    Usage,
    compute_usage_metrics,
    extract_text,
    extract_tool_calls,
)
from rematch_contracts.models.templates import as_text
from rematch_contracts.work import GuideAnswer, ReplayResult
from rematch_replay.tool_results.recorded import find_recorded_call_index, list_recorded_calls
from rematch_replay.tool_results.recording_end import has_reached_recording_end

_MAX_EXTRA_TOOL_CALLS = 20
"""A model is considered to be looping if one turn has this many more tool calls than the whole recording."""


class Step(StrEnum):
    SETUP = auto()
    CALL = auto()
    GUIDE = auto()
    CLEANUP = auto()
    RESTART = auto()
    DONE = auto()


class ScriptOutcome(Model):
    inputs: dict[str, Any] | None = None
    values: Any = None
    error: str | None = None
    log: str | None = None
    credentials: list[dict[str, str]] = Field(default_factory=list)
    """The variables with a credential that the script obtained, each as a mapping of one name to its value."""


class ReplayState(Model):
    """Stored as a job's checkpoint. The aliases are the stored field names, and must not change."""

    model_config = ConfigDict(serialize_by_alias=True)

    step: Step
    pipeline_session_id: str = Field(alias="session")
    messages: list[Message]
    conversation: Conversation
    inputs: dict[str, Any]
    values: Any = Field(default_factory=dict)
    """Set by the setup script, and passed to the cleanup script."""
    credentials: list[dict[str, str]] | None = None
    """`ScriptOutcome.credentials` of the setup script, which are redacted from later responses and logs."""
    needs_cleanup: bool = Field(default=False, alias="cleanup_owed")
    has_unconfirmed_request: bool = Field(default=False, alias="in_doubt")
    """A setup script or a non-repeatable request has started, and its outcome is not recorded yet."""
    needs_restart: bool = Field(default=False, alias="restarts")
    used_call_indexes: list[int] = Field(default_factory=list, alias="used_results")
    """The recorded tool calls whose results have been sent."""
    approval_count: int = Field(default=0, alias="approvals")
    guide_cost: float | None = None
    abandoned_cost: float = 0
    """The cost of the pipeline's calls in sessions before a restart."""
    error: str | None = None
    is_misconfigured: bool = Field(default=False, alias="misconfigured")
    has_cleanup_failed: bool = Field(default=False, alias="cleanup_failed")
    started_at: datetime | None = None
    stall_seconds: float = 0
    unmeasured_turn: int | None = None
    """The number of the latest turn that has a call of unknown duration."""

    @classmethod
    def from_test_case(cls, case: TestCase, pipeline_session_id: str) -> Self:
        messages = case.get_opening_messages()
        first_turn = Turn(request=extract_text(messages[-1].content))
        return cls(
            step=Step.SETUP if case.has_scripts else Step.CALL,
            session=pipeline_session_id,
            messages=messages,
            conversation=Conversation(session_id=pipeline_session_id, turns=[first_turn]),
            inputs=case.inputs,
        )

    @property
    def _session_cost(self) -> float:
        return sum(call.cost for turn in self.conversation.turns for call in turn.llm_calls if call and call.cost)

    @property
    def total_cost(self) -> float:
        """The cost in USD of all priced calls so far, including the guide's."""
        return self._session_cost + self.abandoned_cost + (self.guide_cost or 0)

    def build_restarted_state(self, case: TestCase, pipeline_session_id: str) -> Self:
        """Return the initial state of a new session, which retains only the costs."""
        state = self.from_test_case(case, pipeline_session_id)
        state.abandoned_cost, state.guide_cost = self.abandoned_cost + self._session_cost, self.guide_cost
        return state

    def suspend(self, is_stateless: bool) -> None:
        """Prepare to resume later. A pipeline's session may expire meanwhile, so a stateful replay will restart."""
        self.has_unconfirmed_request = False
        if not is_stateless:
            self.needs_restart = True
            if self.step is not Step.GUIDE:  # The guide's answer may be paid for, so it is recorded before the restart.
                self._end_conversation()

    def recover_from_crash(self, has_side_effects: bool) -> None:
        """An unconfirmed request may have had its effect, so the conversation cannot continue after one."""
        if self.has_unconfirmed_request:
            reason = (
                "The replay service stopped during a request, which may have had its effect, so it was not sent again."
            )
            self.restart_or_fail(has_side_effects and self.step is Step.CALL, reason)

    def restart_or_fail(self, has_side_effects: bool, reason: str) -> None:
        """Abandon the conversation. Restart it after the cleanup, or fail with `reason` if `has_side_effects`."""
        if has_side_effects:
            self.record_failure(reason)
        else:
            self.has_unconfirmed_request = False
            self.needs_restart = True
            self._end_conversation()

    def cancel(self, reason: str) -> None:
        """Fail with `reason`, unless the conversation is complete: its calls are already paid for."""
        if self.needs_restart or self.step not in (Step.CLEANUP, Step.DONE):
            self.record_failure(reason)

    def record_failure(self, error: str, is_misconfigured: bool = False) -> None:
        """End the conversation. An earlier error takes precedence over `error`."""
        self.error = self.error or error
        self.is_misconfigured = is_misconfigured
        self.has_unconfirmed_request = self.needs_restart = False
        self._end_conversation()

    def record_setup(self, outcome: ScriptOutcome) -> None:
        self.has_unconfirmed_request = False
        self.step = Step.CALL
        self.conversation.setup_log = outcome.log
        self.credentials = outcome.credentials or None
        if outcome.inputs is not None:
            self.inputs, self.values = outcome.inputs, outcome.values
        if outcome.error:
            self.record_failure(f"The setup script failed: {outcome.error}")

    def record_cleanup(self, outcome: ScriptOutcome) -> None:
        self.needs_cleanup = False
        self.has_cleanup_failed = bool(outcome.error)
        self.conversation.cleanup_log = outcome.log
        self._end_conversation()

    def record_call(
        self,
        seconds: float | None,
        llm_calls: list[Usage | None],
        tool_calls: list[ToolCall],
        documents: list[Document],
    ) -> None:
        """Add one call to the current turn. If `seconds` is None, the whole turn has no duration."""
        turn, turn_number = self.conversation.turns[-1], len(self.conversation.turns)
        if seconds is None or self.unmeasured_turn == turn_number:
            turn.duration = None
            self.unmeasured_turn = turn_number
        else:
            turn.duration = round((turn.duration or 0) + seconds, 6)
        turn.llm_calls.extend(llm_calls)
        turn.tool_calls.extend(tool_calls)
        turn.documents.extend(documents)

    def record_reply(self, message: Message, case: TestCase, mode: ReplayMode) -> None:
        """Append the assistant's `message`, and choose the next step."""
        self.has_unconfirmed_request = False
        turns = self.conversation.turns
        split = message.split_reasoning(is_complete=True)  # The transport has removed unfinished reasoning.
        if self.conversation.cut_off and not message.tool_calls:
            # Text before a tool call must not be scored in place of an answer that was cut off.
            split = split._replace(is_unfinished=True)
        turns[-1].record_message(split)
        self.messages.append(message)
        if message.tool_calls:
            self._answer_tool_calls(message, case, mode)
            return
        message.content = message.content or ""
        if mode is ReplayMode.FIRST_USER_MESSAGE_AUTO_APPROVE:
            self.step = Step.GUIDE
        elif mode is ReplayMode.ALL_USER_MESSAGES and (remaining_messages := case.get_user_messages()[len(turns) :]):
            self._start_turn(remaining_messages[0])
        else:
            self._end_conversation()

    def record_guide_answer(self, answer: GuideAnswer, text: str, max_follow_ups: int) -> None:
        if answer.cost is not None:
            self.guide_cost = (self.guide_cost or 0) + answer.cost
        is_session_abandoned, self.needs_restart = self.needs_restart, False
        if answer.decision is None:  # Ending normally would let an incomplete conversation be scored.
            self.record_failure(f"The guide failed: {text}", bool(answer.misconfigured))
        elif answer.decision == "END":
            self.conversation.ending_reason = text or None
            self._end_conversation()
        elif self.approval_count >= max_follow_ups:
            self.conversation.ending = "capped"
            self.conversation.ending_reason = (
                f"The guide would have approved again, after {self.approval_count} approvals."
            )
            self._end_conversation()
        elif is_session_abandoned:
            self.needs_restart = True
            self._end_conversation()
        else:
            self.approval_count += 1
            self._start_turn(Message(role="user", content=text))

    def build_result(self, conversation_id: str, now: datetime) -> ReplayResult:
        turns = self.conversation.turns
        # The duration, tokens and cost of a partial conversation are not comparable.
        metrics: dict[str, Any] = {} if self.error else compute_usage_metrics(turns) | {"finished_at": now}
        lost_cost = self.abandoned_cost + (self._session_cost if metrics.get("cost") is None else 0)
        return ReplayResult(
            id=conversation_id,
            turns=len(turns),
            approvals=self.approval_count or None,
            guide_cost=self.guide_cost,
            lost_cost=lost_cost or None,
            ending=self.conversation.ending,
            cut_off=self.conversation.cut_off,
            cleanup_failed=self.has_cleanup_failed or None,
            misconfigured=self.is_misconfigured or None,
            started_at=self.started_at,
            stall_seconds=round(self.stall_seconds, 3) or None,
            **metrics,
        )

    def _start_turn(self, message: Message) -> None:
        self.messages.append(message)
        self.conversation.turns.append(Turn(request=extract_text(message.content)))
        self.step = Step.CALL

    def _end_conversation(self) -> None:
        if self.needs_cleanup:
            self.step = Step.CLEANUP
        elif self.needs_restart:
            self.step = Step.RESTART
        else:
            self.step = Step.DONE

    def _answer_tool_calls(self, message: Message, case: TestCase, mode: ReplayMode) -> None:
        turn, turn_index = self.conversation.turns[-1], len(self.conversation.turns) - 1
        recorded_calls = list_recorded_calls(case)
        for index, requested_call in enumerate(message.tool_calls or ()):
            requested_call.id = requested_call.id or f"call_{len(self.messages)}_{index}"
            requested_call.type = "function"
        calls = extract_tool_calls(message)
        turn.tool_calls += calls
        for call in calls:
            recorded_index = find_recorded_call_index(call, turn_index, recorded_calls, self.used_call_indexes)
            if recorded_index is not None:
                self.used_call_indexes.append(recorded_index)
                call.result = recorded_calls[recorded_index].call.result
            self.messages.append(Message(role="tool", tool_call_id=call.id, content=call.result))
        unmatched_call = next((call for call in calls if call.result is None), None)
        if unmatched_call and has_reached_recording_end(self.conversation, case, mode):
            self._end_conversation()
        elif unmatched_call:
            arguments = as_text(unmatched_call.arguments)[:500]
            self._record_divergence(f"The recording has no result for {unmatched_call.name}({arguments}).")
        elif len(turn.tool_calls) > len(recorded_calls) + _MAX_EXTRA_TOOL_CALLS:
            self._record_divergence(f"It made {len(turn.tool_calls)} tool calls without answering.")

    def _record_divergence(self, reason: str) -> None:
        self.conversation.ending = "diverged"
        self.conversation.ending_reason = reason
        self._end_conversation()
