"""Settings that all providers share: URLs, secret names, limits and prices."""

import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from rematch_contracts.base import Model, Name
from rematch_contracts.models.model_names import normalize_model_name


def _normalize_url(url: str) -> str:
    """Validate `url`, and remove trailing slashes and the spaces inside `{{ }}` placeholders."""
    url = re.sub(r"(?<={{) +| +(?=}})", "", url)
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"[\x00-\x20]", url):
        raise ValueError("should be an address that starts with http:// or https://")
    if parts.username is not None:
        raise ValueError("should hold no user or password: name a secret with api_key_env")
    return url.rstrip("/")


def _validate_variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,127}", name):
        raise ValueError("should be the name of an environment variable, not the key itself")
    return name


HttpUrl = Annotated[str, Field(max_length=2000), AfterValidator(_normalize_url)]
SecretName = Annotated[str, AfterValidator(_validate_variable_name)]


def get_url_origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}".lower()


class SecretReference(Model):
    name: str
    url: str


class Price(Model):
    """USD per million tokens."""

    input: float = Field(ge=0, le=1e9)
    output: float = Field(ge=0, le=1e9)
    cached_input: float | None = Field(default=None, ge=0, le=1e9)
    """Defaults to the `input` price."""

    def compute_cost(self, input_tokens: int, cached_tokens: int, output_tokens: int) -> float:
        """Return the cost in USD. `input_tokens` includes `cached_tokens`."""
        if self.cached_input is None:
            input_cost = input_tokens * self.input
        else:
            cached_tokens = min(cached_tokens, input_tokens)
            input_cost = (input_tokens - cached_tokens) * self.input + cached_tokens * self.cached_input
        return (input_cost + output_tokens * self.output) / 1e6


def find_price(prices: dict[str, Price], model: str | None) -> Price | None:
    """Look up `model`, then any other spelling of it, then `*`.

    Providers report dated and prefixed names, so the entry `gpt-4o` also applies to `openai/gpt-4o-2024-08-06`.
    An entry for one date does not apply to another.
    """
    if not prices:
        return None
    model = model or ""
    if model in prices:
        return prices[model]
    name, undated_name = normalize_model_name(model)
    entries = [(*normalize_model_name(entry_name), price) for entry_name, price in prices.items()]
    for expected_name in (name, undated_name):
        for entry_name, _, price in entries:
            if entry_name == expected_name:
                return price
    return next((price for _, undated_entry_name, price in entries if undated_entry_name == name), prices.get("*"))


class Endpoint(Model):
    """Settings that affect how a call is made but not its answer, and are therefore excluded from a version."""

    api_key_env: SecretName | None = None
    """The name of the workspace's secret to send."""
    concurrency: int | None = Field(default=None, ge=1, le=1024)
    """The maximum number of concurrent calls. By default, the limit is adaptive."""
    timeout: float = Field(default=300, gt=0, le=3600)
    """The timeout of one call, in seconds."""
    side_effects: bool = False
    """If true, a request that may have reached the endpoint is never retried."""
    prices: dict[str, Price] = Field(default_factory=dict)
    """By model name, or `*` for any. They override a cost that the response states, and the price list."""

    def resolve_prices(self) -> dict[str, Price]:
        """Return the prices in which to look up the model that a response names."""
        return self.prices

    def get_url(self) -> str:
        raise NotImplementedError

    def get_concurrency_scope(self) -> list[str]:
        """Return the values that identify the calls that share one concurrency limit."""
        return [self.get_url()]

    def has_server_side_history(self) -> bool:
        """Return True if the endpoint stores the earlier turns of a conversation itself."""
        return False


class ChatModel(Endpoint):
    """A model that receives the whole conversation, and whose tool calls are answered from the recording."""

    base_url: HttpUrl
    """The URL before `/chat/completions`."""
    model: Name
    """The model's name at that endpoint."""
    system: str | None = None
    """Replaces the test case's own system messages."""
    parameters: dict[str, Any] = Field(default_factory=dict)
    """Additional request fields, such as `temperature`."""
    tools: list[dict[str, Any]] = Field(default_factory=list)
    """Tool definitions. Without any, each test case's own are sent. `anthropic` also accepts OpenAI's format."""
    stream: bool = False
    """Request a streamed response."""

    @model_validator(mode="after")
    def _reject_reserved_parameters(self) -> Self:
        if reserved_names := self.parameters.keys() & {"model", "messages", "stream", "tools"}:
            raise ValueError(f"parameters cannot set {', '.join(sorted(reserved_names))}")
        return self

    def resolve_prices(self) -> dict[str, Price]:
        """The price of `model` is the default: a response may name the model behind a deployment or an alias."""
        price = find_price(self.prices, self.model)
        return self.prices | {"*": price} if price else self.prices

    def get_url(self) -> str:
        return self.base_url

    def get_concurrency_scope(self) -> list[str]:
        return [self.base_url, self.model]


class Application(Endpoint):
    """A pipeline that runs its own tools."""

    inputs: dict[str, Any] = Field(default_factory=dict)
    """Default inputs. A test case's inputs override them."""
    model: Name | None = None
    """The model used to price token usage that names no model."""
