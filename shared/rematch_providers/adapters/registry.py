"""Maps each provider field of `OptionalEndpointConfig` to its adapter."""

from collections.abc import Awaitable, Callable
from typing import Any

from rematch_providers.adapters import anthropic, haystack, http, openai, python
from rematch_providers.exchange import PipelineRequest, PipelineResponse, Transport

Adapter = Callable[[Any, Transport, PipelineRequest], Awaitable[PipelineResponse]]
"""The first argument is the provider's settings model. Raises `CallError`."""

ADAPTERS: dict[str, Adapter] = {
    "anthropic": anthropic.call_endpoint,
    "haystack": haystack.call_endpoint,
    "http": http.call_endpoint,
    "openai": openai.call_endpoint,
    "python": python.call_endpoint,
}
