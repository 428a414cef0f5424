"""Prices a model call: by the user's prices, else by the cost that the provider stated, else by the price list."""

import time

from rematch_contracts.models.conversations import Usage
from rematch_contracts.models.endpoints import ChatModel, Endpoint, find_price
from rematch_providers.price_list import PRICE_PERIOD_SECONDS, find_rates


def apply_price(usage: Usage, endpoint: Endpoint | None = None) -> Usage:
    """Set `usage.cost` if a price is known for `usage.model`, and return `usage`."""
    if endpoint and endpoint.prices and (price := find_price(endpoint.resolve_prices(), usage.model)):
        usage.cost = price.compute_cost(usage.input_tokens, usage.cached_tokens, usage.output_tokens)
    elif usage.cost is None and usage.model:
        # An application's URL does not tell where its model runs.
        model_url = endpoint.base_url if isinstance(endpoint, ChatModel) else None
        for rates in find_rates(usage.model, model_url, usage.service_tier, int(time.time() // PRICE_PERIOD_SECONDS)):
            if usage.input_tokens > rates.min_input_tokens:
                usage.cost = rates.compute_cost(usage)
                break
    return usage
