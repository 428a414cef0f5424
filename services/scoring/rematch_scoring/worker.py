"""The scoring service's worker: runs score jobs and AI Summary jobs."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from rematch_contracts.base import Hash, Model
from rematch_contracts.models.conversations import TestCase
from rematch_contracts.models.endpoint_config import EndpointConfig
from rematch_contracts.models.evaluators import EvaluatorDefinition, LocalEnvironment, is_code_concurrency_key
from rematch_contracts.work import (
    SUMMARY_PREFIX,
    CostReport,
    Score,
    ScoreDetails,
    ScoreRequest,
    ScoreResult,
    ScoresDone,
    SummaryDone,
    SummaryInput,
    SummaryRequest,
)
from rematch_providers.endpoint_client import EndpointClient
from rematch_providers.transport import JobTransport
from rematch_runtime.database.connections import Connection
from rematch_runtime.jobs.job import Job, JobFunction
from rematch_runtime.messaging.outbox import iter_batches
from rematch_runtime.sandbox.evaluator_pool import EvaluatorPoolRegistry
from rematch_runtime.secrets.store import ResolvedSecret, SecretStore
from rematch_runtime.store import content
from rematch_scoring import summary
from rematch_scoring.evaluators import code, judge
from rematch_scoring.evaluators.file_tracking import FileTracker
from rematch_scoring.evaluators.results import EvaluationResult
from rematch_scoring.evaluators.turn_aggregation import aggregate_turns, list_turn_prefixes
from rematch_scoring.evaluators.unplayed_turns import EvaluatedConversation, add_unplayed_turns
from rematch_scoring.job_batches import ScoreJobBatcher, parse_score_requests

_TURN_CHECKPOINT = TypeAdapter(list[list[EvaluationResult]])
_JOB_RESULTS = TypeAdapter(list[ScoresDone | SummaryDone])


@dataclass
class _ScoringInputs:
    """The stored data that a list of score requests refers to, by content hash."""

    contents: dict[Hash, bytes]
    """Test cases and transcripts."""
    definitions: dict[Hash, EvaluatorDefinition]
    evaluator_versions: dict[Hash, Hash]
    local_environments: dict[Hash, LocalEnvironment]
    secrets: dict[tuple[Hash, str | None], ResolvedSecret]
    """By the judge's definition hash and the secret version."""


class ScoringWorker:
    def __init__(
        self, client: EndpointClient, pools: EvaluatorPoolRegistry, secrets: SecretStore, file_tracker: FileTracker
    ) -> None:
        self.batcher = ScoreJobBatcher()
        self._client = client
        self._pools = pools
        self._secrets = secrets
        self._file_tracker = file_tracker
        self._definitions = content.DefinitionCache(EvaluatorDefinition)
        self._local_environments = content.DefinitionCache(LocalEnvironment)
        self._endpoint_configs = content.DefinitionCache(EndpointConfig)

    def get_capacity(self, concurrency_key: str) -> int:
        if is_code_concurrency_key(concurrency_key):
            return self._pools.capacity
        return self._client.get_capacity(concurrency_key)

    def is_shared(self, concurrency_key: str) -> bool:
        return is_code_concurrency_key(concurrency_key) or self._client.shares_endpoints

    async def prepare(self, db: Connection, workspace: str, jobs: list[Job]) -> Mapping[Job, JobFunction]:
        functions = {job: await self._prepare_summary(db, job) for job in jobs if job.id.startswith(SUMMARY_PREFIX)}
        requests_by_job = {job: parse_score_requests(job) for job in jobs if job not in functions}
        all_requests = [request for requests in requests_by_job.values() for request in requests]
        inputs = await self._load_inputs(db, workspace, all_requests)
        for job, requests in requests_by_job.items():
            functions[job] = partial(self._run_score_job, job, requests, inputs)
        return functions

    def build_failure_result(self, job: Job, reason: str) -> Model:
        if job.id.startswith(SUMMARY_PREFIX):
            return summary.build_failure_result(job, SummaryRequest.model_validate_json(job.request), reason)
        return ScoresDone(results=[_build_failed_result(job, request, reason) for request in parse_score_requests(job)])

    def build_result_messages(self, results: list[Any]) -> list[Model]:
        messages = _JOB_RESULTS.validate_python(results)
        scores = [result for message in messages if isinstance(message, ScoresDone) for result in message.results]
        summaries = (message for message in messages if isinstance(message, SummaryDone))
        return [*summaries, *(ScoresDone(results=batch) for batch in iter_batches(scores))]

    async def _load_inputs(self, db: Connection, workspace: str, requests: list[ScoreRequest]) -> _ScoringInputs:
        evaluator_keys = {
            (definition_hash, request.secret_version)
            for request in requests
            for definition_hash in request.evaluators.values()
        }
        definition_hashes = {definition_hash for definition_hash, _ in evaluator_keys}
        content_hashes = {
            content_hash for request in requests for content_hash in (request.test_case, request.transcript)
        }
        environment_hashes = {request.local for request in requests if request.local}
        definitions = await self._definitions.load(db, workspace, definition_hashes)
        inputs = _ScoringInputs(
            contents=await content.load_content(db, workspace, content_hashes),
            definitions=definitions,
            evaluator_versions={
                definition_hash: definition.compute_version() for definition_hash, definition in definitions.items()
            },
            local_environments=await self._local_environments.load(db, workspace, environment_hashes),
            secrets={},
        )
        for definition_hash, secret_version in evaluator_keys:
            definition = definitions.get(definition_hash)
            if definition and definition.judge:
                secret = await self._secrets.load_pinned(db, workspace, definition.judge.endpoint, secret_version)
                inputs.secrets[definition_hash, secret_version] = secret
        return inputs

    async def _prepare_summary(self, db: Connection, job: Job) -> JobFunction:
        request = SummaryRequest.model_validate_json(job.request)
        endpoint_configs = await self._endpoint_configs.load(db, job.workspace, {request.model})
        contents = await content.load_content(db, job.workspace, [request.brief])
        secrets = {
            definition_hash: await self._secrets.load_current(db, job.workspace, endpoint_config.endpoint)
            for definition_hash, endpoint_config in endpoint_configs.items()
        }

        async def run_job() -> Model:
            # Missing content raises here, where it fails only this job.
            summary_input = SummaryInput.model_validate_json(contents[request.brief])
            transport = JobTransport(self._client, job, secrets[request.model])
            return await summary.generate_summary(transport, endpoint_configs[request.model], request, summary_input)

        return run_job

    async def _run_score_job(self, job: Job, requests: list[ScoreRequest], inputs: _ScoringInputs) -> Model:
        score_request = partial(self._score_conversation, job, inputs=inputs)
        try:
            job.raise_if_stopped()
            if len(requests) == 1:  # With `gather`, a cancellation could discard a paid result that is complete.
                return ScoresDone(results=[await score_request(requests[0])])
            return ScoresDone(results=await asyncio.gather(*map(score_request, requests)))
        except asyncio.CancelledError:
            if not (job.is_cancelled and job.checkpoint):
                raise
            # Only a per-turn judge has a checkpoint, and its job has one request with one Evaluator.
            cost = sum(score.cost or 0 for [(score, _)] in _TURN_CHECKPOINT.validate_json(job.checkpoint))
            return CostReport(conversation=requests[0].conversation, attempt=requests[0].attempt, cost=cost)

    async def _score_conversation(self, job: Job, request: ScoreRequest, inputs: _ScoringInputs) -> ScoreResult:
        contents, definitions = inputs.contents, inputs.definitions
        if request.test_case not in contents or (request.transcript and request.transcript not in contents):
            return _build_score_result(job, request, [(Score(skipped="erased"), None)] * len(request.evaluators))
        case = contents[request.test_case]
        if request.transcript:
            transcript = add_unplayed_turns(contents[request.transcript], case, request.mode)
        else:
            transcript = TestCase.model_validate_json(case).get_recording(request.mode).to_canonical_json()
        evaluate = partial(self._evaluate_transcript, job, request, inputs, case)
        hashes = list(request.evaluators.values())
        per_conversation_hashes = [key for key in hashes if definitions[key].per == "conversation"]
        results = dict(zip(per_conversation_hashes, await evaluate(per_conversation_hashes, transcript), strict=True))
        if per_turn_hashes := [key for key in hashes if key not in results]:
            is_paid = definitions[per_turn_hashes[0]].judge is not None
            results |= await _score_turns(job, evaluate, per_turn_hashes, transcript, is_paid=is_paid)
        return _build_score_result(job, request, [results[key] for key in hashes])

    async def _evaluate_transcript(
        self,
        job: Job,
        request: ScoreRequest,
        inputs: _ScoringInputs,
        case: bytes,
        definition_hashes: list[Hash],
        transcript: bytes,
    ) -> list[EvaluationResult]:
        """Return one result for each of `definition_hashes`, and track the files that the Evaluators read."""
        if not definition_hashes:
            return []
        scoring_versions = {definition_hash: version for version, definition_hash in request.evaluators.items()}
        return await self._file_tracker.run_tracked(
            job.workspace,
            inputs.local_environments.get(request.local or ""),
            [(scoring_versions[key], inputs.evaluator_versions[key]) for key in definition_hashes],
            partial(self._run_evaluators, job, request, inputs, case, definition_hashes, transcript),
        )

    async def _run_evaluators(
        self,
        job: Job,
        request: ScoreRequest,
        inputs: _ScoringInputs,
        case: bytes,
        definition_hashes: list[Hash],
        transcript: bytes,
        local_environment: LocalEnvironment | None,
    ) -> list[EvaluationResult]:
        """A request has either one judge, or code Evaluators from one set of files."""
        definitions = [inputs.definitions[definition_hash] for definition_hash in definition_hashes]
        judge_config, scope = definitions[0].judge, definitions[0].per
        if judge_config:
            secret = inputs.secrets[definition_hashes[0], request.secret_version]
            transport = JobTransport(self._client, job, secret, local_environment)
            version = inputs.evaluator_versions[definition_hashes[0]]
            return [await judge.run_judge(transport, request, definitions[0], version, transcript, case)]
        functions = [definition.code for definition in definitions if definition.code]
        pool = self._pools.get_pool(job, functions, local_environment)
        results = await code.run_evaluators(pool, definitions, transcript, case)
        if len(definitions) == len(request.evaluators) and scope == "conversation":
            self.batcher.record_batch_size(request, pool.batch_size)
        return results


async def _score_turns(
    job: Job,
    evaluate: Callable[[list[Hash], bytes], Awaitable[list[EvaluationResult]]],
    definition_hashes: list[Hash],
    transcript: bytes,
    *,
    is_paid: bool,
) -> dict[Hash, EvaluationResult]:
    """Evaluate each turn and aggregate. If `is_paid`, checkpoint each turn, so that a crash does not repeat it."""
    prefixes = list_turn_prefixes(EvaluatedConversation.model_validate_json(transcript))
    results_by_turn = _TURN_CHECKPOINT.validate_json(job.checkpoint) if job.checkpoint else []
    for prefix in prefixes[len(results_by_turn) :]:
        if prefix:
            results_by_turn.append(await evaluate(definition_hashes, prefix.to_canonical_json()))
        else:
            results_by_turn.append([(Score(), None)] * len(definition_hashes))
        if is_paid and any(score.failed for score, _ in results_by_turn[-1]):
            break  # The aggregate score has failed, whatever the later turns return.
        if is_paid and len(results_by_turn) < len(prefixes):
            with job.cancellation_shield:
                await job.save_checkpoint(job, _TURN_CHECKPOINT.dump_json(results_by_turn))
    return {
        definition_hash: aggregate_turns([results[index] for results in results_by_turn])
        for index, definition_hash in enumerate(definition_hashes)
    }


def _build_failed_result(job: Job, request: ScoreRequest, reason: str) -> ScoreResult:
    failure = Score(error="temporary"), ScoreDetails(error=reason)
    return _build_score_result(job, request, [failure] * len(request.evaluators))


def _build_score_result(job: Job, request: ScoreRequest, results: list[EvaluationResult]) -> ScoreResult:
    scores: dict[Hash, Score] = {}
    for version, (score, details) in zip(request.evaluators, results, strict=True):
        if details:
            details_hash = job.content.add(details.to_canonical_json(), owner_keys=request.id)
            scores[version] = score.model_copy(update={"notes": details_hash})
        else:
            scores[version] = score
    return ScoreResult(conversation=request.conversation, attempt=request.attempt, scores=scores)
