"""Parses token usage, tool calls and documents in the formats of common providers and frameworks."""

from typing import Any

from rematch_contracts.models.conversations import Document, ToolCall, Usage, parse_arguments
from rematch_contracts.models.templates import as_text
from rematch_providers.token_counts import parse_token_count, parse_token_counts

_STANDARD_TIERS = ("", "auto", "default", "standard")
_TICKS_PER_USD = 10**10
_DOCUMENT_TEXT_FIELDS = ("content", "text", "page_content", "pageContent")
_DOCUMENT_WRAPPER_FIELDS = ("document", "kwargs", "node")
_DOCUMENT_FIELDS = {*_DOCUMENT_TEXT_FIELDS, "id", "score", "metadata", "meta", "blob", "embedding", "sparse_embedding"}


def parse_usage(raw_usage: Any, default_model: Any, service_tier: Any = None) -> Usage | None:
    """Return None unless `raw_usage` has both an input and an output token count."""
    counts = parse_token_counts(raw_usage)
    if counts.input_tokens is None or counts.output_tokens is None:
        return None
    usage = counts.to_usage(as_text(raw_usage.get("model") or default_model), _parse_stated_cost(raw_usage))
    tier = "fast" if raw_usage.get("speed") == "fast" else raw_usage.get("service_tier") or service_tier
    if isinstance(tier, str) and tier not in _STANDARD_TIERS:
        usage.service_tier = tier[:200]
    if isinstance(cache_writes := raw_usage.get("cache_creation"), dict):
        usage.cache_write_1h_tokens = parse_token_count(cache_writes.get("ephemeral_1h_input_tokens")) or 0
    if isinstance(tool_counts := raw_usage.get("server_tool_use"), dict):
        usage.web_search_count = parse_token_count(tool_counts.get("web_search_requests")) or 0
    return usage if usage.input_tokens else None  # Servers that do not count tokens report zeros.


def parse_usage_list(raw_usages: Any, default_model: Any) -> list[Usage | None]:
    """Return one item per model call, or `[None]` if `raw_usages` reports no call."""
    return [parse_usage(raw_usage, default_model) for raw_usage in _to_list(raw_usages)] or [None]


def parse_tool_calls(raw_calls: Any) -> list[ToolCall]:
    return [_parse_tool_call(raw_call) for raw_call in _to_list(raw_calls)]


def parse_documents(raw_documents: Any) -> list[Document]:
    match raw_documents:
        case [list(texts)] if all(isinstance(text, str) for text in texts):  # Chroma returns one list per query.
            raw_documents = texts
    return [_build_document(_unwrap_document(raw_document)) for raw_document in _to_list(raw_documents)]


def _parse_stated_cost(raw_usage: dict[str, Any]) -> float | None:
    """Return the USD that the provider states for the call, if any."""
    cost = raw_usage.get("cost", raw_usage.get("estimated_cost"))
    if isinstance(cost, dict):  # Perplexity
        cost = cost.get("total_cost")
    if cost is None:
        ticks = _parse_amount(raw_usage.get("cost_in_usd_ticks"))  # xAI
        return None if ticks is None else ticks / _TICKS_PER_USD
    amount = _parse_amount(cost)
    if amount is not None and raw_usage.get("is_byok"):
        # OpenRouter's `cost` is then only its fee: the upstream provider bills the user directly.
        details = raw_usage.get("cost_details")
        upstream_cost = _parse_amount(details.get("upstream_inference_cost")) if isinstance(details, dict) else None
        return None if upstream_cost is None else amount + upstream_cost
    return amount


def _parse_amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 1e15 else None


def _get_first_value(fields: dict[str, Any], *names: str) -> Any:
    """Return the value of the first of `names` that is not None in `fields`."""
    for name in names:
        if fields.get(name) is not None:
            return fields[name]
    return None


def _to_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _parse_tool_call(raw_call: Any) -> ToolCall:
    fields = raw_call if isinstance(raw_call, dict) else {"name": raw_call}
    if isinstance(fields.get("function"), dict):
        fields = fields | fields["function"]
    result = _get_first_value(fields, "result", "output")
    return ToolCall(
        id=as_text(fields.get("id")) or None,
        name=as_text(_get_first_value(fields, "name", "tool_name", "tool")),
        arguments=parse_arguments(_get_first_value(fields, "arguments", "args", "input")),
        result=None if result is None else as_text(result),
    )


def _unwrap_document(raw_document: Any) -> dict[str, Any]:
    match raw_document:
        case [dict() | str() as document, int(score) | float(score)]:  # The result of a search with scores.
            return _unwrap_document(document) | {"score": score}
        case dict():
            wrappers = [name for name in _DOCUMENT_WRAPPER_FIELDS if isinstance(raw_document.get(name), dict)]
            # If the object has a text field, a nested document is the chunk's parent.
            if not wrappers or _get_first_value(raw_document, *_DOCUMENT_TEXT_FIELDS) is not None:
                return raw_document
            outer_fields = {name: raw_document[name] for name in ("score", "metadata") if name in raw_document}
            return outer_fields | dict(raw_document[wrappers[0]])
    return {"content": raw_document}


def _build_document(fields: dict[str, Any]) -> Document:
    text_field = next((name for name in _DOCUMENT_TEXT_FIELDS if fields.get(name) is not None), "document")
    score = parse_arguments(fields.get("score"))
    metadata = parse_arguments(_get_first_value(fields, "metadata", "meta"))
    if metadata is None:  # Haystack's `to_dict` flattens the metadata into the document's fields.
        metadata = {
            name: value for name, value in fields.items() if name != text_field and name not in _DOCUMENT_FIELDS
        }
    return Document(
        id=as_text(fields.get("id")) or None,
        content=as_text(fields.get(text_field)),
        score=score if isinstance(score, float | int) and abs(score) < 1e300 else None,
        metadata=metadata if isinstance(metadata, dict) else {},
    )
