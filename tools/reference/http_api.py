"""Renders the HTTP API reference from the OpenAPI document."""

from collections import Counter
from types import SimpleNamespace
from typing import Any

from rematch_contracts.commands import CreateWorkspace
from rematch_contracts.http.routes import ROUTES
from rematch_contracts.models.imports import ImportOptions
from rematch_projection.api import app
from tools.reference import broker
from tools.reference.markdown import collapse_whitespace, format_code, join_sentences, render_document, render_table
from tools.reference.model_reference import Schema

_WORKSPACE_PATH = "/api/v1/workspaces/{workspace}"
_COMMANDS_BY_ROUTE = {(method, f"{_WORKSPACE_PATH}/{path}"): command for command, (method, path) in ROUTES.items()}
_COMMANDS_BY_ROUTE["PUT", _WORKSPACE_PATH] = CreateWorkspace


def _build_openapi_document() -> Schema:
    stub_context: Any = SimpleNamespace(service=SimpleNamespace(pool=None))
    return app.create_app(stub_context, "").openapi()


def _list_query_parameters(operation: Schema) -> list[Schema]:
    return [parameter for parameter in operation.get("parameters", ()) if parameter["in"] == "query"]


def _get_name_and_description(parameter: Schema) -> tuple[str, str]:
    return parameter["name"], collapse_whitespace(parameter.get("description"))


def _format_parameter(parameter: Schema, shared_parameters: list[tuple[str, str]]) -> str:
    schema = parameter["schema"]
    choices = [choice for variant in schema.get("anyOf", [schema]) for choice in variant.get("enum", ())]
    notes = ["required"] if parameter["required"] else []
    if choices:
        notes.append(", ".join(map(format_code, choices)))
    if schema.get("default"):
        notes.append(f"default {format_code(schema['default'])}")
    description = collapse_whitespace(parameter.get("description")).rstrip(".")
    if description and _get_name_and_description(parameter) not in shared_parameters:
        notes.append(description)
    name = format_code(parameter["name"])
    return f"{name} ({'; '.join(notes)})" if notes else name


def _format_parameters(operation: Schema, shared_parameters: list[tuple[str, str]]) -> str:
    query, links = _list_query_parameters(operation), []
    if {parameter["name"] for parameter in query} >= set(ImportOptions.model_fields):
        query = [parameter for parameter in query if parameter["name"] not in ImportOptions.model_fields]
        links = [f"the fields of {broker.build_model_reference().format_link(ImportOptions, is_on_other_page=True)}"]
    return ", ".join([*(_format_parameter(parameter, shared_parameters) for parameter in query), *links])


def _describe_operation(method: str, path: str, operation: Schema, models: Schema) -> str:
    if command := _COMMANDS_BY_ROUTE.get((method, path)):
        return f"Sends {broker.build_model_reference().format_link(command, is_on_other_page=True)}."
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
    fields = ", ".join(map(format_code, models.get(body.get("$ref", "").rpartition("/")[2], {}).get("properties", ())))
    # The summary is derived from the function's name, so a route without a docstring still has a description.
    summary = operation["summary"].capitalize()
    return join_sentences(f"{summary}.", operation.get("description"), f"The body has {fields}." if fields else None)


def render_page() -> str:
    document = _build_openapi_document()
    models = document["components"]["schemas"]
    operations = [
        (method.upper(), path, operation)
        for path, methods in sorted(document["paths"].items())
        for method, operation in sorted(methods.items())
    ]
    usage_counts = Counter(
        _get_name_and_description(parameter)
        for *_, operation in operations
        for parameter in _list_query_parameters(operation)
    )
    shared_parameters = sorted(
        (name, description) for (name, description), count in usage_counts.items() if count > 1 and description
    )
    rows = (
        (
            format_code(f"{method} {path.replace(_WORKSPACE_PATH, '…')}"),
            _describe_operation(method, path, operation, models),
            _format_parameters(operation, shared_parameters),
        )
        for method, path, operation in operations
    )
    return render_document(
        "HTTP API reference",
        "[HTTP API](../http-api.md) explains keys, writes, paging and errors. A server's `/openapi.json` has the shapes"
        f" of the answers. `…` stands for `{_WORKSPACE_PATH}`.",
        render_table(("Route", "Does", "Query"), rows),
        "## Shared parameters",
        render_table(
            ("Parameter", "Means"), ((format_code(name), description) for name, description in shared_parameters)
        ),
    )
