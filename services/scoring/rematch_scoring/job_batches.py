"""Groups the score requests of fast code Evaluators into batch jobs, since a job costs more than such code does.

Code that is slow enough to make a paid call, or to be worth cancelling, has one job per conversation.
"""

from collections import defaultdict
from collections.abc import Iterator

from rematch_contracts.base import Hash, compute_content_hash
from rematch_contracts.work import ScoreRequest, WorkRequest
from rematch_runtime.jobs.job import Job
from rematch_runtime.messaging.outbox import iter_batches

_BATCH_ID_PREFIX = "bundle-"
"""Stored in the ids of queued jobs."""
_MIN_BATCH_SIZE = 8
_MAX_BATCH_SIZE = 64
_MAX_TRACKED_EVALUATOR_SETS = 1000


class ScoreJobBatch(WorkRequest):
    requests: list[ScoreRequest]


class ScoreJobBatcher:
    def __init__(self) -> None:
        self._batch_sizes: dict[tuple[Hash, ...], int] = {}

    def record_batch_size(self, request: ScoreRequest, batch_size: int) -> None:
        """Record the batch size that the process pool has measured for the Evaluators of `request`."""
        if len(self._batch_sizes) > _MAX_TRACKED_EVALUATOR_SETS:
            self._batch_sizes.clear()
        self._batch_sizes[tuple(request.evaluators)] = batch_size

    def batch_requests(self, requests: list[WorkRequest]) -> list[WorkRequest]:
        """Return the jobs to enqueue for `requests`."""
        requests_by_evaluators: defaultdict[tuple[Hash, ...], list[WorkRequest]] = defaultdict(list)
        for request in requests:
            evaluators = tuple(request.evaluators) if isinstance(request, ScoreRequest) else ()
            requests_by_evaluators[evaluators].append(request)
        return [
            job
            for evaluators, group in requests_by_evaluators.items()
            for job in _iter_jobs(group, self._batch_sizes.get(evaluators, 1))
        ]


def parse_score_requests(job: Job) -> list[ScoreRequest]:
    """Return the requests of `job`, whether or not it is a batch."""
    if job.id.startswith(_BATCH_ID_PREFIX):
        return ScoreJobBatch.model_validate_json(job.request).requests
    return [ScoreRequest.model_validate_json(job.request)]


def _iter_jobs(requests: list[WorkRequest], batch_size: int) -> Iterator[WorkRequest]:
    if batch_size < _MIN_BATCH_SIZE:
        yield from requests
        return
    for batch in iter_batches(requests, min(batch_size, _MAX_BATCH_SIZE)):
        job_id = _BATCH_ID_PREFIX + compute_content_hash(" ".join(request.id for request in batch).encode())
        yield ScoreJobBatch.model_validate(
            {"id": job_id, "lane": batch[0].lane, "rank": batch[0].rank, "requests": batch}
        )
