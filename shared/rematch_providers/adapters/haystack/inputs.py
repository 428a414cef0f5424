"""Reads a pipeline's declared inputs from the Hayhooks OpenAPI document, and builds a request body for them."""

import json
from functools import lru_cache, partial
from typing import Any, NamedTuple

from rematch_contracts.models.conversations import extract_text
from rematch_contracts.models.providers import Haystack
from rematch_providers.errors import CallError, CallErrorKind
from rematch_providers.exchange import PipelineRequest

JsonObject = dict[str, Any]

_QUERY_INPUT_NAMES = ("query", "question", "message", "prompt", "input", "text")
_build_config_error = partial(CallError, kind=CallErrorKind.MISCONFIGURED)


class DeclaredInputs(NamedTuple):
    schemas: dict[str, JsonObject]
    """The JSON Schema of each input, by name."""
    required_names: set[str]


@lru_cache(maxsize=16)
def parse_declared_inputs(openapi: bytes, pipeline_name: str) -> DeclaredInputs:
    """Raise `CallError` if `openapi` has no pipeline `pipeline_name` that accepts and returns JSON."""
    try:
        return _find_declared_inputs(json.loads(openapi), pipeline_name)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise _build_config_error("openapi.json is not that of Hayhooks: set base_url to the server's root") from None


def _find_declared_inputs(document: JsonObject, pipeline_name: str) -> DeclaredInputs:
    routes = {path[1:-4]: route for path, route in document["paths"].items() if path.endswith("/run")}
    if pipeline_name not in routes:
        names = ", ".join(sorted(routes))
        raise _build_config_error(f"Hayhooks serves no pipeline {pipeline_name}: set name to one of [{names}]")
    operation = routes[pipeline_name]["post"]
    json_content = operation["requestBody"]["content"].get("application/json")
    if not json_content:
        raise _build_config_error(
            f"the pipeline {pipeline_name} takes files, which cannot be replayed: serve it without `files`"
        )
    if "application/json" not in operation["responses"]["200"].get("content", ()):
        raise _build_config_error(
            f"the pipeline {pipeline_name} answers with a stream or a file: let run_api return its result"
        )
    body_schema = document["components"]["schemas"][json_content["schema"]["$ref"].rpartition("/")[2]]
    schemas = {name: dict(schema) for name, schema in body_schema["properties"].items()}
    return DeclaredInputs(schemas, set(body_schema.get("required", ())) & schemas.keys())


def build_body(endpoint: Haystack, declared: DeclaredInputs, request: PipelineRequest) -> JsonObject:
    """Raise `CallError` if part of `request` has no declared input, since Hayhooks silently drops unknown fields."""
    schemas, required_names = declared
    variables = request.build_variables(endpoint)
    inputs = variables["inputs"]
    declaration = f"it declares [{', '.join(schemas)}]"
    configured_names = {*inputs, endpoint.query_input} if endpoint.query_input else set(inputs)
    if unknown_names := configured_names - schemas.keys():
        raise _build_config_error(
            f"the pipeline has no input {min(unknown_names)}: declare it there, or do not send it; {declaration}"
        )
    body = {name: variables[name] for name in ("session_id", *request.variable_overrides) if name in schemas}
    for name in schemas.keys() & {"messages", "history"}:
        if '/ChatMessage"' in json.dumps(schemas[name]):
            # A generator's input socket declares both ChatMessage and text, but only text reaches it.
            if not _accepts_text(schemas[name]):
                body[name] = [_build_chat_message(message) for message in variables[name]]
        elif any(variant.get("type") not in ("string", "null") for variant in _list_variants(schemas[name])):
            body[name] = variables[name]
    query_input = endpoint.query_input or _infer_query_input(declared, inputs, body)
    if query_input:
        body[query_input] = variables["query"]
    elif "messages" not in body and not request.variable_overrides:
        raise _build_config_error(f"cannot tell which input takes the request: name it with query_input; {declaration}")
    if request.has_history and not (body.keys() - {query_input}) & {"messages", "history", "session_id"}:
        hint = "give it an input messages, history or session_id, or replay in mode FIRST_USER_MESSAGE"
        raise _build_config_error(f"the pipeline would not see the earlier turns: {hint}")
    if conflicting_names := body.keys() & inputs.keys():
        raise _build_config_error(f"the input {min(conflicting_names)} is filled by the replay: remove it from inputs")
    if missing_names := required_names - body.keys() - inputs.keys():
        raise _build_config_error(f"the pipeline needs the input {min(missing_names)}: add it to inputs")
    return body | dict(inputs)


def _infer_query_input(declared: DeclaredInputs, inputs: JsonObject, body: JsonObject) -> str | None:
    """Return the text input with a conventional name, or else the only required text input without a value."""
    text_names = {name for name, schema in declared.schemas.items() if _accepts_text(schema) and name not in inputs}
    for name in _QUERY_INPUT_NAMES:
        if name in text_names:
            return name
    unfilled_names = (text_names & declared.required_names) - body.keys()
    if len(unfilled_names) == 1 and "messages" not in body:
        return unfilled_names.pop()
    return None


def _accepts_text(schema: JsonObject) -> bool:
    """A prompt template's variable has no `type`, and accepts text."""
    return any(variant.get("type") in ("string", None) and "$ref" not in variant for variant in _list_variants(schema))


def _list_variants(schema: JsonObject) -> list[JsonObject]:
    variants = schema["anyOf"] if isinstance(schema.get("anyOf"), list) else [schema]
    return [variant for variant in variants if isinstance(variant, dict)]


def _build_chat_message(message: JsonObject) -> JsonObject:
    role = message["role"].replace("developer", "system")
    return {"_role": role, "_content": [{"text": extract_text(message["content"])}]}
