"""Any API that takes JSON: a template builds the request, and JMESPath expressions select from the response."""

from functools import cache, partial
from typing import Any
from urllib.parse import quote

from rematch_contracts.models import templates
from rematch_contracts.models.conversations import Message
from rematch_contracts.models.providers import Http
from rematch_contracts.models.reasoning import is_reasoning_part
from rematch_providers import response_parsing
from rematch_providers.adapters.http_bodies import decode_body, search_path
from rematch_providers.errors import CallError, CallErrorKind
from rematch_providers.exchange import (
    PipelineRequest,
    PipelineResponse,
    RawResponse,
    Transport,
    build_bearer_header,
    parse_json_body,
)


async def call_endpoint(endpoint: Http, transport: Transport, request: PipelineRequest) -> PipelineResponse:
    if request.has_history and not _has_access_to_history(endpoint):
        hint = "put {{messages}} or {{history}} in its body, or set history: server"
        raise CallError(f"the pipeline would not see the earlier turns: {hint}", CallErrorKind.MISCONFIGURED)
    variables = request.build_variables(endpoint)
    url = templates.render_text(endpoint.url, variables, _escape_path_segment)
    body = variables if endpoint.body is None else templates.render_template(endpoint.body, variables)
    if endpoint.api_key_header and transport.api_key:
        auth_header = {endpoint.api_key_header: transport.api_key}
    else:
        auth_header = build_bearer_header(transport.api_key)
    headers = endpoint.headers | auth_header
    raw_response = await transport.post_json(endpoint, request, url, body, headers, partial(decode_body, endpoint))
    paths = get_default_paths() if raw_response.is_decoded else endpoint
    return parse_response(paths, raw_response, endpoint.model)


@cache
def get_default_paths() -> Http:
    """Return settings with the default response paths. The URL is not used."""
    return Http(url="http://127.0.0.1")


def parse_response(endpoint: Http, raw_response: RawResponse, default_model: str | None) -> PipelineResponse:
    output = parse_json_body(raw_response.body)
    answer = search_path(endpoint.answer, output)
    return PipelineResponse(
        message=None if answer is None else _build_message(answer, output),
        seconds=raw_response.seconds,
        output=output,
        llm_calls=response_parsing.parse_usage_list(search_path(endpoint.usage, output), default_model),
        tool_calls=response_parsing.parse_tool_calls(search_path(endpoint.tool_calls, output)),
        documents=response_parsing.parse_documents(search_path(endpoint.documents, output)),
    )


def _build_message(answer: Any, output: Any) -> Message:
    """An `answer` that is a model's content parts with reasoning stays a list. Any other becomes text."""
    is_part_list = isinstance(answer, list) and all(isinstance(part, dict) for part in answer)
    content = answer if is_part_list and any(map(is_reasoning_part, answer)) else templates.as_text(answer)
    reasoning = output.get("reasoning") if isinstance(output, dict) and answer is not output else None
    fields = {"reasoning_content": reasoning} if reasoning and reasoning is not answer else {}
    return Message(role="assistant", content=content, **fields)


def _has_access_to_history(endpoint: Http) -> bool:
    return endpoint.has_server_side_history() or bool(endpoint.find_template_variables() & {"messages", "history"})


def _escape_path_segment(text: str) -> str:
    if text in (".", ".."):  # Dot segments traverse the path even when percent-encoded.
        raise CallError(f"{text!r} cannot be part of a URL")
    return quote(text, safe="")
