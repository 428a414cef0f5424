import json

import pytest

from rematch_contracts.models.conversations import Message
from rematch_contracts.models.providers import Haystack
from rematch_contracts.models.reasoning import SplitText
from rematch_providers.adapters.haystack.results import parse_response
from rematch_providers.exchange import PipelineRequest, RawResponse


@pytest.mark.parametrize("part", [{"reasoning_text": "Lyon?"}, {"reasoning": {"reasoning_text": "Lyon?"}}])
def test_reasoning_part_is_kept_apart_from_the_answer(part):
    body = {"result": {"llm": {"replies": [{"_role": "assistant", "_content": [part, {"text": "Paris"}]}]}}}
    request = PipelineRequest([Message(role="user", content="Capital?")], "session")

    response = parse_response(
        Haystack(base_url="http://127.0.0.1", name="p"), RawResponse(json.dumps(body).encode(), 0), request
    )

    assert response.message.split_reasoning() == SplitText(answer="Paris", reasoning="Lyon?")
