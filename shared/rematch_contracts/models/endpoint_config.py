"""The configuration of an endpoint: one provider's settings, under that provider's name."""

from functools import cached_property
from typing import Any, Self

from pydantic import model_validator

from rematch_contracts.base import Hash, Model, compute_fingerprint
from rematch_contracts.models.endpoints import ChatModel, Endpoint, SecretReference, get_url_origin
from rematch_contracts.models.providers import Anthropic, Haystack, Http, OpenAI, Python


class OptionalEndpointConfig(Model):
    # Each field is a provider. The names are keys in experiment files, and names and order are hashed.
    anthropic: Anthropic | None = None
    haystack: Haystack | None = None
    http: Http | None = None
    openai: OpenAI | None = None
    python: Python | None = None

    def list_providers(self) -> list[str]:
        """Return the names of the providers that are configured."""
        return [provider for provider in OptionalEndpointConfig.model_fields if getattr(self, provider)]

    @model_validator(mode="after")
    def _reject_multiple_providers(self) -> Self:
        if len(self.list_providers()) > 1:
            raise ValueError(f"has both {' and '.join(self.list_providers())}: keep one")
        return self

    def get_endpoint_config(self) -> "EndpointConfig | None":
        return self.to_base_model(EndpointConfig) if self.list_providers() else None


class EndpointConfig(OptionalEndpointConfig):
    """The settings of exactly one provider."""

    @model_validator(mode="after")
    def _require_provider(self) -> Self:
        if not self.list_providers():
            raise ValueError(f"needs one of {', '.join(OptionalEndpointConfig.model_fields)}")
        return self

    @cached_property
    def provider(self) -> str:
        return self.list_providers()[0]

    @property
    def endpoint(self) -> Endpoint:
        endpoint: Endpoint = getattr(self, self.provider)
        return endpoint

    def to_provider_kwargs(self) -> dict[str, Any]:
        """Return the keyword argument that configures this endpoint in another `OptionalEndpointConfig`."""
        return {self.provider: self.endpoint}

    def apply_default_tools(self, tools: list[dict[str, Any]]) -> Self:
        """Return a copy that sends `tools` if this is a model without tools of its own; otherwise `self`."""
        if not tools or not isinstance(self.endpoint, ChatModel) or self.endpoint.tools:
            return self
        return self.model_copy(update={self.provider: self.endpoint.model_copy(update={"tools": tools})})

    def compute_concurrency_key(self) -> Hash:
        """Return the hash that is equal for all calls that share one concurrency limit."""
        return compute_fingerprint(*self.endpoint.get_concurrency_scope())

    def get_secret_reference(self) -> SecretReference | None:
        name = self.endpoint.api_key_env
        return SecretReference(name=name, url=get_url_origin(self.endpoint.get_url())) if name else None

    def get_answer_settings(self) -> dict[str, Any]:
        """Return exactly the non-default settings that can affect an answer: the input of `config_hash`."""
        excluded_fields = {self.provider: set(Endpoint.model_fields)}
        return self.model_dump(mode="json", exclude_defaults=True, exclude=excluded_fields)
