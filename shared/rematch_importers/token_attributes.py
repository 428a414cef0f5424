"""Read token usage from span attributes, under the names that each tracing convention uses."""

from typing import Any

from rematch_contracts.models.conversations import Usage
from rematch_contracts.models.templates import as_text
from rematch_importers.json_values import JsonObject, decode_json, drop_empty_values, get_first_value, parse_number
from rematch_providers.token_counts import TokenCounts, parse_token_count, parse_token_counts


def _build_keys(openinference_suffix: str, *gen_ai_suffixes: str) -> tuple[str, ...]:
    return *(f"gen_ai.usage.{suffix}" for suffix in gen_ai_suffixes), f"llm.token_count.{openinference_suffix}"


_INPUT_KEYS = _build_keys("prompt", "input_tokens", "prompt_tokens")
_OUTPUT_KEYS = _build_keys("completion", "output_tokens", "completion_tokens")
_TOTAL_KEYS = (*_build_keys("total", "total_tokens"), "llm.usage.total_tokens")
_REASONING_KEYS = _build_keys("completion_details.reasoning", "reasoning.output_tokens", "reasoning_tokens")
_CACHE_READ_KEYS = _build_keys(
    "prompt_details.cache_read",
    "cache_read.input_tokens",
    "cache_read_input_tokens",
    "cache_read_tokens",
    "details.cache_read_tokens",
    "details.cache_read_input_tokens",
    "input_tokens.cached",
)
_CACHE_WRITE_KEYS = _build_keys(
    "prompt_details.cache_write",
    "cache_creation.input_tokens",
    "cache_write.input_tokens",
    "cache_creation_input_tokens",
    "cache_write_input_tokens",
    "details.cache_write_tokens",
    "details.cache_creation_input_tokens",
)
_KEYS_PER_COUNT = _INPUT_KEYS, _OUTPUT_KEYS, _TOTAL_KEYS, _CACHE_READ_KEYS, _CACHE_WRITE_KEYS, _REASONING_KEYS
"""In the order of the fields of `TokenCounts`."""
_COST_KEYS = ("gen_ai.usage.cost", "llm.cost.total", "operation.cost")
_MODEL_KEYS = ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model", "langfuse.observation.model.name")


def extract_usage(attributes: JsonObject) -> Usage | None:
    """Return the usage that a span's `attributes` report, or None if they report no tokens."""
    if details := attributes.get("langfuse.observation.usage_details"):
        attributes = build_usage_attributes(decode_json(details)) | attributes
    counts = TokenCounts(*(parse_token_count(get_first_value(attributes, *keys)) for keys in _KEYS_PER_COUNT))
    if not (counts.input_tokens or counts.output_tokens or counts.cached_tokens or counts.cache_write_tokens):
        return None
    model = as_text(get_first_value(attributes, *_MODEL_KEYS)) or "unknown"
    return counts.to_usage(model, parse_number(get_first_value(attributes, *_COST_KEYS)))


def build_usage_attributes(raw_usage: Any) -> JsonObject:
    """Convert a provider's usage object to GenAI attributes. Return {} if it has no input or output tokens."""
    counts = parse_token_counts(raw_usage)
    if not (counts.input_tokens or counts.output_tokens):
        return {}
    return drop_empty_values({keys[0]: count for keys, count in zip(_KEYS_PER_COUNT, counts, strict=True)})
