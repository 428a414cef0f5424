"""OpenAI's Chat Completions and Responses APIs, at any compatible endpoint."""

from rematch_contracts.models.providers import OpenAI
from rematch_providers.adapters.openai import chat, responses
from rematch_providers.adapters.openai.routing import build_auth_headers, resolve_route
from rematch_providers.exchange import PipelineRequest, PipelineResponse, Transport


async def call_endpoint(endpoint: OpenAI, transport: Transport, request: PipelineRequest) -> PipelineResponse:
    route = resolve_route(endpoint.base_url, endpoint.model, endpoint.api)
    headers = build_auth_headers(route, transport.api_key, endpoint.api_key_header)
    if route.is_responses_api:
        body = responses.build_body(endpoint, request)
        raw_response = await transport.post_json(endpoint, request, route.url, body, headers, responses.decode_body)
        return responses.parse_response(endpoint, raw_response)
    body = chat.build_body(endpoint, request)
    raw_response = await transport.post_json(endpoint, request, route.url, body, headers, chat.decode_body)
    return chat.parse_response(endpoint, raw_response)
