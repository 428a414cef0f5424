"""A Haystack pipeline or Agent, served by Hayhooks."""

from urllib.parse import quote

from rematch_contracts.models.providers import Haystack
from rematch_providers.adapters.haystack.inputs import build_body, parse_declared_inputs
from rematch_providers.adapters.haystack.results import parse_response
from rematch_providers.exchange import PipelineRequest, PipelineResponse, Transport, build_bearer_header, join_url


async def call_endpoint(endpoint: Haystack, transport: Transport, request: PipelineRequest) -> PipelineResponse:
    headers = build_bearer_header(transport.api_key)
    openapi = await transport.get_cached(endpoint, join_url(endpoint.base_url, "openapi.json"), headers)
    body = build_body(endpoint, parse_declared_inputs(openapi.body, endpoint.name), request)
    is_stateful = "session_id" in body and not body.keys() & {"messages", "history"}
    url = join_url(endpoint.base_url, f"{quote(endpoint.name, safe='')}/run")
    raw_response = await transport.post_json(endpoint, request, url, body, headers, is_repeatable=not is_stateful)
    return parse_response(endpoint, raw_response, request)
