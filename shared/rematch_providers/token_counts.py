"""Normalizes reported token usage so that each token is counted once.

Recordings and replays both use this module. Otherwise a difference between sides could be an artifact of counting.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from rematch_contracts.models.conversations import Usage

_INPUT_FIELDS = ("input", "input_tokens", "prompt_tokens", "promptTokens", "prompt_token_count")
_OUTPUT_FIELDS = ("output", "output_tokens", "completion_tokens", "completionTokens", "candidates_token_count")
_TOTAL_FIELDS = ("total", "total_tokens", "totalTokens", "total_token_count")
_ANTHROPIC_CACHE_FIELDS = {"cache_read_input_tokens", "cache_creation_input_tokens"}
_DETAIL_SUBSTRINGS = {
    "cached_tokens": ("cache_read", "cached"),
    "cache_write_tokens": ("cache_creation", "cache_write"),
    "reasoning_tokens": ("reasoning", "thoughts"),
}
"""For each detail field of `TokenCounts`, the substrings that identify it in a reported field's name."""


class TokenCounts(NamedTuple):
    """Counts as reported, with None for each that is missing."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None

    def to_usage(self, model: str, cost: float | None = None) -> Usage:
        """Return a `Usage` whose input includes the cache tokens, and whose output includes the reasoning tokens."""
        input_tokens, output_tokens, total, cache_reads, cache_writes, reasoning = (count or 0 for count in self)
        # Some providers exclude a detail from its parent count. Then it exceeds that count, or completes the total.
        # If there is a total, reads and writes are compared separately, since one token may be both.
        min_input_tokens = max(cache_reads, cache_writes) if total else cache_reads + cache_writes
        if min_input_tokens > input_tokens or total == input_tokens + cache_reads + cache_writes + output_tokens:
            input_tokens += cache_reads + cache_writes
        subtotal = input_tokens + output_tokens
        if (reasoning > output_tokens and total != subtotal) or total == subtotal + reasoning:
            output_tokens += reasoning
        if "gemini" in model:  # Gemini often reports its reasoning tokens only in the total.
            output_tokens = max(output_tokens, total - input_tokens)
        return Usage(
            model=model[:200],
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cached_tokens=cache_reads,
            cache_write_tokens=cache_writes,
            cost=cost,
        )


def parse_token_count(value: Any) -> int | None:
    """Return None unless `value` is a plausible count, as a number or a string."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return int(number) if 0 <= number < 2**48 and not isinstance(value, bool) else None


def parse_token_counts(usage: Any) -> TokenCounts:
    """Parse a usage object of a provider, of LangChain or of Langfuse."""
    if not isinstance(usage, dict) or str(usage.get("unit") or "tokens").lower() != "tokens":
        return TokenCounts()
    input_tokens = _find_count(usage, _INPUT_FIELDS)
    output_tokens = _find_count(usage, _OUTPUT_FIELDS)
    total = _find_count(usage, _TOTAL_FIELDS)
    is_langfuse = parse_token_count(usage.get("input", -1)) is not None and "input_tokens" not in usage
    has_anthropic_fields = not _ANTHROPIC_CACHE_FIELDS.isdisjoint(usage)
    details = _parse_details(usage, is_langfuse)
    cache_reads, cache_writes = details.get("cached_tokens", 0), details.get("cache_write_tokens", 0)
    cache_tokens = cache_reads + cache_writes
    remainder = (total or 0) - (input_tokens or 0) - (output_tokens or 0)
    if is_langfuse and remainder:
        # Langfuse's token categories are disjoint: `input` has only the tokens that are in no other category.
        input_tokens = _sum_counts(usage, ("input", "prompt_details", "cache"))
        output_tokens = _sum_counts(usage, ("output", "completion_details", "reasoning"))
    elif input_tokens is not None and has_anthropic_fields and (total is None or "prompt_tokens" not in usage):
        input_tokens += cache_tokens  # Anthropic's input excludes them, also where Haystack has renamed the fields.
    elif input_tokens is not None and has_anthropic_fields and cache_reads <= input_tokens < cache_tokens:
        input_tokens += cache_writes  # In some versions of LiteLLM, the input includes the reads but not the writes.
    elif "completion_tokens" in usage and remainder > 0 and remainder != cache_tokens:
        details["reasoning_tokens"] = remainder  # In OpenAI's format the input is complete, so this is reasoning.
    elif input_tokens:
        # Gemini reports the input of its server-side tools separately.
        input_tokens += parse_token_count(usage.get("tool_use_prompt_token_count", 0)) or 0
    return TokenCounts(input_tokens, output_tokens, total, **details)


def _parse_details(usage: dict[str, Any], is_langfuse: bool) -> dict[str, int]:
    details: dict[str, int] = {}
    for outer_name, outer_value in usage.items():
        if not is_langfuse and "token" not in outer_name.lower():  # Such as a pipeline's `reasoning_ms`.
            continue
        fields = outer_value.items() if isinstance(outer_value, dict) else [(outer_name, outer_value)]
        for name, value in fields:
            detail = _classify_detail(name)
            if detail and (count := parse_token_count(value)):
                details[detail] = max(count, details.get(detail, 0))
    return details


def _find_count(usage: dict[str, Any], names: tuple[str, ...]) -> int | None:
    for name in names:
        if name in usage and (count := parse_token_count(usage[name])) is not None:
            return count
    return None


def _sum_counts(usage: dict[str, Any], prefixes: tuple[str, ...]) -> int:
    return sum(
        parse_token_count(value) or 0
        for name, value in usage.items()
        if name.startswith(prefixes) and not name.endswith(("cost", "Cost"))
    )


@lru_cache(maxsize=256)
def _classify_detail(field_name: str) -> str | None:
    if "uncached" in field_name:
        return None
    for detail, substrings in _DETAIL_SUBSTRINGS.items():
        if any(substring in field_name for substring in substrings):
            return detail
    return None
