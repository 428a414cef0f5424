"""Derives the request URL and the authentication header from `base_url`, including Azure's forms."""

from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from rematch_providers.exchange import build_bearer_header

_AZURE_DOMAINS = tuple(
    f".{service}.azure.{suffix}"
    for service in ("openai", "cognitiveservices", "services.ai")
    for suffix in ("com", "us", "cn")
)
_JWT_PREFIX = "eyJ"


class Route(NamedTuple):
    url: str
    is_responses_api: bool
    is_azure_host: bool
    has_azure_path: bool


@lru_cache(maxsize=256)
def resolve_route(base_url: str, model: str, api: str | None) -> Route:
    """`base_url` may include the operation's path, which then selects the API unless `api` is set."""
    parts = urlsplit(base_url)
    path = parts.path.rstrip("/")
    is_responses_api = api == "responses" if api else path.endswith("/responses")
    path = path.removesuffix("/chat/completions").removesuffix("/responses")
    is_azure_host = (parts.hostname or "").endswith(_AZURE_DOMAINS)
    has_api_version = "api-version=20" in parts.query
    has_azure_path = "api-version=" in parts.query or "/openai/deployments/" in path
    if is_azure_host and path in ("", "/openai"):
        path = "/openai" if has_api_version else "/openai/v1"
    if has_api_version and not is_responses_api and path.endswith("/openai"):
        path += f"/deployments/{quote(model, safe='')}"
    query = parts.query
    if is_responses_api and "/openai/deployments/" in path:  # Azure serves Responses per resource, not per deployment.
        path, query = path.partition("/openai/deployments/")[0] + "/openai/v1", ""
    path += "/responses" if is_responses_api else "/chat/completions"
    return Route(parts._replace(path=path, query=query).geturl(), is_responses_api, is_azure_host, has_azure_path)


def build_auth_headers(route: Route, api_key: str | None, header_name: str | None) -> dict[str, str]:
    """Azure takes a resource key in `api-key`, and a Microsoft Entra ID token as a bearer token."""
    if not api_key:
        return {}
    if header_name:
        return {header_name: api_key}
    if api_key.startswith(_JWT_PREFIX) or not (route.is_azure_host or route.has_azure_path):
        return build_bearer_header(api_key)
    if route.is_azure_host:
        return {"api-key": api_key}
    return {"api-key": api_key} | build_bearer_header(api_key)  # A gateway with Azure's paths may expect either.
