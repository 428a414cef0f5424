"""Normalization of reported token usage, in replays and in recordings."""

from typing import NamedTuple

import pytest

from rematch_importers import token_attributes
from rematch_providers import response_parsing


class Counts(NamedTuple):
    input: int
    cached: int
    output: int


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        (
            {"prompt_tokens": 100, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 40}},
            Counts(input=100, cached=40, output=50),
        ),
        (
            {"input_tokens": 10, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 50, "output_tokens": 5},
            Counts(input=100, cached=40, output=5),
        ),
        ({"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 305}, Counts(input=100, cached=0, output=205)),
        (
            {"prompt_tokens": 60, "completion_tokens": 5, "cache_read_input_tokens": 40},
            Counts(input=100, cached=40, output=5),
        ),
        (
            {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 105, "cache_read_input_tokens": 40},
            Counts(input=100, cached=40, output=5),
        ),
        (  # A gateway's total includes the cache, and its input does not.
            {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 55, "cache_read_input_tokens": 40},
            Counts(input=50, cached=40, output=5),
        ),
        (  # LangChain's names, where the input includes the cache.
            {"input_tokens": 100, "output_tokens": 5, "total_tokens": 105, "input_token_details": {"cache_read": 40}},
            Counts(input=100, cached=40, output=5),
        ),
        (
            {"input_tokens": 60, "output_tokens": 5, "total_tokens": 65, "cache_read_input_tokens": 40},
            Counts(input=100, cached=40, output=5),
        ),
        (
            {"input_tokens": 60, "output_tokens": 5, "total_tokens": 105, "cache_read_input_tokens": 40},
            Counts(input=100, cached=40, output=5),
        ),
        (  # LiteLLM's input includes the reads but not the writes.
            {"prompt_tokens": 50, "completion_tokens": 5, "total_tokens": 55}
            | {"cache_read_input_tokens": 40, "cache_creation_input_tokens": 30},
            Counts(input=80, cached=40, output=5),
        ),
        (
            {"prompt_tokens": 50, "completion_tokens": 5, "total_tokens": 55}
            | {"prompt_tokens_details": {"cached_tokens": 40, "cache_write_tokens": 40}},
            Counts(input=50, cached=40, output=5),
        ),
        (
            {"prompt_tokens": 9, "completion_tokens": 20, "total_tokens": 29, "reasoning_tokens": 23},
            Counts(input=9, cached=0, output=20),
        ),
        (
            {"input": "text", "prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
            Counts(input=10, cached=0, output=5),
        ),
        ({"input_tokens": 10, "output_tokens": 20, "total_tokens": 5030}, Counts(input=10, cached=0, output=20)),
        ({"input": 200, "output": 50, "total": 1200}, Counts(input=200, cached=0, output=50)),
        ({"input": 20, "input_cache_read": 80, "output": 5}, Counts(input=100, cached=80, output=5)),
        ({"input": 10, "output": 5, "input_tokens": 10, "output_tokens": 5}, Counts(input=10, cached=0, output=5)),
        (
            {"input_tokens": 10, "output_tokens": 5, "reasoning_time_ms": 2300, "unit": "tokens"},
            Counts(input=10, cached=0, output=5),
        ),
        (
            {"prompt_token_count": 10, "candidates_token_count": 5, "total_token_count": 135}
            | {"tool_use_prompt_token_count": 100, "thoughts_token_count": 20},
            Counts(input=110, cached=0, output=25),
        ),
        (
            {"prompt_tokens": 9, "completion_tokens": 5, "completion_tokens_details": {"reasoning_tokens": 200}},
            Counts(input=9, cached=0, output=205),
        ),
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
        ({"prompt_tokens": "many"}, None),
    ],
)
@pytest.mark.parametrize("is_recorded", [False, True], ids=["replayed", "recorded"])
def test_each_token_is_counted_once(reported, expected, is_recorded):
    usage = (
        token_attributes.extract_usage(token_attributes.build_usage_attributes(reported))
        if is_recorded
        else response_parsing.parse_usage(reported, "m")
    )

    counts = Counts(input=usage.input_tokens, cached=usage.cached_tokens, output=usage.output_tokens) if usage else None
    assert counts == expected
