"""Real Haystack pipelines on a real Hayhooks server. Only their model is scripted."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.support.models import build_error_response
from tests.support.project import ReplayCounts, build_case, get_replay_counts
from tests.support.system import allocate_port, wait_until

ROOT = Path(__file__).parents[3]
HAYHOOKS_EXECUTABLE = ROOT / ".venv/hayhooks/bin/hayhooks"
PIPELINES = ["guide", "index", "manual", "notes", "orders", "ticker"]


class Hayhooks:
    def __init__(self, models):
        self.port = allocate_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.scripts = {}
        """The function that generates the model's reply, by pipeline name."""
        self.model = models.add(lambda call: self.scripts[call.body["model"]](call.body["messages"]))

    def list_pipelines(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/status", trust_env=False).json()["pipelines"]

    def build_endpoint(self, name, **settings):
        return {"haystack": {"base_url": self.url, "name": name, **settings}}

    def build_side(self, name, **settings):
        return {"pipeline": name, **self.build_endpoint(name, **settings)}

    def list_prompts(self, name):
        return [call.body["messages"] for call in self.model.calls if call.body["model"] == name]


@pytest.fixture(scope="module")
def server(models, tmp_path_factory):
    assert HAYHOOKS_EXECUTABLE.exists(), "Hayhooks is not installed: run `make test`"
    server, home_directory = Hayhooks(models), tmp_path_factory.mktemp("hayhooks")
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(home_directory),
        "PYTHONDONTWRITEBYTECODE": "1",
        "HAYSTACK_TELEMETRY_ENABLED": "False",
        "HAYHOOKS_PIPELINES_DIR": str(ROOT / "tests/hayhooks/pipelines"),
        "HAYHOOKS_STARTUP_DEPLOY_STRATEGY": "sequential",  # Loading in parallel can lose a pipeline to an import race.
        "OPENAI_BASE_URL": server.model.url,
        "OPENAI_API_KEY": "none",
    }
    command = [HAYHOOKS_EXECUTABLE, "run", "--host", "127.0.0.1", "--port", str(server.port)]
    log_path = home_directory / "log"
    with log_path.open("wb") as output:
        process = subprocess.Popen(command, env=environment, cwd=home_directory, stdout=output, stderr=output)
    try:
        wait_until(lambda: process.poll() is not None or server.list_pipelines() is not None)
        assert sorted(server.list_pipelines() or ()) == PIPELINES, log_path.read_text()
        yield server
    finally:
        process.terminate()
        process.wait(30)


@pytest.fixture
def hayhooks(server):
    server.scripts.clear()
    server.model.calls.clear()
    return server


def run_replay(project, side, mode="FIRST_USER_MESSAGE"):
    """Run an Experiment on the project's only test case, and return its replay."""
    project.compare(side, "recorded", replay=mode)
    [row] = project.get("replays")["items"]
    return project.get(f"replays/{row['id']}")


def call_order_tool(messages):
    last_message = messages[-1]
    if last_message["role"] == "tool":
        return f"Order {last_message['content']}."
    function = {"name": "order_status", "arguments": json.dumps({"order": last_message["content"]})}
    return {"role": "assistant", "tool_calls": [{"id": "call", "type": "function", "function": function}]}


def test_yaml_pipeline_returns_answer_documents_and_usage(project, hayhooks):
    pages = {"returns": "Returns are free for 30 days.", "delivery": "Delivery takes a week."}
    httpx.post(f"{hayhooks.url}/index/run", json={"pages": pages}, trust_env=False).raise_for_status()
    hayhooks.scripts["manual"] = lambda messages: "The manual says so.\nAnswer: yes"
    messages = [{"role": "user", "content": "Are returns free?"}, {"role": "assistant", "content": "no"}]
    project.write_cases([build_case(0, messages=messages, inputs={"top_k": 1})])

    replay = run_replay(project, hayhooks.build_side("manual", prices={"*": {"input": 1e6, "output": 2e6}}))

    [turn] = replay["transcript"]["turns"]
    [document] = turn["documents"]
    assert turn["reply"] == "yes"
    assert document["content"] == pages["returns"]
    assert document["metadata"] == {"page": "returns"}
    assert document["score"] > 0
    assert replay["facts"]["input_tokens"] == 10
    assert replay["facts"]["output_tokens"] == 5
    assert replay["facts"]["cost"] == 20
    assert [[message["content"] for message in prompt] for prompt in hayhooks.list_prompts("manual")] == [
        [pages["returns"], "Are returns free?"]
    ]


def test_agent_history_contains_its_replies_and_tool_calls_are_per_turn(project, hayhooks):
    hayhooks.scripts["orders"] = call_order_tool
    project.write_cases([build_case(7, "recorded", "8", "recorded")])

    replay = run_replay(project, hayhooks.build_side("orders"), "ALL_USER_MESSAGES")

    turns = replay["transcript"]["turns"]
    assert [turn["reply"] for turn in turns] == ["Order 7 has shipped.", "Order 8 has shipped."]
    assert [turn["tool_calls"] for turn in turns] == [
        [{"id": "call", "name": "order_status", "arguments": {"order": order}, "result": f"{order} has shipped"}]
        for order in "78"
    ]
    prompts = hayhooks.list_prompts("orders")
    assert [message["content"] for message in prompts[2]] == ["7", "Order 7 has shipped.", "8"]
    assert len(prompts) == 4
    assert replay["facts"]["input_tokens"] == 40


def test_haystack_guide_approves_then_ends(project, hayhooks, guide):
    def build_decision(messages):
        is_question = json.loads(messages[-1]["content"])[-1]["content"].endswith("?")
        decision = (
            {"decision": "APPROVE", "message": "Go ahead."} if is_question else {"decision": "END", "reason": "Done."}
        )
        return f"```json\n{json.dumps(decision)}\n```"

    hayhooks.scripts["guide"] = build_decision
    hayhooks.scripts["orders"] = lambda messages: "Shall I cancel it?" if len(messages) == 1 else "Cancelled."
    guide.set_default_version(hayhooks.build_endpoint("guide"))
    project.write_cases([build_case(7, "recorded")])

    replay = run_replay(project, hayhooks.build_side("orders"), "FIRST_USER_MESSAGE_AUTO_APPROVE")

    transcript = replay["transcript"]
    assert [turn["request"] for turn in transcript["turns"]] == ["7", "Go ahead."]
    assert [turn["reply"] for turn in transcript["turns"]] == ["Shall I cancel it?", "Cancelled."]
    assert transcript["ending_reason"] == "Done."
    assert replay["facts"]["approvals"] == 1
    assert replay["facts"]["input_tokens"] == 20
    assert ["APPROVE" in prompt[0]["content"] for prompt in hayhooks.list_prompts("guide")] == [True, True]


def test_server_side_history_is_not_counted_twice(project, hayhooks):
    hayhooks.scripts["notes"] = lambda messages: f"{len(messages)} so far"
    project.write_cases([build_case(0, "recorded", "again", "recorded", "again")])

    replay = run_replay(project, hayhooks.build_side("notes"), "ALL_USER_MESSAGES")

    assert [turn["reply"] for turn in replay["transcript"]["turns"]] == ["1 so far", "3 so far", "5 so far"]
    assert replay["facts"]["input_tokens"] == 30


def test_failed_request_to_stateful_pipeline_is_not_retried(project, hayhooks):
    hayhooks.scripts["notes"] = lambda messages: build_error_response(500, "the model is down")
    project.write_cases([build_case(0, "recorded")])

    assert "the model is down" in run_replay(project, hayhooks.build_side("notes"))["error"]
    assert len(hayhooks.list_prompts("notes")) == 1


def test_unknown_input_or_pipeline_fails_side_before_any_model_call(project, hayhooks):
    results = project.compare(hayhooks.build_side("orders", inputs={"shop": "north"}), hayhooks.build_side("order"))

    assert "the pipeline has no input shop" in results["candidate"]["error"]
    assert "set name to one of [guide, index, manual, notes, orders, ticker]" in results["baseline"]["error"]
    assert get_replay_counts(results["candidate"]) == ReplayCounts(failed=4)
    assert hayhooks.model.calls == []


def test_token_limit_marks_answer_cut_off_and_streaming_wrapper_fails(project, hayhooks, models):
    choice = {"index": 0, "finish_reason": "length", "message": {"role": "assistant", "content": "ye"}}
    hayhooks.scripts["orders"] = lambda messages: models.json({"model": "orders", "choices": [choice]})
    project.write_cases([build_case(0, "recorded")])

    results = project.compare(hayhooks.build_side("orders"), hayhooks.build_side("ticker"))

    assert results["candidate"]["cut_off"] == 1
    assert "answers with a stream" in results["baseline"]["error"]
