"""The adapter registry, and the provider settings that stored versions depend on."""

from typing import get_args, get_type_hints

import pytest

from rematch_contracts.base import compute_content_hash, compute_fingerprint
from rematch_contracts.models.endpoint_config import EndpointConfig, OptionalEndpointConfig
from rematch_providers.adapters.registry import ADAPTERS
from rematch_providers.errors import CallErrorKind

SETTINGS = {
    "anthropic": {
        "model": "m",
        "system": "s",
        "parameters": {"top_k": 1},
        "tools": [{"name": "f"}],
        "stream": True,
        "base_url": "http://127.0.0.1:1",
        "api_key_env": "KEY",
    },
    "haystack": {
        "answer": "a",
        "query_input": "q",
        "name": "p",
        "base_url": "http://127.0.0.1:1",
        "model": "m",
        "inputs": {"n": 1},
    },
    "http": {
        "usage": "u",
        "documents": "d",
        "tool_calls": "t",
        "answer": "a",
        "history": "sent",
        "api_key_header": "X-Key",
        "headers": {"X-Team": "a"},
        "body": {"q": "{{query}}"},
        "url": "http://127.0.0.1:1/run",
        "inputs": {"n": 1},
    },
    "openai": {
        "model": "m",
        "base_url": "http://127.0.0.1:1/v1",
        "prices": {"*": {"input": 1, "output": 2}},
        "side_effects": True,
        "timeout": 5,
        "concurrency": 2,
    },
    "python": {"history": "server", "function": "m:f", "model": "m"},
}
# Computed by release 0.1 from SETTINGS.
RELEASED_HASHES = {
    "anthropic": {
        "content_hash": "1244ad5fc220a85fc139857f17a59462",
        "config_hash": "225c226b3834bafba7c3",
        "concurrency_key": "b5ba2e012c256bd3992e",
    },
    "haystack": {
        "content_hash": "250e82c1af24ac1418c77c84f78e70df",
        "config_hash": "abf694bb8087791dbfba",
        "concurrency_key": "cb355881f63f0a17bba2",
    },
    "http": {
        "content_hash": "12ce69a6b5636373268b0f8b4497b9a2",
        "config_hash": "06a99761e085231aee60",
        "concurrency_key": "ef4b757deade8bbf0b64",
    },
    "openai": {
        "content_hash": "f3399ade378d14ce1960b5dfee63dbf3",
        "config_hash": "92747e4e7a40a827affd",
        "concurrency_key": "60bf2b6686027e6d2592",
    },
    "python": {
        "content_hash": "583feaca84621e087413536623f703ac",
        "config_hash": "83e96bee5f80aa0bf090",
        "concurrency_key": "87a427836930032fc1eb",
    },
}


def test_every_provider_has_an_adapter_for_its_settings_model():
    settings_models = {
        name: get_args(field.annotation)[0] for name, field in OptionalEndpointConfig.model_fields.items()
    }

    assert {name: get_type_hints(adapter)["endpoint"] for name, adapter in ADAPTERS.items()} == settings_models


def test_provider_keys_have_the_released_order():
    assert list(OptionalEndpointConfig.model_fields) == ["anthropic", "haystack", "http", "openai", "python"]


@pytest.mark.parametrize("provider", SETTINGS)
def test_provider_settings_have_the_released_hashes(provider):
    endpoint_config = EndpointConfig(**{provider: SETTINGS[provider]})

    assert RELEASED_HASHES[provider] == {
        "content_hash": compute_content_hash(endpoint_config.to_canonical_json()),
        "config_hash": compute_fingerprint(endpoint_config.get_answer_settings()),
        "concurrency_key": endpoint_config.compute_concurrency_key(),
    }


def test_error_kinds_have_the_released_prometheus_label_values():
    assert {kind.name: kind.value for kind in CallErrorKind} == {
        "UNREACHABLE": "unreachable",
        "RATE_LIMITED": "refused",
        "TIMED_OUT": "timed_out",
        "SERVER_ERROR": "broke",
        "MISCONFIGURED": "misconfigured",
        "PERMANENT": "final",
    }
