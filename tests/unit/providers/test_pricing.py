import random
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from rematch_contracts.models.conversations import Usage
from rematch_contracts.models.providers import OpenAI, Python
from rematch_providers.price_list import build_rates
from rematch_providers.pricing import apply_price
from rematch_providers.response_parsing import parse_usage

GATEWAY_URL = "http://127.0.0.1:4000/v1"
TOKENS = {"prompt_tokens": 1000, "completion_tokens": 100}
PRICE = {"input": 1000, "output": 0}


def compute_cost(model, raw_usage=TOKENS, service_tier=None, base_url=GATEWAY_URL, **settings):
    endpoint = OpenAI(base_url=base_url, model="deployment", **settings)
    return apply_price(parse_usage(raw_usage, model, service_tier), endpoint).cost


def compute_list_cost(vendor_id, model, context=None, **counts):
    usage = genai_prices.Usage(**{"input_tokens": 1000, "output_tokens": 100} | counts)
    cost = genai_prices.calc_price(usage, model, provider_id=vendor_id, price_context=context).total_price
    assert cost > 0
    return pytest.approx(float(cost))


def test_cached_rates_give_the_cost_of_genai_prices_for_every_listed_model():
    rng = random.Random(0)
    for provider in providers:
        for model in provider.models:
            contexts = [None, *(variant.when for variant in model.price_variants or ())]
            price = model.get_prices(datetime(2027, 1, 1, tzinfo=UTC), rng.choice(contexts))
            all_rates = build_rates(price)
            for input_tokens in (rng.randrange(4, 10**6), *(rates.min_input_tokens for rates in all_rates[:-1])):
                usage = Usage(
                    model="m",
                    input_tokens=input_tokens,
                    output_tokens=rng.randrange(5000),
                    cached_tokens=input_tokens // 2,
                    cache_write_tokens=input_tokens // 4,
                    cache_write_1h_tokens=input_tokens // 16,
                    web_search_count=rng.randrange(3),
                )
                list_usage = genai_prices.Usage(
                    input_tokens=usage.input_tokens,
                    output_tokens=usage.output_tokens,
                    cache_read_tokens=usage.cached_tokens,
                    cache_write_tokens=usage.cache_write_tokens,
                    cache_write_1h_tokens=usage.cache_write_1h_tokens,
                    web_searches=usage.web_search_count,
                )
                rates = next(rates for rates in all_rates if input_tokens > rates.min_input_tokens)
                expected_cost = float(price.calc_price(list_usage)["total_price"])
                assert rates.compute_cost(usage) == pytest.approx(expected_cost, rel=1e-12), model.id


@pytest.mark.parametrize(
    ("model", "vendor_id", "list_name"),
    [
        ("gpt-4o-2024-11-20", "openai", "gpt-4o-2024-11-20"),
        ("gpt-35-turbo-1106", "openai", "gpt-3.5-turbo-1106"),
        ("openai/gpt-4o-mini", "openai", "gpt-4o-mini"),
        ("azure/gpt-4o-mini", "azure", "gpt-4o-mini"),
        ("ft:gpt-4o-mini-2024-07-18:acme::abc123", "openai", "ft:gpt-4o-mini-2024-07-18"),
        ("models/gemini-2.5-flash", "google", "gemini-2.5-flash"),
        ("claude-sonnet-4-5@20250929", "google", "claude-sonnet-4-5"),
        ("anthropic/claude-sonnet-4.5", "anthropic", "claude-sonnet-4-5"),
        ("us.anthropic.claude-3-5-haiku-20241022-v1:0", "aws", "us.anthropic.claude-3-5-haiku-20241022-v1:0"),
        ("bedrock/eu.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws", "eu.anthropic.claude-sonnet-4-5-20250929-v1:0"),
        ("groq/llama-3.3-70b-versatile", "groq", "llama-3.3-70b-versatile"),
    ],
)
def test_gateway_and_cloud_spellings_have_the_list_price(model, vendor_id, list_name):
    assert compute_cost(model) == compute_list_cost(vendor_id, list_name)


@pytest.mark.parametrize(
    "model",
    ["deepseek-r1:8b", "deepseek-r1", "DeepSeek-R1-Distill-Qwen-7B", "openai/gpt-oss-20b", "mistral-nemo", "ollama/o1"],
)
def test_local_model_has_no_list_price(model):
    assert compute_cost(model) is None


def test_public_weights_are_priced_only_where_a_vendor_serves_them():
    assert compute_cost("mistral-nemo", base_url="https://api.mistral.ai/v1") == compute_list_cost(
        "mistral", "mistral-nemo"
    )
    assert compute_cost("gpt-4o", base_url="http://localhost:11434/v1") is None
    assert compute_cost("deepseek-r1", base_url="https://llm.example.com/v1") is None
    assert apply_price(parse_usage(TOKENS, "deepseek-r1:8b"), Python(function="m:f")).cost is None


def test_service_tier_changes_the_price():
    assert compute_cost("gpt-5", service_tier="flex") == compute_list_cost("openai", "gpt-5", {"service_tier": "flex"})
    assert compute_cost("gpt-5", service_tier="flex") < compute_cost("gpt-5", service_tier="default")


def test_one_hour_cache_writes_and_web_searches_are_priced():
    raw_usage = {
        "input_tokens": 200,
        "output_tokens": 100,
        "cache_creation_input_tokens": 800,
        "cache_creation": {"ephemeral_5m_input_tokens": 300, "ephemeral_1h_input_tokens": 500},
        "server_tool_use": {"web_search_requests": 2},
    }
    assert compute_cost("claude-sonnet-4-5", raw_usage) == compute_list_cost(
        "anthropic", "claude-sonnet-4-5", cache_write_tokens=800, cache_write_1h_tokens=500, web_searches=2
    )


@pytest.mark.parametrize(
    ("fields", "expected_cost"),
    [
        ({"cost": 0.5}, 0.5),
        ({"cost": 0}, 0),
        ({"cost": {"total_cost": 0.5}}, 0.5),
        ({"cost_in_usd_ticks": 5 * 10**9}, 0.5),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}, 0.75),
        ({"cost": 0.5, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost": -1}, 0.00021),
        ({"cost": float("nan")}, 0.00021),
    ],
)
def test_stated_cost_precedes_the_list_and_follows_the_users_price(fields, expected_cost):
    assert compute_cost("gpt-4o-mini", TOKENS | fields) == expected_cost
    assert compute_cost("gpt-4o-mini", TOKENS | fields, prices={"gpt-4o-mini": PRICE}) == 1


@pytest.mark.parametrize(
    ("entry_name", "model", "is_match"),
    [
        ("gpt-4o", "openai/GPT-4o-2024-08-06", True),
        ("openai/gpt-4o", "gpt-4o-2024-08-06", True),
        ("gpt-4o-2024-08-06", "gpt-4o", True),
        ("claude-sonnet-4.5", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", True),
        ("claude-sonnet-4-5", "claude-sonnet-4-5@20250929", True),
        ("llama3", "llama3:latest", True),
        ("deployment", "gpt-4o-2024-08-06", True),
        ("gpt-4o", "gpt-4o-mini", False),
        ("gpt-4o-2024-05-13", "gpt-4o-2024-08-06", False),
        ("gpt-4o-mini", "ft:gpt-4o-mini-2024-07-18:acme::abc123", False),
    ],
)
def test_users_price_applies_to_every_spelling_of_its_model(entry_name, model, is_match):
    assert (compute_cost(model, prices={entry_name: PRICE}) == 1) is is_match
