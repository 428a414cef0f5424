"""Commits job results in one transaction with their content and their outbox messages."""

import asyncio
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any

import orjson

from rematch_contracts.base import Model
from rematch_contracts.envelope import Topic, TraceContext
from rematch_contracts.work import CostReport, CostsReported, LaneWaiting
from rematch_runtime.database.connections import Connection, open_transaction, transpose_rows
from rematch_runtime.jobs import SQL
from rematch_runtime.jobs.job import Job, Worker
from rematch_runtime.loops import WakeupSignal
from rematch_runtime.messaging import outbox
from rematch_runtime.messaging.outbox import OutboxMessage, iter_batches
from rematch_runtime.service import Service
from rematch_runtime.store.content import ContentBatch

_THROTTLE_MARGIN_SECONDS = 3
_LINGER_SECONDS_PER_RESULT = 0.004
_MAX_LINGER_SECONDS = 0.12
# At high rates, committed results are published in groups of up to this size, after at most this delay.
_PUBLISH_BATCH_SIZE = 256
_MAX_PUBLISH_DELAY_SECONDS = 0.35
_HIGH_RATE_RESULT_COUNT = _MAX_LINGER_SECONDS / _LINGER_SECONDS_PER_RESULT


def build_cost_messages(
    service: Service, topic: Topic, reports_by_workspace: dict[str, list[CostReport]]
) -> list[OutboxMessage]:
    return [
        service.build_message(topic, workspace, CostsReported(reports=batch))
        for workspace, reports in reports_by_workspace.items()
        for batch in iter_batches(reports)
    ]


class JobResultWriter:
    def __init__(self, service: Service, worker: Worker, topic: Topic) -> None:
        self._service = service
        self._worker = worker
        self._topic = topic
        self._pending_results: list[tuple[Job, Model | None]] = []
        self._pending_notices: list[OutboxMessage] = []
        self._notice_expiries: dict[tuple[str, str], float] = {}
        self._flush_requested = WakeupSignal()
        self._has_urgent_result = False
        self._unpublished_count = 0
        self._publish_timer: asyncio.TimerHandle | None = None
        self.results_pending = WakeupSignal()
        self.is_blocked = False
        """The last commit failed, as on a full disk, so the results of further calls could not be stored either."""

    def add_result(self, job: Job, result: Model | None, *, is_urgent: bool) -> None:
        """Queue `result` for the next commit. If it is None, the commit releases `job` instead."""
        self._pending_results.append((job, result))
        self.results_pending.set()
        if is_urgent:
            self._has_urgent_result = True
            self._flush_requested.set()

    def report_throttling(self, job: Job, reason: str, delay_seconds: float) -> None:
        """Queue a throttling notice, unless an earlier one for the workspace and concurrency key covers the delay."""
        now = time.monotonic()
        if now + delay_seconds < self._notice_expiries.get((job.workspace, job.concurrency_key), 0):
            return
        notice_seconds = delay_seconds + _THROTTLE_MARGIN_SECONDS
        self._notice_expiries = {key: expiry for key, expiry in self._notice_expiries.items() if expiry > now}
        self._notice_expiries[job.workspace, job.concurrency_key] = now + notice_seconds
        notice = LaneWaiting(
            lane=job.concurrency_key, reason=reason, until=datetime.now(UTC) + timedelta(seconds=notice_seconds)
        )
        self._pending_notices.append(self._service.build_message(self._topic, job.workspace, notice))
        self.results_pending.set()

    async def commit(self) -> list[Job]:
        """Commit the pending results and notices. Return the jobs that were completed or released."""
        results, notices = self._pending_results[:], self._pending_notices[:]
        if results or notices:
            is_urgent, self._has_urgent_result = self._has_urgent_result, False
            try:
                async with open_transaction(self._service.pool) as db:
                    result_messages = await self._store_results(db, results) if results else []
                    await outbox.add_messages(db, notices + result_messages)
            except Exception:
                self.is_blocked = True
                raise
            self.is_blocked = False
            del self._pending_results[: len(results)], self._pending_notices[: len(notices)]
            self._schedule_publication(len(results), is_urgent)
        return [job for job, _ in results]

    def _schedule_publication(self, committed_count: int, is_urgent: bool) -> None:
        """The results are durable already, and every publication costs a transaction in four services."""
        self._unpublished_count += committed_count
        if is_urgent or committed_count < _HIGH_RATE_RESULT_COUNT or self._unpublished_count >= _PUBLISH_BATCH_SIZE:
            self._publish_results()
        elif self._publish_timer is None:
            loop = asyncio.get_running_loop()
            self._publish_timer = loop.call_later(_MAX_PUBLISH_DELAY_SECONDS, self._publish_results)

    def _publish_results(self) -> None:
        if self._publish_timer:
            self._publish_timer.cancel()
        self._publish_timer, self._unpublished_count = None, 0
        self._service.wake_relay()

    async def wait_for_batch(self, committed_count: int) -> None:
        """Delay the next commit in proportion to the last one's size, or until an urgent result arrives.

        Hundreds of results a second need large batches. At lower rates the delay is negligible.
        """
        await self._flush_requested.wait(min(_LINGER_SECONDS_PER_RESULT * committed_count, _MAX_LINGER_SECONDS))

    async def load_result_messages(
        self, db: Connection, workspace: str, trace_context: TraceContext, job_ids: list[str]
    ) -> list[OutboxMessage]:
        """Return messages with the stored results of `job_ids`, to answer a duplicate request."""
        rows = await db.fetch(SQL["load_results"], job_ids)
        return self._build_messages(workspace, trace_context, [orjson.loads(row["result"]) for row in rows])

    async def _store_results(self, db: Connection, results: list[tuple[Job, Model | None]]) -> list[OutboxMessage]:
        """Discard the result of any job whose fencing token is stale."""
        rows = [
            (job.id, job.fencing_token, None, True)
            if isinstance(result, CostReport)
            else (job.id, job.fencing_token, result.to_canonical_json() if result else None, False)
            for job, result in results
        ]
        accepted_ids = {row["id"] for row in await db.fetch(SQL["complete_jobs"], *transpose_rows(rows))}
        results_by_context: defaultdict[tuple[str, TraceContext], list[Model]] = defaultdict(list)
        content_by_workspace: defaultdict[str, ContentBatch] = defaultdict(ContentBatch)
        reports_by_workspace: defaultdict[str, list[CostReport]] = defaultdict(list)
        for job, result in results:
            if isinstance(result, CostReport):
                if job.id in accepted_ids:
                    reports_by_workspace[job.workspace].append(result)
            elif result and job.id in accepted_ids:
                results_by_context[job.workspace, job.trace_context].append(result)
                content_by_workspace[job.workspace].bodies.update(job.content.bodies)
        for workspace, content_batch in content_by_workspace.items():
            await content_batch.save(db, workspace)
        messages = build_cost_messages(self._service, self._topic, reports_by_workspace)
        for (workspace, trace_context), accepted_results in results_by_context.items():
            messages += self._build_messages(workspace, trace_context, accepted_results)
        return messages

    def _build_messages(self, workspace: str, trace_context: TraceContext, results: list[Any]) -> list[OutboxMessage]:
        payloads = (payload for batch in iter_batches(results) for payload in self._worker.build_result_messages(batch))
        return [self._service.build_message(self._topic, workspace, data, None, trace_context) for data in payloads]
