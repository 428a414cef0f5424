"""The replay service's worker: loads the inputs of a batch of replay jobs, and runs each one."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from rematch_contracts.base import Model
from rematch_contracts.models.conversations import TestCase
from rematch_contracts.models.endpoint_config import EndpointConfig
from rematch_contracts.models.evaluators import LocalEnvironment
from rematch_contracts.work import ReplayRequest, ReplayResult, ReplaysDone
from rematch_providers.endpoint_client import EndpointClient
from rematch_providers.transport import JobTransport
from rematch_replay.pauses import PauseDetector
from rematch_replay.runner import ReplayRunner
from rematch_replay.user_turns.guide_client import GuideClient
from rematch_runtime.database.connections import Connection
from rematch_runtime.jobs.job import Job, JobFunction
from rematch_runtime.secrets.store import SecretStore
from rematch_runtime.store import content


class ReplayWorker:
    def __init__(self, client: EndpointClient, guide_client: GuideClient, secrets: SecretStore) -> None:
        self._secrets = secrets
        self._client = client
        self._guide_client = guide_client
        self._pause_detector = PauseDetector()
        self._endpoint_configs = content.DefinitionCache(EndpointConfig)
        self._local_environments = content.DefinitionCache(LocalEnvironment)

    def get_capacity(self, concurrency_key: str) -> int:
        return self._client.get_capacity(concurrency_key)

    def is_shared(self, concurrency_key: str) -> bool:
        return self._client.shares_endpoints

    async def prepare(self, db: Connection, workspace: str, jobs: list[Job]) -> Mapping[Job, JobFunction]:
        requests = [ReplayRequest.model_validate_json(job.request) for job in jobs]
        cases = await content.load_content(db, workspace, {request.test_case for request in requests})
        endpoint_configs = await self._endpoint_configs.load(db, workspace, {request.pipeline for request in requests})
        environment_hashes = {request.local for request in requests if request.local}
        local_environments = await self._local_environments.load(db, workspace, environment_hashes)
        secrets = {
            (pipeline, version): await self._secrets.load_pinned(
                db, workspace, endpoint_configs[pipeline].endpoint, version
            )
            for pipeline, version in {(request.pipeline, request.secret_version) for request in requests}
            if pipeline in endpoint_configs
        }

        async def run_job(job: Job, request: ReplayRequest) -> Model:
            if request.test_case not in cases:
                return ReplayResult(id=job.id, error=job.content.add(content.ERASED_TEXT), erased=True)
            case = TestCase.model_validate_json(cases[request.test_case])
            denial_reason = self._client.sandbox.denial_reason
            if denial_reason and case.has_scripts:  # Fail before any call that would need a cleanup.
                failure = self.build_failure_result(job, f"The test case has a script, but {denial_reason}.")
                return failure.model_copy(update={"misconfigured": True})
            transport = JobTransport(
                self._client,
                job,
                secrets[request.pipeline, request.secret_version],
                local_environments.get(request.local or ""),
                is_repeatable=not case.has_scripts,  # A request may modify the state that the scripts prepare.
                is_replay=True,
                snapshot=request.snapshot,
            )
            endpoint_config = endpoint_configs[request.pipeline].apply_default_tools(case.tools)
            runner = ReplayRunner(
                transport,
                self._guide_client,
                request,
                endpoint_config,
                case,
                self._pause_detector,
                self._secrets.cipher,
            )
            return await runner.run()

        return {job: partial(run_job, job, request) for job, request in zip(jobs, requests, strict=True)}

    def build_failure_result(self, job: Job, reason: str) -> ReplayResult:
        return ReplayResult(id=job.id, error=job.content.add(reason.encode()))

    def build_result_messages(self, results: list[Any]) -> list[Model]:
        return [ReplaysDone(results=results)]
