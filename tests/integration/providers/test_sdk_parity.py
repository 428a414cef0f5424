"""Replies and errors are interpreted as OpenAI's and Anthropic's SDKs interpret them."""

import pytest
from aiohttp import web

from tests.support.models import build_error_response, build_event_stream
from tests.support.project import ReplayCounts, build_case, get_metric, get_replay_counts

USAGE = {"input_tokens": 10, "output_tokens": 5}


def build_anthropic_side(model, **settings):
    return {"pipeline": "p", "anthropic": {"base_url": model.url, "model": "scripted", **settings}}


def build_anthropic_message(text, stop_reason):
    return {"content": [{"type": "text", "text": text}], "stop_reason": stop_reason, "usage": USAGE}


@pytest.mark.parametrize(
    ("status", "headers", "expected_call_count"),
    [
        (409, {}, 3),
        (522, {}, 3),
        (400, {}, 1),
        (400, {"x-should-retry": "true"}, 3),
        (500, {"x-should-retry": "false"}, 1),
        (429, {"x-should-retry": "false"}, 1),
    ],
)
def test_status_and_should_retry_header_determine_retries(project, models, status, headers, expected_call_count):
    project.write_cases([build_case(0, "no")])
    model = models.add(
        lambda call: build_error_response(status, **headers, **{"retry-after-ms": "1", "Retry-After": "400"})
    )

    project.compare(model.build_side(), "recorded")

    assert len(model.calls) == expected_call_count


def test_spend_limit_is_not_retried_as_rate_limit(project, models):
    project.write_cases([build_case(0, "no")])
    model = models.add(lambda call: build_error_response(429, "enforced_spend_limit_reached", **{"Retry-After": "0"}))

    assert project.compare(build_anthropic_side(model), "recorded")["status"] == "Failed"
    assert len(model.calls) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_truncated_answer_is_scored_and_counted(project, models, stream):
    def build_openai_reply(call):
        choice = {"finish_reason": ("stop", "length", "content_filter", "stop")[int(call.question)]}
        completion = {"choices": [choice | {"delta" if stream else "message": {"content": "yes"}}]}
        return build_event_stream(completion) if stream else models.json(completion)

    def build_anthropic_reply(call):
        message = build_anthropic_message("yes", "max_tokens" if call.question[0]["text"] == "0" else "end_turn")
        if not stream:
            return models.json(message)
        return build_event_stream(
            {"type": "message_start", "message": {"stop_reason": None}},
            {"type": "content_block_start", "index": 0, "content_block": message["content"][0]},
            {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}},
            {"type": "message_stop"},
        )

    metrics = project.write_metrics(
        "def complete(conversation, case):\n    return not conversation.cut_off", "complete"
    )
    sides = (
        models.add(build_openai_reply).build_side(stream=stream),
        build_anthropic_side(models.add(build_anthropic_reply), stream=stream),
    )
    results = project.compare(*sides, metrics=metrics)

    assert results["candidate"]["cut_off"] == 2
    assert results["baseline"]["cut_off"] == 1
    assert get_metric(results, "complete")["change"]["absolute"] == -0.25


def test_interrupted_stream_is_retried(project, models):
    start_event = {"type": "message_start", "message": {}, "choices": [{"delta": {"content": "ye"}}]}
    interrupted_responses = [
        lambda: build_event_stream(start_event, {"type": "error", "error": {"type": "overloaded_error"}}),
        lambda: build_event_stream(start_event),
        lambda: web.Response(text='data: {"choi'),
        lambda: web.Response(),
    ]

    def add_model_that_fails_once(*complete_events):
        def generate_reply(call):
            index = int(call.question if isinstance(call.question, str) else call.question[0]["text"])
            is_retry = sum(other.question == call.question for other in model.calls) > 1
            return build_event_stream(*complete_events) if is_retry else interrupted_responses[index]()

        model = models.add(generate_reply)
        return model

    openai_model = add_model_that_fails_once({"choices": [{"delta": {"content": "yes"}, "finish_reason": "stop"}]})
    block = {"type": "content_block_start", "content_block": {"type": "text", "text": "yes"}}
    anthropic_model = add_model_that_fails_once(start_event, block, {"type": "message_stop"})

    results = project.compare(openai_model.build_side(stream=True), build_anthropic_side(anthropic_model, stream=True))

    assert get_metric(results, "correct")["candidate"]["mean"] == 1
    assert get_metric(results, "correct")["baseline"]["mean"] == 1
    assert len(openai_model.calls) == 8
    assert len(anthropic_model.calls) == 8


def test_always_interrupted_stream_fails_and_is_not_retried_with_side_effects(project, models):
    project.write_cases([build_case(0, "no")])
    idempotent_model, side_effect_model = (
        models.add(lambda call: build_event_stream({"choices": [{"delta": {"content": "ye"}}]})) for _ in range(2)
    )

    results = project.compare(
        idempotent_model.build_side(stream=True), side_effect_model.build_side(stream=True, side_effects=True)
    )

    assert "stream ended before" in results["candidate"]["error"]
    assert len(idempotent_model.calls) == 3
    assert len(side_effect_model.calls) == 1


def test_paused_turn_is_resumed(project, models):
    project.write_cases([build_case(0, "no")])
    model = models.add(
        lambda call: models.json(
            build_anthropic_message("es", "end_turn") if model.calls[1:] else build_anthropic_message("y", "pause_turn")
        )
    )

    results = project.compare(build_anthropic_side(model), "recorded")

    assert model.calls[1].body["messages"][-1] == {"role": "assistant", "content": [{"type": "text", "text": "y"}]}
    assert model.calls[1].headers["Idempotency-Key"] != model.calls[0].headers["Idempotency-Key"]
    assert get_metric(results, "correct")["candidate"]["mean"] == 1
    assert get_metric(results, "input_tokens")["candidate"]["mean"] == 20


def test_unusable_reply_fails_replay_and_counts_towards_cost(project, models):
    project.write_cases([build_case(0, "no")])
    model = models.add(lambda call: models.json(build_anthropic_message("yes", "schema_enforcement_failed")))

    results = project.compare(
        build_anthropic_side(model, prices={"*": {"input": 1000, "output": 0}}), "recorded", max_cost=1
    )

    assert get_replay_counts(results["candidate"]) == ReplayCounts(failed=1)
    assert results["spent"] == pytest.approx(0.01)


def test_openai_cache_write_tokens_are_parsed(project, models):
    project.write_cases([build_case(0, "no")])
    usage = {"prompt_tokens": 100, "completion_tokens": 1, "prompt_tokens_details": {"cache_write_tokens": 80}}

    results = project.compare(models.add(usage=usage).build_side(), "recorded")

    [call] = project.get_conversation(results)["transcript"]["turns"][0]["llm_calls"]
    assert call["input_tokens"] == 100
    assert call["cache_write_tokens"] == 80
