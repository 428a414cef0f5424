"""Enqueues requests as jobs, claims them, and renews their leases while they run."""

import asyncio
import logging
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import Any

from prometheus_client import Gauge

from rematch_contracts.base import Model
from rematch_contracts.envelope import Envelope, Topic, TraceContext
from rematch_contracts.work import Withdraw, WorkRequest
from rematch_runtime.database.connections import Connection, open_transaction, transpose_rows
from rematch_runtime.jobs import SQL
from rematch_runtime.jobs.concurrency_key_leases import ConcurrencyKeyLeases
from rematch_runtime.jobs.erased_jobs import purge_erased_jobs
from rematch_runtime.jobs.exclusion import unblock_exclusive_jobs
from rematch_runtime.jobs.job import MAX_CRASH_COUNT, Job, JobFunction, Worker
from rematch_runtime.jobs.leases import LEASE_DURATION, DatabaseHeartbeat, compute_lease_deadline
from rematch_runtime.jobs.result_writer import JobResultWriter
from rematch_runtime.loops import WakeupSignal, retry_on_outage
from rematch_runtime.messaging.outbox import OutboxMessage
from rematch_runtime.observability import logs
from rematch_runtime.service import Service
from rematch_runtime.store.content import ContentErasedError, compress, decompress
from rematch_runtime.store.restored_erasures import wait_for_restored_erasures

log = logging.getLogger(__name__)

# A job's priority is its execution index, up to this cap. Every side's first test cases thus precede other sides'
# later ones, and a small Experiment does not wait behind a large one.
_MAX_PRIORITY = 256
# Results below this priority are committed without delay, since an Experiment may have no others.
_URGENT_PRIORITY_LIMIT = 32
# After this many worker crashes, a job moves to a quarantine queue with concurrency 1, so that a poison job
# interrupts no other.
_QUARANTINE_CRASH_COUNT = 3
_QUARANTINE_KEY = "suspects"  # Stored in `jobs.lane`.
_JOBS_GAUGE = Gauge("rematch_jobs", "Unfinished jobs of the service as a whole.", ["state"])

RequestBatcher = Callable[[list[Any]], Sequence[WorkRequest]]
"""Groups a message's requests into jobs. By default, each request is one job."""


class JobQueue:
    def __init__(
        self, service: Service, worker: Worker, results_topic: Topic, batch_requests: RequestBatcher = list
    ) -> None:
        self._batch_requests = batch_requests
        self._service = service
        self._worker = worker
        self._result_writer = JobResultWriter(service, worker, results_topic)
        self._replica_id = uuid.uuid4().hex
        self._leased_jobs: dict[str, Job] = {}
        self._running_counts: Counter[str] = Counter()
        """By concurrency key."""
        self._pending_keys: set[str] = set()
        """Concurrency keys that may have unclaimed jobs."""
        self._recently_cancelled_ids: set[str] = set()
        """Cancelled since the last claim began, which may have leased them without adding them to `_leased_jobs`."""
        self._key_leases = ConcurrencyKeyLeases(service.pool, self._replica_id)
        self._heartbeat = DatabaseHeartbeat()
        self._claim_requested = WakeupSignal()
        self._is_draining = False

    async def attach(self, requests_topic: Topic) -> None:
        service = self._service
        await service.migrate("rematch_runtime", "migrations/jobs")
        await wait_for_restored_erasures(service.pool)
        service.subscribe(requests_topic, self._handle_messages)
        service.schedule_periodic("claim jobs", self._claim_jobs, 60, self._claim_requested)
        service.schedule_periodic("record results", self._complete_jobs, 60, self._result_writer.results_pending)
        service.schedule_periodic("poll for jobs", self._poll_for_jobs, 1)
        service.schedule_periodic("renew leases", self._renew_leases, 1)
        service.schedule_periodic("prune old jobs", self._prune_jobs, 3600)
        service.schedule_periodic("purge erased jobs", self._purge_erased_jobs, 2)
        service.probes.collectors.append(self._update_gauges)
        service.on_stop.append(self._drain)

    async def _update_gauges(self) -> None:
        [(waiting_count, leased_count)] = await self._service.pool.fetch(SQL["count_jobs"])
        _JOBS_GAUGE.labels("waiting").set(waiting_count)
        _JOBS_GAUGE.labels("held").set(leased_count)

    async def _handle_messages(self, messages: list[Envelope]) -> None:
        concurrency_keys: set[str] = set()
        has_exclusive_jobs = False
        result_messages: list[OutboxMessage] = []
        async with open_transaction(self._service.pool) as db:
            for message in messages:
                if isinstance(message.data, Withdraw):
                    await db.execute(SQL["cancel_jobs"], message.data.ids)
                    self._recently_cancelled_ids.update(message.data.ids)
                    for job_id in self._leased_jobs.keys() & message.data.ids:
                        self._leased_jobs[job_id].stop(is_cancelled=True)
                elif message.data.requests:
                    jobs = self._batch_requests(message.data.requests)
                    result_messages += await self._enqueue_jobs(db, message.workspace, message.trace_context, jobs)
                    concurrency_keys.update(request.lane for request in message.data.requests)
                    has_exclusive_jobs |= any(request.exclusive for request in message.data.requests)
        if result_messages:
            await self._service.publish(result_messages)
        if has_exclusive_jobs:
            await self._unblock_jobs()
        self._pending_keys |= concurrency_keys
        self._claim_requested.set()

    async def _enqueue_jobs(
        self, db: Connection, workspace: str, trace_context: TraceContext, requests: Sequence[WorkRequest]
    ) -> list[OutboxMessage]:
        """Also resume any `requests` that were cancelled. Return messages with the results of completed ones."""
        rows = [
            (
                request.id,
                request.lane,
                min(request.rank, _MAX_PRIORITY),
                request.to_canonical_json(),
                " ".join(request.exclusive) if request.exclusive else None,
            )
            for request in requests
        ]
        inserted_count = await db.fetchval(SQL["enqueue_jobs"], workspace, *transpose_rows(rows), *trace_context)
        if inserted_count == len(rows):
            return []
        job_ids, _, _, encoded_requests, _ = transpose_rows(rows)
        await db.execute(SQL["resume_jobs"], job_ids, encoded_requests)
        return await self._result_writer.load_result_messages(db, workspace, trace_context, list(job_ids))

    async def _poll_for_jobs(self) -> None:
        """Find jobs that another replica enqueued or released, or whose lease expired."""
        await self._unblock_jobs()
        if rows := await self._service.pool.fetch(SQL["list_pending_concurrency_keys"]):
            self._pending_keys.update(row["lane"] for row in rows)
            self._claim_requested.set()
        self._heartbeat.record(time.monotonic())

    async def _unblock_jobs(self) -> None:
        if concurrency_keys := await unblock_exclusive_jobs(self._service.pool):
            self._pending_keys |= concurrency_keys
            self._claim_requested.set()

    def _get_claim_limit(self, concurrency_key: str) -> int:
        capacity = 1 if concurrency_key == _QUARANTINE_KEY else self._worker.get_capacity(concurrency_key)
        free_capacity = capacity - self._running_counts[concurrency_key]
        # Part of the capacity is a prefetch buffer, which is refilled in batches.
        return free_capacity if free_capacity * 4 >= capacity else 0

    async def _claim_jobs(self) -> None:
        concurrency_keys = sorted(filter(self._get_claim_limit, self._pending_keys))
        if not concurrency_keys or self._is_draining or self._result_writer.is_blocked:
            return
        self._pending_keys.difference_update(concurrency_keys)
        self._recently_cancelled_ids.clear()
        lease_deadline = compute_lease_deadline()
        async with open_transaction(self._service.pool) as db:
            batches = [await self._claim_batch(db, key, self._get_claim_limit(key)) for key in concurrency_keys]
        # Round-robin across concurrency keys, so that neither side systematically starts first.
        for interleaved_jobs in zip_longest(*(batch.items() for batch in batches)):
            for job, function in filter(None, interleaved_jobs):
                job.leased_until = lease_deadline
                if job.id in self._recently_cancelled_ids:
                    job.stop(is_cancelled=True)
                self._start_job(job, function)

    async def _claim_batch(self, db: Connection, concurrency_key: str, limit: int) -> dict[Job, JobFunction]:
        can_take_over = self._heartbeat.can_take_over(time.monotonic())
        needs_key_lease = not self._worker.is_shared(concurrency_key)
        if needs_key_lease and not await self._key_leases.acquire(db, concurrency_key, can_take_over):
            return {}
        rows = sorted(
            await db.fetch(SQL["claim_jobs"], concurrency_key, limit, LEASE_DURATION, self._replica_id, can_take_over),
            key=lambda row: (row["priority"], row["arrival"]),
        )
        if len(rows) == limit:
            self._pending_keys.add(concurrency_key)
        functions: dict[Job, JobFunction] = {}
        jobs_by_workspace: defaultdict[str, list[Job]] = defaultdict(list)
        quarantined_ids = []
        for row in rows:
            job_id, workspace, request, fencing_token, crash_count, is_cancelled, checkpoint, *trace, priority, _ = row
            if running_job := self._leased_jobs.get(job_id):  # Its lease expired in an outage, but it still runs here.
                running_job.fencing_token = fencing_token
                continue
            job = Job(
                job_id,
                workspace,
                concurrency_key,
                request,
                fencing_token,
                self._result_writer.report_throttling,
                self._save_checkpoint,
                decompress(checkpoint) if checkpoint else None,
                crash_count,
                TraceContext(*trace),
                priority,
            )
            job.is_stopped = job.is_cancelled = is_cancelled
            if crash_count > MAX_CRASH_COUNT:
                reason = f"the {self._service.name} service crashed {crash_count} times on it"
                functions[job] = partial(self._fail_job, job, reason)
            elif crash_count >= _QUARANTINE_CRASH_COUNT and concurrency_key != _QUARANTINE_KEY:
                quarantined_ids.append(job_id)
            else:
                jobs_by_workspace[workspace].append(job)
        if quarantined_ids:
            await db.execute(SQL["quarantine_jobs"], quarantined_ids, _QUARANTINE_KEY)
        for workspace, jobs in jobs_by_workspace.items():
            functions |= await self._worker.prepare(db, workspace, jobs)
        return functions

    async def _fail_job(self, job: Job, reason: str) -> Model:
        return self._worker.build_failure_result(job, reason)

    async def _save_checkpoint(self, job: Job, checkpoint: bytes) -> None:
        write_checkpoint = partial(
            self._service.pool.fetchval, SQL["save_checkpoint"], job.id, job.fencing_token, compress(checkpoint)
        )
        if not await retry_on_outage("save a checkpoint", write_checkpoint):
            job.is_stopped, job.is_cancelled = True, False  # Another worker has claimed the job, and runs any cleanup.
            job.raise_if_stopped()
        job.checkpoint = checkpoint

    def _start_job(self, job: Job, function: JobFunction) -> None:
        self._leased_jobs[job.id] = job
        self._running_counts[job.concurrency_key] += 1
        job.is_stopped |= self._is_draining
        logs.log_context.set((job.workspace, job.trace_context))  # The new task copies the context.
        job.task = asyncio.create_task(function())
        logs.log_context.set(None)
        job.task.add_done_callback(partial(self._on_task_done, job))

    def _on_task_done(self, job: Job, task: asyncio.Task[Model]) -> None:
        job.task = None
        if task.cancelled():
            result = None
        elif isinstance(task.exception(), ContentErasedError):
            result = self._worker.build_failure_result(job, "The conversation was erased.")
        elif error := task.exception():
            log.error(
                "Job %s failed", job.id, exc_info=error, extra=logs.build_log_extra(job.workspace, job.trace_context)
            )
            result = self._worker.build_failure_result(
                job, f"the {self._service.name} service failed ({type(error).__name__})"
            )
        else:
            result = task.result()
        self._running_counts[job.concurrency_key] -= 1
        is_last = not (self._pending_keys or self._running_counts.total())
        self._result_writer.add_result(job, result, is_urgent=job.priority < _URGENT_PRIORITY_LIMIT or is_last)
        if job.concurrency_key in self._pending_keys and self._get_claim_limit(job.concurrency_key):
            self._claim_requested.set()

    async def _complete_jobs(self) -> None:
        jobs = await self._result_writer.commit()
        for job in jobs:
            del self._leased_jobs[job.id]
        if any(b'"exclusive"' in job.request for job in jobs):
            await self._unblock_jobs()
        await self._result_writer.wait_for_batch(len(jobs))

    async def _renew_leases(self) -> None:
        if leases := [(job, job.fencing_token) for job in self._leased_jobs.values()]:
            columns = transpose_rows((job.id, fencing_token) for job, fencing_token in leases)
            lease_deadline = compute_lease_deadline()
            rows = await self._service.pool.fetch(SQL["renew_leases"], *columns, LEASE_DURATION)
            is_cancelled_by_id = {row["id"]: row["withdrawn"] for row in rows}
            for job, fencing_token in leases:
                if job.id in is_cancelled_by_id:
                    job.leased_until = lease_deadline
                    if is_cancelled_by_id[job.id]:
                        job.stop(is_cancelled=True)
                elif job.fencing_token == fencing_token:  # The lease is lost, and was not reclaimed during the query.
                    job.stop()
        self._running_counts = +self._running_counts  # Unary plus drops zero counts.
        await self._key_leases.renew(self._running_counts)

    async def _prune_jobs(self) -> None:
        await self._service.pool.execute(SQL["prune_jobs"])

    async def _purge_erased_jobs(self) -> None:
        async with self._service.pool.acquire() as db:
            await purge_erased_jobs(db, self._service.schema)

    async def _drain(self) -> None:
        """Wait for calls in flight, and release all other jobs."""
        self._is_draining = True
        for job in self._leased_jobs.values():
            job.stop()
        deadline = time.monotonic() + self._service.settings.drain_seconds
        while self._leased_jobs and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        for job in self._leased_jobs.values():
            job.abort()  # Before the connections close, which would be recorded as a pipeline error.
        while self._leased_jobs and time.monotonic() < deadline + 2:
            await asyncio.sleep(0.02)
        if not self._leased_jobs:
            with suppress(Exception):  # During an outage, the leases expire instead.
                await asyncio.wait_for(self._key_leases.renew(active_keys=()), 2)
