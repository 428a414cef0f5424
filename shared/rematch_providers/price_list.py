"""Finds a model's rates in the price list bundled with genai-prices. Uses no network."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

import genai_prices
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelPrice, TieredPrices

from rematch_contracts.models.conversations import Usage
from rematch_contracts.models.model_names import BEDROCK_PREFIX, strip_gateway_spelling

PRICE_PERIOD_SECONDS = 900
"""How long rates are cached. Scheduled price changes, such as off-peak hours, start on a quarter hour."""
_OLLAMA_PORT = 11434
_LOCAL_PREFIXES = ("ollama/", "ollama_chat/", "hosted_vllm/", "vllm/", "lm_studio/", "llamafile/", "hf.co/", "/")
_LOCAL_BUILD = re.compile(r":|distill|gguf|awq|gptq|mlx|fp8|[-_.]q\d")
"""An Ollama tag, a quantization or a derived model. The list would match its prefix to the hosted original."""
_HOSTED_ONLY_MODEL = re.compile(
    r"ft:|gpt-(?!oss)|chatgpt|o\d|claude|gemini|grok|deepseek-(chat|reasoner)$|\w+stral-[a-z]+-latest$"
)
"""Models without public weights, so that any endpoint that serves one is a gateway to its developer."""
_VENDOR_IDS_BY_PREFIX = {
    "azure": "azure",
    "azure_ai": "azure",
    "bedrock": "aws",
    "cerebras": "cerebras",
    "fireworks_ai": "fireworks",
    "groq": "groq",
    "openrouter": "openrouter",
    "together_ai": "together",
    "vertex_ai": "google",
}


class Rates(NamedTuple):
    """USD per token, web search or request, for a call with more than `min_input_tokens`."""

    min_input_tokens: int
    input: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    output: float
    web_search: float
    request: float

    def compute_cost(self, usage: Usage) -> float:
        cache_reads = min(usage.cached_tokens, usage.input_tokens)
        cache_writes = min(usage.cache_write_tokens, usage.input_tokens - cache_reads)
        long_cache_writes = min(usage.cache_write_1h_tokens, cache_writes)
        cost = (
            (usage.input_tokens - cache_reads - cache_writes) * self.input
            + cache_reads * self.cache_read
            + (cache_writes - long_cache_writes) * self.cache_write
            + long_cache_writes * self.cache_write_1h
            + usage.output_tokens * self.output
            + usage.web_search_count * self.web_search
            + self.request
        )
        return round(cost, 15)  # Removes the binary rounding error from a decimal amount.


@lru_cache(maxsize=1024)
def find_rates(model: str, model_url: str | None, service_tier: str | None, period: int) -> list[Rates]:
    """Return the rates of each input size, largest first, or an empty list if `model` has no list price.

    `model_url` is the URL that served the model, if known. `period` is the Unix time over `PRICE_PERIOD_SECONDS`.
    """
    # Vendors select a price variant by different keys.
    context = dict.fromkeys(("service_tier", "speed", "processing"), service_tier) if service_tier else None
    timestamp = datetime.fromtimestamp(period * PRICE_PERIOD_SECONDS, UTC)
    for vendor_id, name in _iter_list_names(model.lower(), model_url):
        try:
            calculation = genai_prices.calc_price(
                genai_prices.Usage(),
                name,
                provider_id=vendor_id,
                genai_request_timestamp=timestamp,
                price_context=context,
            )
        except LookupError:
            continue
        return build_rates(calculation.model_price)
    return []


def build_rates(price: ModelPrice) -> list[Rates]:
    """Convert `price` to floats once: `calc_price` validates it on every call, which costs more than the HTTP call."""
    tiered_prices = [value for value in vars(price).values() if isinstance(value, TieredPrices)]
    thresholds = {tier.start for tiered_price in tiered_prices for tier in tiered_price.tiers}
    return [_build_tier_rates(price, threshold) for threshold in sorted({-1, *thresholds}, reverse=True)]


def _build_tier_rates(price: ModelPrice, threshold: int) -> Rates:
    def get_rate(*keys: str, unit_count: int = 10**6) -> float:
        """Return the price of the first of `keys` that the model has, per unit."""
        value = next((value for key in keys if (value := getattr(price, key)) is not None), Decimal(0))
        if isinstance(value, TieredPrices):
            value = next((tier.price for tier in reversed(value.tiers) if tier.start <= threshold), value.base)
        return float(value / unit_count)

    return Rates(
        min_input_tokens=threshold,
        input=get_rate("input_mtok"),
        cache_read=get_rate("cache_read_mtok", "input_mtok"),
        cache_write=get_rate("cache_write_mtok", "input_mtok"),
        cache_write_1h=get_rate("cache_write_1h_mtok", "cache_write_mtok", "input_mtok"),
        output=get_rate("output_mtok"),
        web_search=get_rate("web_searches_kcount", unit_count=1000),
        request=get_rate("requests_kcount", unit_count=1000),
    )


def _iter_list_names(model: str, model_url: str | None) -> Iterator[tuple[str | None, str]]:
    """Yield each vendor id and name under which `model` may be listed, most specific first.

    A vendor id of None stands for the model's developer.
    """
    if model.startswith(_LOCAL_PREFIXES) or (model_url and urlsplit(model_url).port == _OLLAMA_PORT):
        return
    base_name = strip_gateway_spelling(model)
    host_vendor_id = _find_vendor_id(model_url) if model_url else None
    if host_vendor_id:
        yield host_vendor_id, model
        yield host_vendor_id, base_name
    prefix, _, unprefixed_name = model.partition("/")
    if prefix in _VENDOR_IDS_BY_PREFIX:
        yield _VENDOR_IDS_BY_PREFIX[prefix], unprefixed_name
    if BEDROCK_PREFIX.match(last_segment := model.rpartition("/")[2]):
        yield "aws", last_segment
    elif "@" in last_segment:
        yield "google", last_segment
    if base_name.startswith("ft:"):
        yield "openai", base_name
    elif _LOCAL_BUILD.search(base_name):
        return
    elif _HOSTED_ONLY_MODEL.match(base_name):
        yield None, base_name
    else:
        # Public weights have their developer's price only if nothing suggests another host.
        has_other_host = model_url or "/" in model or "gpt-oss" in model
        if not has_other_host or model.startswith(("accounts/fireworks/", "@cf/")):
            yield None, model


def _find_vendor_id(url: str) -> str | None:
    try:
        return get_snapshot().find_provider(None, None, url).id
    except LookupError:
        return None
