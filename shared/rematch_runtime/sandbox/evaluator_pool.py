"""Distributes Evaluator calls across worker processes. A crash or a timeout fails only the call that caused it."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable
from dataclasses import dataclass, field

import orjson
from pydantic_core import to_json

from rematch_contracts import ready_made
from rematch_contracts.models.evaluators import Code, LocalEnvironment
from rematch_runtime.jobs.job import Job
from rematch_runtime.sandbox.confinement import Sandbox
from rematch_runtime.sandbox.process import IMPORT_TIMEOUT_SECONDS, ProcessExitedError, ProcessResult, UserCodeProcess
from rematch_runtime.service import Service

_IDLE_TIMEOUT_SECONDS = 10
_TARGET_BATCH_SECONDS = 0.05
"""Calls go to a process in batches that take about this long, so slow code spreads over all processes."""
_MAX_BATCH_SIZE = 256
_SCALE_UP_INTERVAL_SECONDS = 0.25


@dataclass(slots=True)
class _CallGroup:
    """Functions to run, one after another, on the same arguments."""

    functions: list[Code]
    arguments: bytes
    future: asyncio.Future[list[ProcessResult]]
    results: list[ProcessResult] = field(default_factory=list)

    def get_remaining_functions(self) -> list[Code]:
        return self.functions[len(self.results) :]

    def add_result(self, result: ProcessResult) -> None:
        self.results.append(result)
        if len(self.results) == len(self.functions) and not self.future.done():
            self.future.set_result(self.results)


class EvaluatorPool:
    """The worker processes for one set of source files."""

    def __init__(
        self,
        functions: list[Code],
        local: LocalEnvironment | None,
        max_process_count: int,
        memory_mb: int,
        sandbox: Sandbox,
    ) -> None:
        self._sandbox = sandbox
        self._functions, self._local, self._memory_mb = functions, local, memory_mb
        self._max_process_count = max_process_count
        self._pending_groups: deque[_CallGroup] = deque()
        self._calls_pending = asyncio.Event()
        self._scale_up_timer: asyncio.TimerHandle | None = None
        self._was_last_batch_fast = False
        """If True, another process would cost more than it saves."""
        self.batch_size = 1
        """The number of call groups that take about `_TARGET_BATCH_SECONDS`."""
        self.tasks: set[asyncio.Task[None]] = set()

    def call(self, functions: list[Code], arguments: bytes) -> Awaitable[list[ProcessResult]]:
        """Queue a call of each of `functions`. `arguments` is a JSON object on one line."""
        group = _CallGroup(functions, arguments, asyncio.get_running_loop().create_future())
        self._pending_groups.append(group)
        self._calls_pending.set()
        if not self.tasks:
            self._add_process()
        if not self._scale_up_timer:
            self._schedule_scale_up()
        return group.future

    def _scale_up_if_slow(self) -> None:
        if (
            self._pending_groups
            and len(self.tasks) < self._max_process_count
            and not (self._was_last_batch_fast and self.tasks)
        ):
            self._add_process()
        self._was_last_batch_fast = False
        self._scale_up_timer = None
        if self._pending_groups:
            self._schedule_scale_up()

    def _schedule_scale_up(self) -> None:
        self._scale_up_timer = asyncio.get_running_loop().call_later(_SCALE_UP_INTERVAL_SECONDS, self._scale_up_if_slow)

    def _add_process(self) -> None:
        task = asyncio.create_task(self._supervise_process())
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def _supervise_process(self) -> None:
        while self._pending_groups:
            process = UserCodeProcess(
                self._sandbox, network=False, is_trusted=all(map(ready_made.is_ready_made, self._functions))
            )
            try:
                await self._start_worker(process)
                await self._dispatch_calls(process)
            except ProcessExitedError as error:  # The import failed, so every call would fail alike.
                while self._pending_groups:
                    group = self._pending_groups.popleft()
                    for _ in group.get_remaining_functions():
                        group.add_result(error.outcome)
            finally:
                process.kill()

    async def _start_worker(self, process: UserCodeProcess) -> None:
        code, local = self._functions[0], self._local
        await process.start("evaluator_worker.py", [], local, code.env, {})
        setup = {
            "project": local.project if local else process.temporary_directory,
            "files": code.files,
            "roots": code.roots,
            "load": sorted({function.file for function in self._functions}),
            "path": local.path if local else [],
            "memory": self._memory_mb * 2**20,
        }
        process.send(orjson.dumps(setup) + b"\n")
        await process.receive(IMPORT_TIMEOUT_SECONDS)

    async def _dispatch_calls(self, process: UserCodeProcess) -> None:
        """Send batches to `process` until it exits or the idle timeout expires."""
        while await self._wait_for_calls():
            batch = deque(
                self._pending_groups.popleft() for _ in range(min(self.batch_size, len(self._pending_groups)))
            )
            batch = deque(group for group in batch if not group.future.done())
            started_at, group_count = time.monotonic(), len(batch)
            process.send(
                b"".join(
                    _encode_request(code, group.arguments)
                    for group in batch
                    for code in group.get_remaining_functions()
                )
            )
            try:
                while batch:
                    for code in batch[0].get_remaining_functions():
                        batch[0].add_result(await process.receive(code.timeout))
                    batch.popleft()
            except ProcessExitedError as error:
                batch[0].add_result(error.outcome)
                self._pending_groups.extendleft(reversed(batch))
                self.batch_size = 1
                return
            seconds_per_group = (time.monotonic() - started_at) / max(group_count, 1)
            self._was_last_batch_fast = seconds_per_group < 0.002
            target_size = int(_TARGET_BATCH_SECONDS / max(seconds_per_group, 1e-6))
            self.batch_size = max(1, min(target_size, 4 * self.batch_size, _MAX_BATCH_SIZE))

    async def _wait_for_calls(self) -> bool:
        try:
            async with asyncio.timeout(_IDLE_TIMEOUT_SECONDS):
                while not self._pending_groups:
                    self._calls_pending.clear()
                    await self._calls_pending.wait()
        except TimeoutError:
            return False
        return True


def _encode_request(code: Code, arguments: bytes) -> bytes:
    return b"%b\t%b\t%b\t%b\n" % (
        code.file.encode(),
        code.function.encode(),
        to_json(code.options) if code.options else b"{}",
        arguments,
    )


class EvaluatorPoolRegistry:
    def __init__(self, max_process_count: int, memory_mb: int, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._max_process_count = max_process_count
        self._memory_mb = memory_mb
        self._pools: dict[tuple[object, ...], EvaluatorPool] = {}

    def attach(self, service: Service) -> None:
        service.schedule_periodic("evict idle pools", self._evict_idle_pools, _IDLE_TIMEOUT_SECONDS)
        service.on_stop.append(self.close)

    @property
    def capacity(self) -> int:
        """Enough jobs to keep every process busy, but few enough that a new Experiment's jobs start soon."""
        return max(32, 4 * self._max_process_count)

    def get_pool(self, job: Job, functions: list[Code], local: LocalEnvironment | None) -> EvaluatorPool:
        """Return the pool for `functions`, which must have the same source files."""
        # Part of the key, because a pool is trusted only if all of its functions are.
        names = frozenset((code.file, code.function) for code in functions)
        key = (job.concurrency_key, job.workspace, (local.token, local.file_log) if local else None, names)
        if key not in self._pools:
            self._pools[key] = EvaluatorPool(functions, local, self._max_process_count, self._memory_mb, self._sandbox)
        return self._pools[key]

    async def _evict_idle_pools(self) -> None:
        self._pools = {key: pool for key, pool in self._pools.items() if pool.tasks}

    async def close(self) -> None:
        tasks = [task for pool in self._pools.values() for task in pool.tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
