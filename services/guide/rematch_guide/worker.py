"""The guide service's worker: sends a replay's question to the guide pipeline."""

import uuid
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from rematch_contracts.base import Hash, Model
from rematch_contracts.models.conversations import Message, extract_text
from rematch_contracts.models.endpoint_config import EndpointConfig
from rematch_contracts.models.templates import as_text
from rematch_contracts.work import GuideAnswer, GuideAnswered, GuideQuestion, GuideRequest
from rematch_guide.policies import approval
from rematch_providers.endpoint_client import EndpointClient
from rematch_providers.errors import CallError, truncate_body
from rematch_providers.exchange import PipelineRequest
from rematch_providers.transport import JobTransport
from rematch_runtime.database.connections import Connection
from rematch_runtime.jobs.job import Job, JobFunction
from rematch_runtime.secrets.store import ResolvedSecret, SecretStore
from rematch_runtime.store import content


class _GuideKey(NamedTuple):
    workspace: str
    definition_hash: Hash
    secret_version: str | None


def _get_guide_key(request: GuideRequest) -> _GuideKey:
    return _GuideKey(request.guide.workspace, request.guide.definition, request.guide.secret_version)


class GuideWorker:
    def __init__(self, client: EndpointClient, secrets: SecretStore) -> None:
        self._client = client
        self._secrets = secrets
        self._endpoint_configs = content.DefinitionCache(EndpointConfig)

    def get_capacity(self, concurrency_key: str) -> int:
        return self._client.get_capacity(concurrency_key)

    def is_shared(self, concurrency_key: str) -> bool:
        return self._client.shares_endpoints

    async def prepare(self, db: Connection, workspace: str, jobs: list[Job]) -> Mapping[Job, JobFunction]:
        requests = [GuideRequest.model_validate_json(job.request) for job in jobs]
        questions = await content.load_content(db, workspace, {request.question for request in requests})
        # The definition and its secret come from the guide's workspace, never from the replay's.
        guides: dict[_GuideKey, tuple[EndpointConfig, ResolvedSecret]] = {}
        for guide_key in set(map(_get_guide_key, requests)):
            guide_workspace, definition_hash, secret_version = guide_key
            endpoint_configs = await self._endpoint_configs.load(db, guide_workspace, {definition_hash})
            for endpoint_config in endpoint_configs.values():
                secret = await self._secrets.load_pinned(db, guide_workspace, endpoint_config.endpoint, secret_version)
                guides[guide_key] = endpoint_config, secret

        async def run_job(job: Job, request: GuideRequest) -> Model:
            stored_config, secret = guides[_get_guide_key(request)]
            endpoint = stored_config.endpoint.model_copy(update={"timeout": request.guide.timeout})
            endpoint_config = EndpointConfig.model_validate({stored_config.provider: endpoint})
            question = GuideQuestion.model_validate_json(questions[request.question])
            transport = JobTransport(self._client, job, secret, is_repeatable=False)
            answer = await self._request_decision(transport, endpoint_config, question)
            answer.replay_cost = request.replay_cost
            return answer

        return {job: partial(run_job, job, request) for job, request in zip(jobs, requests, strict=True)}

    async def _request_decision(
        self, transport: JobTransport, endpoint_config: EndpointConfig, question: GuideQuestion
    ) -> GuideAnswer:
        job = transport.job
        messages = [Message(role="user", content=approval.build_prompt(question))]
        request = PipelineRequest(messages, uuid.uuid4().hex, variable_overrides=approval.build_variables(question))
        try:
            response = await transport.call_endpoint(endpoint_config, request)
        except CallError as error:
            failure = self.build_failure_result(job, str(error))
            return failure.model_copy(update={"misconfigured": error.is_misconfigured})
        reply = extract_text(response.message.content) if response.message else ""
        try:
            decision, text = approval.parse_decision(reply, response.output, dict(question))
        except approval.InvalidDecisionError as error:
            reason = f"{error}. Its reply: {truncate_body(reply or as_text(response.output))}"
            return self.build_failure_result(job, reason).model_copy(update={"cost": response.cost})
        return GuideAnswer(id=job.id, decision=decision, text=job.content.add(text.encode()), cost=response.cost)

    def build_failure_result(self, job: Job, reason: str) -> GuideAnswer:
        return GuideAnswer(id=job.id, text=job.content.add(reason.encode(errors="replace")))

    def build_result_messages(self, results: list[Any]) -> list[Model]:
        return [GuideAnswered(results=results)]
