"""The requests that a replay sends, and the handling of replies and failures."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.models import build_error_response
from tests.support.project import ReplayCounts, build_case, get_metric, get_replay_counts
from tests.support.system import allocate_port


def test_replay_sends_first_request_without_expected_answer_or_metadata(project, models):
    case = build_case(
        0, "recorded reply", "second request", "second reply", expected="the key", metadata={"m": "hidden"}
    )
    case["messages"].insert(0, {"role": "system", "content": "Recorded prompt."})
    project.write_cases([case])
    candidate, baseline = models.add(), models.add()

    project.compare(candidate.build_side(system="New prompt.", parameters={"temperature": 0}), baseline.build_side())

    user_message = {"role": "user", "content": "0"}
    system_message = {"role": "system", "content": "New prompt."}
    assert candidate.calls[0].body == {
        "model": "scripted",
        "messages": [system_message, user_message],
        "temperature": 0,
    }
    assert baseline.calls[0].body["messages"] == [{"role": "system", "content": "Recorded prompt."}, user_message]
    assert candidate.calls[0].headers["X-Rematch-Replay"] == "true"
    assert candidate.calls[0].headers["Idempotency-Key"] != baseline.calls[0].headers["Idempotency-Key"]


def test_recorded_baseline_is_scored_on_first_turn_if_present(project, models):
    project.write_cases([build_case(0, "yes", "more?", "no"), build_case(1, "no"), build_case(2)])
    side = models.add("yes").build_side()

    plan = project.preview(side, "recorded").sides["baseline"]
    results = project.compare(side, "recorded")

    assert plan.conversations == 2
    assert plan.to_replay == 0
    assert plan.longer_recordings == 1
    correct = get_metric(results, "correct")
    assert correct["paired"] == 2
    assert correct["baseline"]["mean"] == 0.5
    assert correct["baseline"]["not_scored"] == 0
    assert get_metric(results, "duration")["baseline"]["mean"] is None
    assert get_metric(results, "duration")["change"] is None
    assert get_metric(results, "duration")["candidate"]["mean"] > 0


def test_unreachable_pipeline_fails_only_its_side(project, models):
    project.write_cases(map(build_case, range(1500)))
    address = f"http://127.0.0.1:{allocate_port()}/v1"
    unreachable_side = {"pipeline": "support", "openai": {"base_url": address, "model": "m"}}

    results = project.compare(unreachable_side, models.add("yes").build_side())

    assert results["status"] == "Failed"
    assert results["candidate"]["status"] == "Failed"
    assert results["baseline"]["status"] == "Finished"
    assert f"cannot connect to {address}/chat/completions" in results["candidate"]["error"]
    assert results["candidate"]["failed"] < 200
    assert get_metric(results, "correct")["baseline"]["mean"] == 1


def test_secret_reaches_endpoint_but_no_message_log_or_error(project, system, models, monkeypatch):
    secret = "sk-0123456789abcdefghij"
    monkeypatch.setenv("SHOP_KEY", secret)
    unauthorized_model = models.add(
        lambda call: build_error_response(401, f"Incorrect key: {call.headers['Authorization']}")
    )
    echo_model = models.add(lambda call: call.headers["Authorization"])

    results = project.compare(
        unauthorized_model.build_side(api_key_env="SHOP_KEY"), echo_model.build_side(api_key_env="SHOP_KEY")
    )

    assert unauthorized_model.calls[0].headers["Authorization"] == f"Bearer {secret}"
    assert "answered 401" in results["candidate"]["error"]
    assert "Incorrect key: Bearer [secret]" in results["candidate"]["error"]
    response_text = json.dumps(project.get(f"experiments/{results['id']}/test-cases/q0"))
    assert secret not in response_text + system.read_logs()
    assert not any(
        system.consume(topic, secret) for topic in ("commands", "events", "replay.requests", "replay.events")
    )


@pytest.mark.parametrize(
    ("build_response", "expected_error"),
    [
        (lambda: web.Response(text="<html>sign in</html>"), "<html>sign in</html>"),
        (lambda: web.json_response({"choices": []}), "not a chat completion"),
        (lambda: web.Response(status=307, headers={"Location": "/elsewhere"}), "answered 307: /elsewhere"),
        (lambda: web.Response(body=b" " * (33 * 2**20)), "larger than 32 MiB"),
        (lambda: build_error_response(400, "context too long"), "context too long"),
    ],
)
def test_invalid_reply_fails_only_its_replay(project, models, build_response, expected_error):
    results = project.compare(
        models.add(lambda call: build_response() if call.question == "1" else "yes").build_side(),
        models.add().build_side(),
    )

    assert results["status"] == "Finished"
    assert results["has_failures"] is True
    assert get_replay_counts(results["candidate"]) == ReplayCounts(replayed=3, failed=1)
    assert expected_error in results["candidate"]["error"]
    assert get_metric(results, "correct")["paired"] == 3
    assert get_metric(results, "replay_failed")["candidate"]["mean"] == 0.25


def test_side_fails_if_every_replay_fails(project, models):
    results = project.compare(
        models.add(lambda call: build_error_response(400, "bad model")).build_side(), models.add().build_side()
    )

    assert results["status"] == "Failed"
    assert results["candidate"]["error"].startswith("Every replay failed: ")


def test_unreported_usage_is_missing_and_cached_tokens_count_once(project, models):
    usage = {"prompt_tokens": 1000, "completion_tokens": 200, "prompt_tokens_details": {"cached_tokens": 400}}
    usage["completion_tokens_details"] = {"reasoning_tokens": 150}

    results = project.compare(
        models.add(name="gpt-4o-mini", usage=usage).build_side(), models.add(usage=None).build_side()
    )

    cost = (600 * 0.15 + 400 * 0.075 + 200 * 0.6) / 1e6
    for name, expected in {"input_tokens": 1000, "output_tokens": 200, "cost": pytest.approx(cost)}.items():
        assert get_metric(results, name)["candidate"]["mean"] == expected, name
        assert get_metric(results, name)["baseline"]["mean"] is None, name
    results_without_usage = project.compare(models.add(usage=None).build_side(), models.add(usage=None).build_side())
    assert results["spent"] == pytest.approx(4 * cost)
    assert results_without_usage["spent"] is None


def test_special_characters_and_large_text_round_trip(project, models):
    text = "nul \x00, quote ', emoji 🙂, separator \u2028, " + "x" * 20_000_000
    project.write_cases([build_case(0, "no", id="a/b c?'") | {"messages": [{"role": "user", "content": text}]}])
    metrics = project.write_metrics("def start(conversation, case): return {'k\\0': conversation.answer[:40]}", "start")

    results = project.compare(
        models.add(lambda call: call.question).build_side(), models.add().build_side(), metrics=metrics
    )

    assert results["metrics"][0]["candidate"]["labels"] == {text[:40]: 1}
    detail = project.get(f"experiments/{results['id']}/test-cases/a%2Fb%20c%3F'")
    assert detail["conversations"]["candidate"][0]["transcript"]["turns"][0]["reply"] == text


def test_permanently_failing_test_cases_do_not_fail_healthy_side(project, models):
    async def generate_reply(call):
        if int(call.question) < 6:
            return build_error_response(403)
        await asyncio.sleep(0.5)
        return "yes"

    project.write_cases(build_case(index, "no") for index in range(40))
    side = models.add(generate_reply).build_side("v1")

    for expected in (ReplayCounts(replayed=34, failed=6), ReplayCounts(reused=34, failed=6)):
        results = project.compare(side, "recorded")
        assert results["status"] == "Finished"
        assert get_replay_counts(results["candidate"]) == expected


def test_unresponsive_endpoint_fails_its_side(project, models):
    project.write_cases(build_case(index, "no") for index in range(1000))
    model = models.add(lambda call: asyncio.sleep(3600))

    results = project.compare(model.build_side(timeout=0.2), "recorded")

    assert "The first replays all failed" in results["candidate"]["error"]
    assert len(model.calls) < 1000
