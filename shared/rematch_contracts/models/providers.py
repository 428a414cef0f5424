"""The settings of each provider. `rematch_providers.adapters` has the code that calls them.

Field names and their order are hashed into versions.
"""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from rematch_contracts.base import Name
from rematch_contracts.models import templates
from rematch_contracts.models.endpoints import Application, ChatModel, HttpUrl
from rematch_contracts.models.templates import JmesPath

_CREDENTIAL_HEADER = "authorization|api.?key|token|secret"
_ROUTING_HEADER = (
    r"(.*[-_])?host|forwarded|x[-_]forwarded[-_]server|x[-_](original|rewrite)[-_]url|content-length|transfer-encoding"
)
HeaderValue = Annotated[str, Field(pattern=r"^[ -~]*$", coerce_numbers_to_str=True)]
_STATEFUL_RESPONSES_PARAMETERS = {"input", "previous_response_id", "conversation", "background"}


def _reject_routing_headers(*header_names: str) -> None:
    """Behind a shared reverse proxy, a routing header would send the secret to another site at the same address."""
    if any(re.fullmatch(_ROUTING_HEADER, name, re.IGNORECASE) for name in header_names):
        raise ValueError("headers cannot change where a request goes or ends, as Host and Content-Length do")


class OpenAI(ChatModel):
    """Any OpenAI-compatible chat endpoint."""

    api: Literal["chat", "responses"] | None = None
    """Chat Completions or the Responses API. The default is `chat`, unless `base_url` ends with `/responses`."""
    api_key_header: str | None = Field(default=None, pattern=r"^[\w-]+$")
    """The header for the secret. By default, it is a bearer token, or `api-key` for Azure."""

    @model_validator(mode="after")
    def _validate_request(self) -> Self:
        _reject_routing_headers(self.api_key_header or "")
        reserved_names = self.parameters.keys() & _STATEFUL_RESPONSES_PARAMETERS
        if reserved_names and (self.api == "responses" or urlsplit(self.base_url).path.endswith("/responses")):
            raise ValueError(f"parameters cannot set {', '.join(sorted(reserved_names))}")
        return self


class Anthropic(ChatModel):
    """The Messages API."""

    base_url: HttpUrl = "https://api.anthropic.com"
    """The URL before `/v1/messages`."""


class Http(Application):
    """Any API that takes JSON. The defaults match `rematch serve`."""

    url: HttpUrl
    """The URL to post to. Any part except the host may be a template."""
    body: Any = None
    """A template. By default, all template variables are sent."""
    headers: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], HeaderValue] = Field(default_factory=dict)
    """Fixed headers. They must not contain an API key."""
    api_key_header: str | None = Field(default=None, pattern=r"^[\w-]+$")
    """The header for the secret. By default, the secret is sent as a bearer token."""
    history: Literal["sent", "server"] | None = None
    """Who stores the history. The default is `server` if the template has the session id and not the messages."""
    answer: JmesPath = "answer"
    """JMESPath to the response's text, or to its fragment in each event of a stream. `@` for plain text."""
    tool_calls: JmesPath = "tool_calls"
    """JMESPath to its tool calls."""
    documents: JmesPath = "documents"
    """JMESPath to its documents."""
    usage: JmesPath = "usage"
    """JMESPath to its token counts."""
    answer_events: Literal["join", "last"] | None = None
    """Whether a stream's events have fragments to join, or the last has the whole answer. By default, they are
    joined, and a stream whose last event repeats the others fails."""

    @model_validator(mode="after")
    def _validate_request(self) -> Self:
        if "{" in urlsplit(self.url).netloc:
            raise ValueError("url: the host cannot be a template")
        if any(re.search(_CREDENTIAL_HEADER, name, re.IGNORECASE) for name in self.headers):
            raise ValueError("headers should hold no key: name a secret with api_key_env and api_key_header")
        _reject_routing_headers(*self.headers, self.api_key_header or "")
        self.find_template_variables()
        return self

    def find_template_variables(self) -> set[str]:
        """Return the names of the variables that a request contains. Raise ValueError for an invalid template."""
        return set(templates.VARIABLES) if self.body is None else templates.find_variables([self.url, self.body])

    def get_url(self) -> str:
        return self.url

    def has_server_side_history(self) -> bool:
        if self.history:
            return self.history == "server"
        return self.find_template_variables() & {"session_id", "messages", "history"} == {"session_id"}


class Haystack(Application):
    """A pipeline or Agent that Hayhooks serves."""

    base_url: HttpUrl
    """The server's root URL, under which `openapi.json` must also be readable."""
    name: Name
    """The pipeline's name in Hayhooks."""
    query_input: Name | None = None
    """The input that receives the user's request, if it cannot be inferred from the input names."""
    answer: JmesPath | None = None
    """JMESPath to the answer under `result`, if it cannot be inferred from the result's structure."""

    def get_url(self) -> str:
        return self.base_url

    def get_concurrency_scope(self) -> list[str]:
        return [self.base_url, self.name]


class Python(Application):
    """A function, sync or async, that runs in the caller's environment."""

    function: str = Field(pattern=r"^[\w./-]+:[\w.]+$")
    """As `module:function`. That string alone is shorthand for this whole object."""
    history: Literal["sent", "server"] = "sent"
    """`server` for a function that stores the history by `session_id`."""
    api_key_env: None = None
    """Not supported: the function has the caller's environment variables."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, raw_value: Any) -> Any:
        return {"function": raw_value} if isinstance(raw_value, str) else raw_value

    def get_url(self) -> str:
        return f"python:{self.function}"

    def has_server_side_history(self) -> bool:
        return self.history == "server"
