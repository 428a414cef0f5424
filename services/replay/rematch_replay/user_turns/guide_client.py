"""Sends requests to the guide service through Kafka, and routes each answer to the replay that awaits it."""

import asyncio
from collections import defaultdict
from functools import partial

from rematch_contracts.envelope import Envelope, Topic
from rematch_contracts.models.conversations import TestCase, extract_text
from rematch_contracts.work import (
    AskGuide,
    CostReport,
    Guide,
    GuideAnswer,
    GuideAnswered,
    GuideQuestion,
    GuideRequest,
    Withdraw,
)
from rematch_replay.state_machine import ReplayState
from rematch_runtime.jobs.job import Job
from rematch_runtime.jobs.result_writer import build_cost_messages
from rematch_runtime.loops import WakeupSignal, retry_on_outage
from rematch_runtime.messaging import outbox
from rematch_runtime.messaging.outbox import iter_batches
from rematch_runtime.service import Service
from rematch_runtime.store import content

_TAKE_LATE_ANSWERS = """
delete from guide_answers using jobs
where jobs.id = split_part(guide_answers.id, '.', 1) collate "C" and jobs.withdrawn and jobs.finished_at is not null
returning jobs.workspace, jobs.id, guide_answers.answer
"""


class GuideClient:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._pending_answers: dict[str, asyncio.Future[GuideAnswer]] = {}
        self._cancelled_ids: defaultdict[str, list[str]] = defaultdict(list)
        """The request ids of cancelled replays, by workspace."""
        self._cancellation_signal = WakeupSignal()

    async def start(self) -> None:
        await self._service.migrate("rematch_replay")
        self._service.subscribe(Topic.GUIDE_EVENTS, self._handle_guide_events)
        self._service.schedule_periodic("poll stored guide answers", self._poll_stored_answers, 0.3)
        self._service.schedule_periodic(
            "cancel guide requests", self._publish_cancellations, 60, self._cancellation_signal
        )
        self._service.schedule_periodic("report late guide answers", self._report_late_answers, 1)
        self._service.schedule_periodic("prune stored guide answers", self._prune_stored_answers, 3600)

    async def request_decision(
        self, job: Job, guide: Guide, case: TestCase, state: ReplayState
    ) -> tuple[GuideAnswer, str]:
        """Block until the guide answers, and return the answer and its text. Idempotent, also across a crash."""
        turns = state.conversation.turns
        messages = []
        for turn in turns:
            messages.append({"role": "user", "content": turn.request or ""})
            messages.append({"role": "assistant", "content": turn.reply or ""})
        question = GuideQuestion(
            conversation=messages,
            source_user_messages=[extract_text(message.content) for message in case.get_user_messages()[1:]],
        ).to_canonical_json()
        request_id = f"{job.id}.{state.pipeline_session_id}.{len(turns)}"
        future: asyncio.Future[GuideAnswer] = asyncio.get_running_loop().create_future()
        self._pending_answers[request_id] = future
        send_request = partial(self._send_request, job, request_id, guide, question, state.total_cost)
        try:
            while not future.done():
                await retry_on_outage("ask the guide", send_request)
                await asyncio.wait([future], timeout=self._service.settings.overdue_seconds)
        except asyncio.CancelledError:
            if not job.is_cancelled:
                raise
            if not future.done():  # A delivered answer is not stored, so the replay must record its cost.
                self._cancelled_ids[job.workspace].append(request_id)
                self._cancellation_signal.set()
                raise
        finally:
            del self._pending_answers[request_id]
        answer = future.result()
        with job.cancellation_shield:
            text = await retry_on_outage("read the guide's answer", lambda: self._load_text(job.workspace, answer.text))
        return answer, text

    async def _send_request(self, job: Job, request_id: str, guide: Guide, question: bytes, replay_cost: float) -> None:
        content_batch = content.ContentBatch(owner_keys=request_id)
        request = GuideRequest(
            id=request_id, lane=guide.lane, guide=guide, question=content_batch.add(question), replay_cost=replay_cost
        )
        async with self._service.open_transaction() as db:
            await content_batch.save(db, job.workspace)
            command = AskGuide(requests=[request])
            await outbox.add_messages(
                db,
                [
                    self._service.build_message(
                        Topic.GUIDE_REQUESTS, job.workspace, command, trace_context=job.trace_context
                    )
                ],
            )

    async def _publish_cancellations(self) -> None:
        """Publish them together, since the guide keeps calling until they arrive. A lost one only costs a call."""
        cancelled_ids, self._cancelled_ids = self._cancelled_ids, defaultdict(list)
        if cancelled_ids:
            await self._service.publish(
                self._service.build_message(Topic.GUIDE_REQUESTS, workspace, Withdraw(ids=batch))
                for workspace, ids in cancelled_ids.items()
                for batch in iter_batches(ids)
            )

    async def _load_text(self, workspace: str, content_hash: str) -> str:
        async with self._service.pool.acquire() as db:
            return await content.load_text(db, workspace, content_hash)

    async def _handle_guide_events(self, messages: list[Envelope]) -> None:
        answers: list[GuideAnswer] = []
        for message in messages:
            if isinstance(message.data, GuideAnswered):
                answers += message.data.results
            else:  # Forward throttling notices: the coordinator does not consume the guide's events.
                notice = self._service.build_message(Topic.REPLAY_EVENTS, message.workspace, message.data)
                await self._service.publish([notice])
        if undelivered_answers := [answer for answer in answers if not self._deliver_answer(answer)]:
            # Another replica runs these replays, and polls the table.
            query = "insert into guide_answers select * from unnest($1::text[], $2::bytea[]) on conflict do nothing"
            await self._service.pool.execute(
                query,
                [answer.id for answer in undelivered_answers],
                [answer.to_canonical_json() for answer in undelivered_answers],
            )

    def _deliver_answer(self, answer: GuideAnswer) -> bool:
        """Return True if a replay in this process awaits `answer`."""
        future = self._pending_answers.get(answer.id)
        if future and not future.done():
            future.set_result(answer)
        return future is not None

    async def _poll_stored_answers(self) -> None:
        if self._pending_answers:
            query = "delete from guide_answers where id = any($1) returning answer"
            for row in await self._service.pool.fetch(query, list(self._pending_answers)):
                self._deliver_answer(GuideAnswer.model_validate_json(row["answer"]))

    async def _report_late_answers(self) -> None:
        """Report the cost of answers to cancelled replays. A replay that resumes gets the guide's stored result."""
        if not await self._service.pool.fetchval("select true from guide_answers limit 1"):
            return
        async with self._service.open_transaction() as db:
            reports: defaultdict[str, list[CostReport]] = defaultdict(list)
            for workspace, replay_id, encoded_answer in await db.fetch(_TAKE_LATE_ANSWERS):
                answer = GuideAnswer.model_validate_json(encoded_answer)
                cost = answer.replay_cost + (answer.cost or 0)
                reports[workspace].append(CostReport(conversation=replay_id, cost=cost))
            await outbox.add_messages(db, build_cost_messages(self._service, Topic.REPLAY_EVENTS, reports))

    async def _prune_stored_answers(self) -> None:
        await self._service.pool.execute("delete from guide_answers where arrived_at < now() - interval '1 hour'")
