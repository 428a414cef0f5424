"""A Python function, which runs behind the same server as `rematch serve`."""

from rematch_contracts.models.providers import Python
from rematch_providers.adapters import http
from rematch_providers.adapters.http_bodies import check_output
from rematch_providers.exchange import PipelineRequest, PipelineResponse, Transport


async def call_endpoint(endpoint: Python, transport: Transport, request: PipelineRequest) -> PipelineResponse:
    needs_history = request.has_history and not endpoint.has_server_side_history()
    body = request.build_variables(endpoint) | {"needs_history": needs_history}
    raw_response = await transport.call_function(endpoint, endpoint.function, body)
    response = http.parse_response(http.get_default_paths(), raw_response, endpoint.model)
    check_output(http.get_default_paths(), response.output)
    return response
