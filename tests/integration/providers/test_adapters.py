"""The `openai`, `anthropic`, `http` and `python` adapters."""

import asyncio
import json

import httpx
import pytest
from aiohttp import web

from tests.support.models import build_event_stream
from tests.support.project import ReplayCounts, build_case, get_metric, get_replay_counts

ALL_TURNS = {"replay": "ALL_USER_MESSAGES"}
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": {"type": "object"}}}]


def build_tool_call(arguments, call_id="new"):
    return {"id": call_id, "type": "function", "function": {"name": "find", "arguments": arguments}}


TOOL_CALL_CASE = build_case(0) | {
    "messages": [
        {"role": "system", "content": "Recorded prompt."},
        {"role": "user", "content": "Where is it?"},
        {"role": "assistant", "tool_calls": [build_tool_call('{"order": 7, "fast": true}', "old")]},
        {"role": "tool", "tool_call_id": "old", "content": "Leeds"},
        {"role": "assistant", "content": "yes"},
    ]
}


def test_history_contains_pipelines_replies_and_conversations_run_concurrently(project, models):
    project.write_cases(build_case(index, "recorded", f"and {index}?", "recorded too") for index in range(6))

    async def generate_reply(call):
        while len(model.calls) < 6:  # Blocks forever unless the conversations run concurrently.
            await asyncio.sleep(0.01)
        return web.json_response(
            {"choices": [{"message": {"content": f"re {call.question}"}}]}, headers={"Set-Cookie": "a=b"}
        )

    model = models.add(generate_reply)
    results = project.compare(model.build_side(), "recorded", **ALL_TURNS)

    histories = sorted([message["content"] for message in call.body["messages"]] for call in model.calls[6:])
    assert histories[-6:] == [[f"{index}", f"re {index}", f"and {index}?"] for index in range(6)]
    assert len({call.headers["X-Rematch-Session-Id"] for call in model.calls}) == 6
    assert len({call.headers["Idempotency-Key"] for call in model.calls}) == 12
    assert not any("Cookie" in call.headers for call in model.calls)
    assert results["candidate"]["turns"] == 12
    assert results["baseline"]["turns"] == 12


@pytest.mark.parametrize("stream", [False, True])
def test_openai_tool_calls_matching_recording_receive_recorded_results(project, models, stream):
    def generate_reply(call):
        if call.body["messages"][-1]["role"] == "tool":
            deltas = [{"content": "y"}, {"content": "es"}]
            message = {"content": "yes"}
        else:
            arguments_delta = {"index": 0, "function": {"arguments": '"order": 7}'}}
            deltas = [
                {"tool_calls": [{"index": 0, **build_tool_call('{"fast":true, ')}]},
                {"tool_calls": [arguments_delta]},
            ]
            message = {"content": None, "tool_calls": [build_tool_call('{"fast":true, "order": 7}')]}
        if not call.body.get("stream"):
            return message
        final_chunks = {"choices": [{"finish_reason": "stop"}]}, {"choices": [], "usage": model.usage}
        return build_event_stream(*({"choices": [{"index": 0, "delta": delta}]} for delta in deltas), *final_chunks)

    project.write_cases([TOOL_CALL_CASE])
    model = models.add(generate_reply)
    results = project.compare(model.build_side(tools=TOOLS, stream=stream), "recorded")

    assert model.calls[1].body["tools"] == TOOLS
    assert model.calls[1].body["messages"][2:] == [
        {"role": "assistant", "tool_calls": [build_tool_call('{"fast":true, "order": 7}')]},
        {"role": "tool", "tool_call_id": "new", "content": "Leeds"},
    ]
    assert get_metric(results, "correct")["candidate"]["mean"] == 1
    assert results["candidate"]["diverged"] == 0
    assert get_metric(results, "input_tokens")["candidate"]["mean"] == 20


def test_unrecorded_tool_call_ends_replay_as_diverged(project, models):
    project.write_cases([TOOL_CALL_CASE])
    model = models.add(lambda call: {"tool_calls": [build_tool_call('{"order": 8}')]})

    results = project.compare(model.build_side(tools=TOOLS), "recorded")

    assert get_replay_counts(results["candidate"]) == ReplayCounts(replayed=1)
    assert results["candidate"]["diverged"] == 1
    assert get_metric(results, "correct")["lost"] == {"candidate": 1}
    assert 'find({"order": 8})' in project.get_conversation(results)["transcript"]["ending_reason"]


@pytest.mark.parametrize("stream", [False, True])
def test_anthropic_adapter_handles_tools_thinking_and_cached_tokens(project, models, stream):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "sig"}
    tool_use = {"type": "tool_use", "id": "t1", "name": "find", "input": {"order": 7, "fast": True}}
    usage = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 10}

    def generate_reply(call):
        blocks = [thinking, tool_use] if len(call.body["messages"]) == 1 else [{"type": "text", "text": "yes"}]
        if not call.body.get("stream"):
            return models.json({"content": blocks, "model": "claude-haiku-4-5", "usage": usage})
        events = [
            {"type": "message_start", "message": {"model": "claude-haiku-4-5", "usage": usage | {"output_tokens": 1}}}
        ]
        for index, block in enumerate(blocks):
            field = {"thinking": "thinking", "text": "text", "tool_use": "input"}[block["type"]]
            delta = {"partial_json": json.dumps(block[field])} if field == "input" else {field: block[field]}
            events += [
                {"type": "content_block_start", "index": index, "content_block": block | {field: type(block[field])()}},
                {"type": "content_block_delta", "index": index, "delta": delta},
                {"type": "content_block_stop", "index": index},
            ]
        return build_event_stream(
            *events, {"type": "message_delta", "usage": {"output_tokens": 10}}, {"type": "message_stop"}
        )

    project.write_cases([TOOL_CALL_CASE])
    model = models.add(generate_reply)
    project.client.save_secret("KEY", model.url, "k")
    endpoint = {
        "base_url": model.url,
        "model": "m",
        "tools": TOOLS,
        "stream": stream,
        "system": "Mine.",
        "api_key_env": "KEY",
    }

    results = project.compare({"pipeline": "p", "anthropic": endpoint}, "recorded")

    second_call = model.calls[1]
    assert second_call.path == "v1/messages"
    assert second_call.headers["x-api-key"] == "k"
    assert second_call.body["system"] == "Mine."
    assert second_call.body["tools"] == [{"name": "find", "input_schema": {"type": "object"}}]
    assert second_call.body["messages"][1:] == [
        {"role": "assistant", "content": [thinking, tool_use]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "Leeds"}]},
    ]
    expected_means = {
        "correct": 1,
        "input_tokens": 2000,
        "output_tokens": 20,
        "cost": pytest.approx(2 * (100 * 1 + 900 * 0.1 + 10 * 5) / 1e6),
    }
    assert {name: get_metric(results, name)["candidate"]["mean"] for name in expected_means} == expected_means


def test_http_adapter_escapes_user_text_and_reads_reply_by_path(project, models):
    injection_text = '"}, "admin": true, "x": "{{session_id}} \\'
    project.write_cases([build_case(0, "no", injection_text, "no", inputs={"user": "../a b"})])
    response_data = {"text": "yes", "steps": [{"tool": "find", "args": {"a": 1}, "output": [2]}], "hits": ["doc"]}
    model = models.add(
        lambda call: models.json({"data": response_data, "spent": [{"input_tokens": 3, "output_tokens": 1}] * 2})
    )
    endpoint = {
        "url": model.url + "/{{ inputs.user }}",
        "body": {"say": "Q: {{query}}", "thread": "{{session_id}}"},
        "answer": "data.text",
        "tool_calls": "data.steps",
        "documents": "data.hits",
        "usage": "spent",
    }

    results = project.compare({"pipeline": "p", "http": endpoint}, "recorded", **ALL_TURNS)

    assert model.calls[1].body == {"say": f"Q: {injection_text}", "thread": model.calls[0].body["thread"]}
    assert model.calls[1].path == "v1/..%2Fa%20b"
    turn = project.get_conversation(results)["transcript"]["turns"][1]
    assert turn["reply"] == "yes"
    assert turn["documents"][0]["content"] == "doc"
    assert turn["tool_calls"] == [{"id": None, "name": "find", "arguments": {"a": 1}, "result": "[2]"}]
    assert get_metric(results, "input_tokens")["candidate"]["mean"] == 12


@pytest.mark.parametrize(
    ("endpoint", "expected_error"),
    [
        ({"body": {"q": "{{query}}"}}, "would not see the earlier turns"),
        ({"answer": "anser"}, 'no answer where one is expected: {"answer"'),
    ],
)
def test_misconfigured_http_endpoint_fails_with_explanation(project, models, endpoint, expected_error):
    project.write_cases([build_case(0, "no", "more", "no")])
    model = models.add(lambda call: models.json({"answer": "yes"}))

    results = project.compare({"pipeline": "p", "http": {"url": model.url, **endpoint}}, "recorded", **ALL_TURNS)

    assert expected_error in results["candidate"]["error"]


AGENTS_SOURCE = """
    import asyncio, os

    def describe_environment(messages):
        print("noise")
        if messages[0]["content"] == "1":
            raise KeyError("stock")
        return f"{os.environ['SHOP']} {len(messages)} {'REMATCH_HOME' in os.environ}"

    turn_counts = {}

    async def count_session_turns(query, session_id, tone="dry"):
        await asyncio.sleep(0.01)
        turn_counts[session_id] = turn_counts.get(session_id, 0) + 1
        return {"answer": f"{tone} {turn_counts[session_id]}", "usage": {"input_tokens": 4, "output_tokens": 2}}
"""
REPLY_METRIC_SOURCE = "def reply(conversation, case): return conversation.answer"


def test_python_functions_run_in_callers_current_environment(rematch, project_directory):
    project_directory.write_cases(build_case(index, "no", "more") for index in range(3))
    project_directory.write("agents.py", AGENTS_SOURCE)
    stateful_endpoint = {"function": "agents:count_session_turns", "history": "server", "inputs": {"tone": "warm"}}
    sides = {"pipeline": "p", "python": "agents:describe_environment"}, {"pipeline": "p", "python": stateful_endpoint}
    experiment_path = project_directory.write_experiment(
        *sides, metrics=project_directory.write_metrics(REPLY_METRIC_SOURCE, "reply"), **ALL_TURNS
    )

    for shop in ("north", "south"):
        results = rematch.json("compare", experiment_path, SHOP=shop)
        assert get_metric(results, "reply")["candidate"]["labels"] == {f"{shop} 3 False": 2}
    assert get_metric(results, "reply")["baseline"]["labels"] == {"warm 2": 2}
    assert get_metric(results, "input_tokens")["baseline"]["mean"] == 8
    assert "agents.py" in results["candidate"]["error"]
    assert results["candidate"]["error"].endswith("KeyError: 'stock'")

    project_directory.write("agents.py", "import no_such_package")
    assert (
        "No module named 'no_such_package'" in rematch.json("compare", experiment_path, status=3)["candidate"]["error"]
    )


def test_serve_exposes_function_and_requires_api_key(rematch, project):
    project.write_cases([build_case(0, "no", "more", "no")])
    project.write("agents.py", AGENTS_SOURCE)
    with rematch.start(
        "serve", "agents:describe_environment", "--port", 0, cwd=project.path, SHOP="east", REMATCH_SERVE_KEY="k"
    ) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            project.client.save_secret("SERVED", url, "k")
            side = {"pipeline": "p", "http": {"url": url, "api_key_env": "SERVED"}}
            results = project.compare(
                side, "recorded", metrics=project.write_metrics(REPLY_METRIC_SOURCE, "reply"), **ALL_TURNS
            )
            assert httpx.post(url, json={"messages": []}).status_code == 401
        finally:
            server.terminate()

    assert get_metric(results, "reply")["candidate"]["labels"] == {"east 3 True": 1}


def test_crash_fails_only_its_replay_and_lost_session_restarts(rematch, project_directory):
    source = """
        import gc, os, time

        def crash_on_case_3(query):
            time.sleep(0.1)
            return os._exit(1) if query == "3" else "yes"

        def count_turns(query, session_id, turn_counts={}):
            if not turn_counts:  # Drop the first session, as a restarted process would.
                turn_counts["first"] = 0
                [server] = [item for item in gc.get_objects() if type(item).__name__ == "FunctionServer"]
                server.session_id_hashes.clear()
                return "1"
            turn_counts[session_id] = turn_counts.get(session_id, 0) + 1
            return str(turn_counts[session_id])

    """
    project_directory.write("agents.py", source)
    project_directory.write_cases(build_case(index, "no") for index in range(8))
    experiment_path = project_directory.write_experiment(
        {"pipeline": "p", "python": "agents:crash_on_case_3"}, "recorded"
    )
    assert get_replay_counts(
        rematch.json("compare", experiment_path, cwd=project_directory.path)["candidate"]
    ) == ReplayCounts(replayed=7, failed=1)

    project_directory.write_cases([build_case(0, "no", "again", "no", "again")])
    side = {"pipeline": "p", "python": {"function": "agents:count_turns", "history": "server"}}
    results = rematch.json(
        "compare",
        project_directory.write_experiment(
            side, "recorded", metrics=project_directory.write_metrics(REPLY_METRIC_SOURCE, "reply"), **ALL_TURNS
        ),
        cwd=project_directory.path,
    )
    assert get_metric(results, "reply")["candidate"]["labels"] == {"3": 1}
