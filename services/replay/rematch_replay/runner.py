"""Drives one replay's state machine: performs each step, and saves a checkpoint after it."""

import asyncio
import logging
import random
import time
from datetime import UTC, datetime
from http import HTTPStatus

from pydantic_core import to_json

from rematch_contracts.models.conversations import TestCase
from rematch_contracts.models.endpoint_config import EndpointConfig
from rematch_contracts.work import CostReport, ReplayRequest, ReplayResult
from rematch_providers.errors import CallError, truncate_body
from rematch_providers.exchange import PipelineRequest
from rematch_providers.transport import JobTransport
from rematch_replay import scripts
from rematch_replay.checkpoints import decode_checkpoint, encode_checkpoint
from rematch_replay.pauses import PauseDetector
from rematch_replay.state_machine import ReplayState, ScriptOutcome, Step
from rematch_replay.user_turns.guide_client import GuideClient
from rematch_runtime.jobs.job import MAX_CRASH_COUNT
from rematch_runtime.secrets.cipher import SecretCipher

log = logging.getLogger(__name__)


def _generate_session_id() -> str:
    """Return a unique id. It is no secret, so it avoids the system call of `uuid4`."""
    return f"{random.getrandbits(128):032x}"


class ReplayRunner:
    def __init__(
        self,
        transport: JobTransport,
        guide_client: GuideClient,
        request: ReplayRequest,
        endpoint_config: EndpointConfig,
        case: TestCase,
        pause_detector: PauseDetector,
        cipher: SecretCipher,
    ) -> None:
        self._transport = transport
        self._job = job = transport.job
        self._guide_client = guide_client
        self._request = request
        self._endpoint_config = endpoint_config
        self._case = case
        self._pause_detector = pause_detector
        self._cipher = cipher
        self._has_restarted = False
        if job.checkpoint:
            self._state = decode_checkpoint(job.checkpoint, cipher)
            self._state.recover_from_crash(endpoint_config.endpoint.side_effects)
            self._redact_script_credentials()
        else:
            self._state = ReplayState.from_test_case(case, _generate_session_id())
        if job.crash_count >= MAX_CRASH_COUNT:
            self._state.cancel(f"The replay service crashed {job.crash_count} times on this replay.")

    async def run(self) -> ReplayResult | CostReport:
        """Run the replay to its end.

        A cancelled replay that has a checkpoint is suspended or, if it has scripts, cleans up and returns a result.
        """
        job = self._job
        job.before_call = self._save_unconfirmed_request
        try:
            await self._run_steps()
        except asyncio.CancelledError:
            if not (job.is_cancelled and job.checkpoint):
                await self._clear_unconfirmed_request()
                raise
            if not self._case.has_scripts:
                return await self._suspend()
            self._state.cancel("Cancelled")
            await self._run_steps()
        except Exception as error:  # An internal error must not skip the cleanup.
            log.exception("Replay %s failed", job.id)
            self._state.record_failure(f"The replay service failed ({type(error).__name__}); see its log.")
            await self._run_steps()
        finally:
            job.before_call = None  # Break the reference cycle, which would retain the conversation until a full GC.
        return self._build_result()

    async def _suspend(self) -> CostReport:
        self._state.suspend(is_stateless=self._transport.can_repeat_requests(self._endpoint_config.endpoint))
        await self._save_checkpoint()
        return CostReport(conversation=self._job.id, cost=self._state.total_cost)

    def _build_result(self) -> ReplayResult:
        state, job = self._state, self._job
        result = state.build_result(job.id, datetime.now(UTC))
        recorded_turn_count = len(self._case.get_user_messages())
        if recorded_turn_count > 1:
            result.recorded_turns = recorded_turn_count
        result.transcript = job.content.add(state.conversation.to_canonical_json())
        if state.error:
            result.error = job.content.add(state.error.encode(errors="replace"))
        return result

    async def _run_steps(self) -> None:
        while (step := self._state.step) is not Step.DONE:
            if step is not Step.CLEANUP:
                self._job.raise_if_stopped()
            match step:
                case Step.SETUP:
                    await self._run_setup()
                case Step.CALL:
                    await self._call_pipeline()
                case Step.GUIDE:
                    await self._ask_guide()
                case Step.CLEANUP:
                    with self._job.cancellation_shield:
                        outcome = await self._run_script("cleanup")
                    self._state.record_cleanup(outcome)
                case Step.RESTART:
                    self._state = self._state.build_restarted_state(self._case, _generate_session_id())
            if self._state.step is not Step.DONE:
                await self._save_checkpoint()

    async def _save_checkpoint(self) -> None:
        with self._job.cancellation_shield:
            checkpoint = encode_checkpoint(self._state, self._transport.redactor, self._cipher)
            await self._job.save_checkpoint(self._job, checkpoint)

    def _redact_script_credentials(self) -> None:
        """Make the transport redact the setup script's credentials, except values that the test case contains.

        Those are stored anyway, and an Evaluator may look for one in the answer.
        """
        if credentials := self._state.credentials:
            case_json = self._case.to_canonical_json().decode()
            self._transport.add_credentials(
                [variable for variable in credentials if not all(value in case_json for value in variable.values())]
            )

    async def _save_unconfirmed_request(self) -> None:
        self._state.has_unconfirmed_request = True
        await self._save_checkpoint()

    async def _clear_unconfirmed_request(self) -> None:
        """A graceful stop never interrupts a request, so an unconfirmed one was rate-limited or never sent."""
        if self._job.is_stopped and self._state.has_unconfirmed_request:
            self._state.has_unconfirmed_request = False
            await self._save_checkpoint()

    async def _run_setup(self) -> None:
        with self._job.cancellation_shield:
            self._state.needs_cleanup = True
            await self._save_unconfirmed_request()
            self._state.record_setup(await self._run_script("setup"))
            self._redact_script_credentials()

    async def _run_script(self, name: scripts.ScriptName) -> ScriptOutcome:
        transport = self._transport
        return await scripts.run_script(
            name,
            self._case,
            self._state,
            transport.local_environment,
            transport.client.sandbox,
            transport.snapshot,
            transport.redactor.extend(self._state.credentials or ()),
        )

    async def _call_pipeline(self) -> None:
        state = self._state
        request = PipelineRequest(state.messages, state.pipeline_session_id, state.inputs)
        try:
            response = await self._transport.call_endpoint(self._endpoint_config, request)
        except CallError as error:
            self._handle_call_error(error)
            return
        started_at = time.time() - response.seconds
        if state.started_at is None:
            state.started_at = datetime.fromtimestamp(started_at, UTC)
        # Subtracting a pause would understate the duration, since the endpoint kept working during it.
        seconds = None if self._pause_detector.was_paused_since(started_at) else response.seconds
        state.stall_seconds += self._transport.stall_seconds
        state.record_call(seconds, response.llm_calls, response.tool_calls, response.documents)
        if response.message is None:
            # The `http` provider has an explicit `answer` path, so a missing answer indicates a wrong path.
            state.record_failure(
                f"the response has no answer where one is expected: {truncate_body(to_json(response.output))}",
                is_misconfigured=self._endpoint_config.provider == "http",
            )
            return
        if response.is_truncated:
            state.conversation.cut_off = True
        state.record_reply(response.message, self._case, self._request.mode)

    def _handle_call_error(self, error: CallError) -> None:
        endpoint = self._endpoint_config.endpoint
        is_history_lost = error.status == HTTPStatus.GONE and endpoint.has_server_side_history()
        if is_history_lost and not self._has_restarted:
            self._has_restarted = True
            self._state.restart_or_fail(endpoint.side_effects, str(error))
        else:
            self._state.record_failure(str(error), error.is_misconfigured)

    async def _ask_guide(self) -> None:
        guide = self._request.guide
        assert guide
        answer, text = await self._guide_client.request_decision(self._job, guide, self._case, self._state)
        self._state.record_guide_answer(answer, text, guide.max_follow_ups)
