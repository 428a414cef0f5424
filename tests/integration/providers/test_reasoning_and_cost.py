"""Reasoning, faults and prices, from the provider's reply to the results and the pages."""

import json

from tests.support import provider_replies as replies
from tests.support.project import build_case, get_metric
from tests.support.provider_replies import Reply, build_http_response

TOOL_CALLS = [{"id": "c0", "type": "function", "function": {"name": "weather", "arguments": "{}"}}]


def test_reasoning_is_shown_and_never_scored(project, system, models):
    answers = ["<think>Is it <b>no</b>?</think>yes", "<think>yes</think>no", "<think>yes"]
    project.write_cases(build_case(index, "<think>no</think>yes") for index in range(len(answers)))
    model = models.add(lambda call: answers[int(call.question)])

    results = project.compare(model.build_side(), "recorded")

    assert round(get_metric(results, "correct")["candidate"]["mean"] * len(answers)) == 1
    assert get_metric(results, "correct")["baseline"]["mean"] == 1
    assert results["candidate"]["cut_off"] == 1
    assert project.get_conversation(results)["transcript"]["turns"][0]["reasoning"] == "Is it <b>no</b>?"
    page = system.http.get(f"/w/{project.workspace}/experiments/{results['id']}/test-cases/q0").text
    assert "<summary>Reasoning</summary><pre>Is it &lt;b&gt;no&lt;/b&gt;?</pre>" in page


def test_text_before_a_tool_call_is_not_the_answer_of_a_reply_that_ends_in_reasoning(project, models):
    messages = [
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "tool_calls": TOOL_CALLS},
        {"role": "tool", "tool_call_id": "c0", "content": "Sunny"},
        {"role": "assistant", "content": "yes"},
    ]
    project.write_cases([build_case(0) | {"messages": messages}])
    model_replies = [Reply("yes", "Call it.", [{}]), Reply(reasoning="Sunny, so", is_truncated=True)]
    payloads = [replies.build_response_object(reply) for reply in model_replies]
    model = models.add(lambda call: build_http_response(payloads[len(call.body["input"]) > 1]))

    results = project.compare(model.build_side(api="responses", tools=[{"name": "weather"}]), "recorded")

    [turn] = project.get_conversation(results)["transcript"]["turns"]
    assert turn["reply"] == ""
    assert turn["reasoning"] == "Call it.\n\nSunny, so"
    assert model.calls[1].body["input"][1:-1] == payloads[0]["output"]


def test_judge_on_the_responses_api_ignores_a_draft_verdict_in_its_reasoning(project, models):
    reply = Reply(json.dumps({"rationale": "Fine.", "score": 4}), reasoning='Draft: {"score": 1}')
    judge_model = models.add(lambda call: build_http_response(replies.build_response_object(reply)))
    judge = {"prompt": "Is it polite?", "range": [1, 5], **judge_model.build_endpoint(api="responses")}
    project.write_cases([build_case(0, "no")])

    results = project.compare(models.add().build_side(), "recorded", metrics=[{"name": "polite", "judge": judge}])

    assert get_metric(results, "polite")["candidate"]["mean"] == 4
    assert judge_model.calls[0].body["text"]["format"]["type"] == "json_schema"


def test_results_count_unpriced_conversations_until_the_configured_model_has_a_price(project, system, models):
    def build_answer(call):
        if call.question == "3":
            return models.json({"error": {"code": 400}})
        model_name = "openai/gpt-4o-mini" if call.question == "0" else "house-model-2"
        return models.json(replies.build_chat_completion(Reply("yes", model=model_name)))

    def read_page(results):
        return system.http.get(f"/w/{project.workspace}/experiments/{results['id']}").text

    project.write_cases(build_case(index, "no") for index in range(4))
    model = models.add(build_answer, name="deployment")
    assert "2 of 3 conversations of the Candidate had no price" in read_page(
        project.compare(model.build_side("v1"), "recorded")
    )

    results = project.compare(model.build_side("v1", prices={"deployment": {"input": 1000, "output": 0}}), "recorded")

    assert results["candidate"]["reused"] == 3
    assert get_metric(results, "cost")["candidate"]["mean"] == 1
    assert "had no price" not in read_page(results)
