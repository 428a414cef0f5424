"""Records the files that Evaluators read in a local run, and fails scores computed from changed files."""

import asyncio
import posixpath
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from rematch_contracts.base import Hash
from rematch_contracts.models.evaluators import FileDigests, LocalEnvironment
from rematch_contracts.models.judge_context import compute_context_version
from rematch_contracts.work import Score, ScoreDetails
from rematch_runtime.database.connections import open_transaction
from rematch_runtime.loops import retry_on_outage
from rematch_runtime.sandbox.file_tracing import LIST, UPDATE, WRITE
from rematch_runtime.service import Service
from rematch_runtime.snapshots.store import RecordLog
from rematch_runtime.store import evaluator_files
from rematch_scoring.evaluators.results import EvaluationResult

_IDLE_TIMEOUT_SECONDS = 60


class _FileLog:
    """The log that `file_tracing.py` writes, shared by all processes that run one set of Evaluators."""

    def __init__(
        self, service: Service, workspace: str, local_environment: LocalEnvironment, versions: dict[Hash, Hash]
    ) -> None:
        self._service, self._workspace, self._versions = service, workspace, versions
        self._file = tempfile.NamedTemporaryFile(prefix="rematch-files-")  # noqa: SIM115
        self._log = RecordLog(Path(self._file.name))
        self._unrecorded_accesses = [[evaluator_files.USED_KEY, ""]]
        self._written_paths: set[str] = set()
        self._written_directories: set[str] = set()
        self._lock = asyncio.Lock()
        self.local_environment = local_environment.model_copy(update={"file_log": self._file.name})
        self.changed_files: dict[str, str] = {}
        """The stored digest of each key that a process has read with another digest."""
        self.call_count = 0
        self.last_used_at = time.monotonic()

    async def record_new_accesses(self) -> None:
        async with self._lock:
            self._unrecorded_accesses += self._log.read_new_records()
            await self._record_accesses(self._unrecorded_accesses)
            self._unrecorded_accesses = []

    async def _record_accesses(self, accesses: list[list[str]]) -> None:
        for key, _ in accesses:
            operation, _, path = key.partition(":")
            if operation in (WRITE, UPDATE):
                self._written_paths.add(path)
                self._written_directories.add(posixpath.dirname(path) or ".")
        reads = [(key, digest) for key, digest in accesses if not key.startswith(WRITE)]
        if not reads:
            return
        first_digests = dict(reversed(reads))
        for stored in await retry_on_outage("record an Evaluator's files", lambda: self._store_digests(first_digests)):
            for key, digest in reads:
                if digest != stored[key] and not self._is_evaluator_output(key):
                    self.changed_files[key] = stored[key]

    async def _store_digests(self, digests: dict[str, str]) -> list[dict[str, str]]:
        async with open_transaction(self._service.pool) as db:
            return [
                await evaluator_files.add_digests(
                    db, self._workspace, scoring_version, FileDigests(evaluator_version=version, digests=digests)
                )
                for scoring_version, version in sorted(self._versions.items())
            ]

    def _is_evaluator_output(self, key: str) -> bool:
        operation, _, path = key.partition(":")
        return path in (self._written_directories if operation == LIST else self._written_paths)

    def are_files_restored(self) -> bool:
        return evaluator_files.matches_files(
            self.changed_files, self.local_environment.project, self.local_environment.directory
        )

    def build_error(self) -> EvaluationResult:
        path = min(self.changed_files).partition(":")[2] or "The working directory"
        message = (
            f"{path} changed while the Experiment was running, so this score would follow other rules than the"
            " earlier ones. Rerun the failed evaluations: that scores both sides with the current files."
        )
        return Score(error="temporary"), ScoreDetails(error=message)

    def close(self) -> None:
        self._file.close()


class FileTracker:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._logs: dict[tuple[object, ...], _FileLog] = {}
        self._open_logs: list[_FileLog] = []
        service.schedule_periodic("close idle file logs", self._close_idle_logs, _IDLE_TIMEOUT_SECONDS)

    async def run_tracked(
        self,
        workspace: str,
        local_environment: LocalEnvironment | None,
        versions: list[tuple[Hash, Hash]],
        evaluate: Callable[[LocalEnvironment | None], Awaitable[list[EvaluationResult]]],
    ) -> list[EvaluationResult]:
        """Return the results of `evaluate`, with an error in place of each whose Evaluator's files have changed.

        `versions` has the scoring version and the Evaluator version for each result.
        """
        tracked_versions = {
            scoring_version: version
            for scoring_version, version in versions
            if scoring_version != version and scoring_version != compute_context_version(version)
        }
        if not (local_environment and tracked_versions):
            return await evaluate(local_environment)
        log = self._get_log(workspace, local_environment, tracked_versions)
        if log.changed_files and all(scoring_version in tracked_versions for scoring_version, _ in versions):
            return [log.build_error()] * len(versions)  # No call is made, since it may be a paid one.
        log.call_count += 1
        try:
            results = await evaluate(log.local_environment)
            await log.record_new_accesses()
        finally:
            log.call_count -= 1
            log.last_used_at = time.monotonic()
        if not log.changed_files:
            return results
        failed_score, details = log.build_error()
        return [
            (failed_score.model_copy(update={"cost": result[0].cost}), details)
            if scoring_version in tracked_versions
            else result
            for (scoring_version, _), result in zip(versions, results, strict=True)
        ]

    def _get_log(self, workspace: str, local_environment: LocalEnvironment, versions: dict[Hash, Hash]) -> _FileLog:
        key = workspace, local_environment.token, *versions
        log = self._logs.get(key)
        # A new log gets new processes. The old ones may hold the changed content in memory.
        if log is None or (log.changed_files and log.are_files_restored()):
            log = self._logs[key] = _FileLog(self._service, workspace, local_environment, versions)
            self._open_logs.append(log)
        return log

    async def _close_idle_logs(self) -> None:
        deadline = time.monotonic() - _IDLE_TIMEOUT_SECONDS
        idle_logs = {log for log in self._open_logs if not log.call_count and log.last_used_at < deadline}
        self._logs = {key: log for key, log in self._logs.items() if log not in idle_logs}
        self._open_logs = [log for log in self._open_logs if log not in idle_logs]
        for log in idle_logs:
            log.close()
