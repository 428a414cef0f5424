"""Convert the tool definitions of a logged request to the format of OpenAI's Chat Completions API."""

from typing import Any

from pydantic.alias_generators import to_camel

from rematch_contracts.models.conversations import parse_arguments
from rematch_importers.json_values import JsonObject, as_dict, get_first_value

TOOL_KEYS = ("tools", "functions", "toolConfig", "config")
"""The keys of a request that `extract_tools` reads."""
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")


def extract_tools(request: JsonObject) -> list[JsonObject]:
    """Return the tool definitions in `request`, or [] if it has none, or only a list of names."""
    for fields in (request, request.get("toolConfig"), request.get("config")):
        if isinstance(fields, dict) and (tools := parse_arguments(fields.get("tools") or fields.get("functions"))):
            tools = [tools] if isinstance(tools, dict) else tools
            is_definition_list = isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)
            return normalize_tools(tools) if is_definition_list else []
    return []


def normalize_tools(tools: list[JsonObject]) -> list[JsonObject]:
    """Convert each function's definition. A provider's own tool, such as a web search, is unchanged."""
    return [definition for tool in tools for definition in _convert_tool(tool)]


def _convert_tool(tool: JsonObject) -> list[JsonObject]:
    if "function" in tool:
        return [tool if "type" in tool else {"type": "function", **tool}]
    if declarations := get_first_value(tool, "functionDeclarations", "function_declarations"):
        functions = [_build_function(_convert_gemini_declaration(declaration)) for declaration in declarations]
        builtin_tools = [{key: value} for key, value in tool.items() if value is not None and value is not declarations]
        return functions + builtin_tools
    if specification := tool.get("toolSpec"):
        return [_build_function(specification | {"inputSchema": as_dict(specification["inputSchema"])["json"]})]
    if "name" in tool and (tool.get("type") in (None, "function") or "input_schema" in tool):
        return [_build_function(tool)]
    return [] if "cachePoint" in tool else [{key: value for key, value in tool.items() if value is not None}]


def _build_function(fields: JsonObject) -> JsonObject:
    function = {
        "name": fields["name"],
        "description": fields.get("description"),
        "parameters": parse_arguments(get_first_value(fields, *_SCHEMA_KEYS)),
        "strict": fields.get("strict"),
    }
    return {"type": "function", "function": {key: value for key, value in function.items() if value is not None}}


def _convert_gemini_declaration(declaration: JsonObject) -> JsonObject:
    return declaration | {"parameters": _convert_gemini_schema(declaration.get("parameters"))}


def _convert_gemini_schema(schema: Any) -> Any:
    """Return JSON Schema. Gemini writes types in upper case, and its SDK has snake_case keywords and null fields."""
    if isinstance(schema, list):
        return [_convert_gemini_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    keywords = {to_camel(key) if "_" in key else key: value for key, value in schema.items() if value is not None}
    if isinstance(keywords.get("type"), str):
        keywords["type"] = keywords["type"].lower()
    if properties := keywords.get("properties"):
        keywords["properties"] = {name: _convert_gemini_schema(value) for name, value in properties.items()}
    return keywords | {key: _convert_gemini_schema(keywords[key]) for key in ("items", "anyOf") if key in keywords}
