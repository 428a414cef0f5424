"""What a judge receives: prompt variables, the system prompt and attachments."""

import asyncio
from types import SimpleNamespace

import pytest

from rematch_contracts.commands import RegisterEvaluator
from rematch_contracts.models.conversations import TestCase
from rematch_contracts.models.evaluators import EvaluatorDefinition, Judge
from rematch_contracts.models.judge_context import has_context, render_prompt
from rematch_scoring.evaluators.judge import run_judge
from rematch_scoring.evaluators.judge_prompt import build_prompt

OPENAI = {"openai": {"base_url": "http://127.0.0.1:8001/v1", "model": "judge"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
FILE = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}}
USER_MESSAGE = {"role": "user", "content": "?"}
MULTIMODAL_CASE = TestCase(
    id="q",
    messages=[
        {"role": "system", "content": "Answer in French."},
        {"role": "user", "content": [{"type": "text", "text": "Colour?"}, IMAGE]},
        {"role": "assistant", "content": "Rouge"},
        {"role": "user", "content": [FILE]},
    ],
)


def build_judge(prompt="?", endpoint=OPENAI):
    return Judge(prompt=prompt, labels=["pass", "fail"], **endpoint)


def build_multimodal_prompt(endpoint=OPENAI, turn_count=2, **options):
    conversation = MULTIMODAL_CASE.get_recording()
    del conversation.turns[turn_count:]
    return build_prompt(build_judge(endpoint=endpoint), conversation, MULTIMODAL_CASE, "conversation", **options)


def test_the_judge_receives_the_system_prompt_and_each_turns_attachments():
    prompt = build_multimodal_prompt()
    assert "Answer in French." in prompt.text
    assert [turn["user_attachments"] for turn in prompt.judge_input["turns"]] == [[1], [2]]
    assert [part for part in prompt.to_message().content if part["type"] != "text"] == [IMAGE, FILE]


def test_attachments_of_requests_that_were_not_sent_are_omitted():
    assert build_multimodal_prompt(turn_count=1).attachments == [IMAGE]
    assert build_multimodal_prompt(is_guided=True).attachments == [IMAGE]


def test_a_judge_that_may_read_only_text_cannot_judge_attachments():
    url = "http://127.0.0.1:8001/judge"
    for endpoint in ({"python": "a:b"}, {"http": {"url": url}}, {"http": {"url": url, "body": {"q": "{{query}}"}}}):
        with pytest.raises(ValueError, match=r"'image_url'.*receives only text"):
            build_multimodal_prompt(endpoint)
    assert build_multimodal_prompt({"http": {"url": url, "body": {"input": "{{messages}}"}}}).attachments


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([USER_MESSAGE], False),
        ([{"role": "user", "content": [{"type": "text", "text": "?"}]}], False),
        ([{"role": "developer", "content": "Be brief."}, USER_MESSAGE], True),
        ([USER_MESSAGE, {"role": "user", "content": [IMAGE]}], True),
    ],
)
def test_context_is_a_system_prompt_or_an_attachment(messages, expected):
    assert has_context(TestCase(id="q", messages=messages).to_canonical_json()) is expected


def test_variables_are_substituted_once():
    metadata = {"grading notes": "{{expected}}", "a": {"b": 0}, "v1.2": False}
    case = TestCase(id="q", messages=[USER_MESSAGE], expected=["x"], metadata=metadata)
    prompt = r'{{ expected }} {{metadata.grading notes}} {{metadata.a.b}} {{metadata.v1.2}} \{{name}} {{"score": 1}}'
    assert render_prompt(prompt, case) == '["x"] {{expected}} 0 false {{name}} {{"score": 1}}'


@pytest.mark.parametrize("variable", ["expected", "metadata.absent", "metadata.blank", "metadata.blank.key"])
def test_a_missing_value_is_an_error(variable):
    case = TestCase(id="q", messages=[USER_MESSAGE], metadata={"blank": " "})
    with pytest.raises(ValueError, match=f"test case 'q' has no {variable}"):
        render_prompt("{{" + variable + "}}", case)


@pytest.mark.parametrize("placeholder", ["{{output}}", "{{ metadata }}", "{{metadata['a']}}", "{{expected_output}}"])
def test_an_unknown_variable_is_rejected_at_registration(placeholder):
    with pytest.raises(ValueError, match="unknown variable"):
        RegisterEvaluator(name="judge", judge=build_judge(f"Is {placeholder} right?"))


def test_a_score_with_context_is_never_stored_under_the_version_that_release_0_1_used():
    definition = EvaluatorDefinition(judge=build_judge())
    version = definition.compute_version()
    request = SimpleNamespace(evaluators={version: "definition"})
    transcript, case_json = MULTIMODAL_CASE.get_recording().to_canonical_json(), MULTIMODAL_CASE.to_canonical_json()

    score, details = asyncio.run(run_judge(None, request, definition, version, transcript, case_json))

    assert score.error == "temporary"
    assert "scores both sides again" in details.error
